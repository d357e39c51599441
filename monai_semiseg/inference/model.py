"""Loading a run's weights, alone or as an ensemble."""

import copy
import pickle
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from monai_semiseg.console import log
from monai_semiseg.dataset.modality import looks_like_ct
from monai_semiseg.engine import distributed, place, resolve_device
from monai_semiseg.errors import UserError
from monai_semiseg.io import Scan
from monai_semiseg.networks.blocks import average_logits, fuse_batch_norms
from monai_semiseg.runs import Run, RunRecord


def load_tensors(path: Path) -> dict[str, Any]:
    """Read weights or a checkpoint without executing any code in the file."""
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except RuntimeError, EOFError, OSError, KeyError, pickle.UnpicklingError:
        raise UserError(f"{path} is damaged.\nCopy it again, or train into a new directory.") from None


def load_initial_weights(run: Run, network: nn.Module) -> None:
    """Load the weights of ``run`` into ``network``, or into the child module whose shapes they match."""
    weights = load_tensors(run.weights)
    shapes = {key: tensor.shape for key, tensor in weights.items()}
    for module in (network, *network.children()):
        if {key: tensor.shape for key, tensor in module.state_dict().items()} == shapes:
            module.load_state_dict(weights)
            return
    raise UserError(
        f"The weights of {run.root} do not fit this network.\nKeep its method and network settings."
    )


class _Ensemble(nn.ModuleList):
    def forward(self, image: Tensor) -> Tensor:
        return average_logits(*(network(image) for network in self))


class TrainedModel:
    """Load the weights of ``run_dir`` into ``network``, and keep a copy that is optimized for inference.

    Args:
        others: further runs, whose probabilities are averaged with this one's. Their networks are built from
            their recipes.
        allow_custom_code: whether a recipe in ``others`` may name components from other packages.
    """

    def __init__(
        self,
        run_dir: str | Path,
        network: nn.Module,
        device: str = "auto",
        others: Sequence[str | Path] = (),
        allow_custom_code: bool = False,
    ) -> None:
        self.run = Run(Path(str(run_dir)))
        self.record = self.run.read_finished_record()
        self.device = resolve_device(device)
        distributed.init_process_group(self.device)
        self._load_weights(network)
        networks = [
            copy.deepcopy(network),
            *(self._load_member(other, allow_custom_code) for other in others),
        ]
        networks = [fuse_batch_norms(member) for member in networks]
        self.network = place(_Ensemble(networks).eval() if others else networks[0], self.device)

    def validate_scan(self, scan: Scan) -> None:
        """Reject a 2D image for a model of volumes or the reverse, and warn of a modality mismatch."""
        image_types = {True: "2D image", False: "volume"}
        if scan.is_2d_image != self.record.has_2d_images:
            raise UserError(
                f"{scan.location} is a {image_types[scan.is_2d_image]}, but the model was trained on "
                f"{image_types[self.record.has_2d_images]}s.\nGive it the same type of file."
            )
        if not scan.is_2d_image and looks_like_ct(scan) != self.record.is_ct:
            mismatch = (
                "does not look like a CT, but the model was trained on CT"
                if self.record.is_ct
                else "looks like a CT, but the model was not trained on CT"
            )
            log.warning("%s %s. Review its mask.", scan.location, mismatch)

    def _load_weights(self, network: nn.Module) -> None:
        self.run.validate_weights()
        try:
            network.load_state_dict(load_tensors(self.run.weights))
        except RuntimeError:
            raise UserError(
                f"{self.run.weights} was trained with another network than this config describes.\n"
                f"Use the configs in {self.run.config('inference').parent}."
            ) from None

    def _load_member(self, run_dir: str | Path, allow_custom_code: bool) -> nn.Module:
        """Return the network of another run, which must have the same inputs and outputs as this one's."""
        from monai_semiseg.bundle.run_loader import load_record, load_run  # That package imports this one.

        other = load_run(Run(Path(str(run_dir))), allow_custom_code=allow_custom_code)
        expected, actual = (_get_shared_settings(record) for record in (load_record(self.run), other.record))
        for name in expected:
            if expected[name] != actual[name]:
                raise UserError(
                    f"{self.run.root} and {other.run.root} have different {name}, so they cannot be averaged."
                    "\nTrain them with one command and different seeds."
                )
        return other.network


def _get_shared_settings(record: RunRecord) -> dict[str, Any]:
    """Return the settings on which the members of an ensemble must agree."""
    recipe = record.recipe
    return {
        "classes": record.classes,
        "image types or channels": (record.has_2d_images, record.in_channels),
        "target spacings or intensity normalizations": (recipe.grid, recipe.intensity),
        "patch sizes or inference settings": (recipe.patch, recipe.inference.model_dump(exclude={"cleanup"})),
    }
