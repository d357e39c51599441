"""The base class of the random transforms that sample with torch."""

from typing import Any

import torch
from monai.transforms import Randomizable, Transform
from monai.utils import MAX_SEED


class TorchRandomizable(Randomizable, Transform):
    """A MONAI ``Randomizable`` whose random numbers come from a torch generator.

    After ``set_random_state``, which ``Compose`` and MONAI's ``DataLoader`` call, the output depends only on
    that state. Before it, the transform uses torch's global generators, so ``torch.manual_seed`` applies.
    """

    def make_generator(self, device: torch.device | str = "cpu") -> torch.Generator | None:
        """Return a generator seeded from ``self.R``, or ``None`` for torch's global generator."""
        if "R" not in vars(self):
            return None
        return torch.Generator(device).manual_seed(int(self.R.randint(MAX_SEED, dtype="uint32")))

    def randomize(self, data: Any = None) -> None:
        """Do nothing. The random parameters depend on the input, so each call samples its own."""
