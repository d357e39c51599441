"""Batch transforms that perturb the unlabeled patches: BCP's copy-paste, and strong augmentation."""

import torch
from pydantic import NonNegativeFloat, validate_call
from torch import Tensor

from monai_semiseg.dataset import IGNORE
from monai_semiseg.recipes import defaults
from monai_semiseg.recipes.recipe import Fraction
from monai_semiseg.transforms.augment import augment_intensity
from monai_semiseg.transforms.randomizable import TorchRandomizable


def sample_box_mask(image: Tensor, size_fraction: float, generator: torch.Generator | None = None) -> Tensor:
    """Return a ``(1, 1, *spatial)`` mask of a random box that spans ``size_fraction`` of each axis."""
    slices = []
    for image_size in image.shape[2:]:
        box_size = round(size_fraction * image_size)
        start = int(torch.randint(image_size - box_size + 1, (), generator=generator, device="cpu"))
        slices.append(slice(start, start + box_size))
    mask = torch.zeros(1, 1, *image.shape[2:], dtype=torch.bool, device=image.device)
    mask[0, 0][tuple(slices)] = True
    return mask


class CopyPasteViews(TorchRandomizable):
    """BCP's bidirectional copy-paste: each unlabeled patch swaps a box with a labeled patch.

    The swapped region of ``label`` moves to ``pasted_label``. ``unmixed`` holds the original unlabeled
    patches, and ``box`` the mask of the region.

    Args:
        side: the size of the box, as a fraction of the patch size along each axis.
    """

    @validate_call
    def __init__(self, side: Fraction = defaults.COPY_PASTE_BOX_FRACTION) -> None:
        self.side = side

    def __call__(self, data: dict[str, Tensor]) -> dict[str, Tensor]:
        image, label = data["image"], data["label"]
        labeled, unlabeled = image[: len(label)], image[len(label) :]
        pair_count = len(unlabeled)
        if not pair_count:
            return data
        if pair_count > len(labeled):
            raise ValueError(
                f"CopyPasteViews pairs each unlabeled patch with a labeled one, but the batch has "
                f"{pair_count} unlabeled and {len(labeled)} labeled patches."
            )
        box = sample_box_mask(image, self.side, self.make_generator())
        paired, unpaired = labeled[:pair_count], labeled[pair_count:]
        return data | {
            "image": torch.cat([unlabeled.where(box, paired), unpaired, paired.where(box, unlabeled)]),
            "label": torch.cat([label[:pair_count].masked_fill(box, IGNORE), label[pair_count:]]),
            "pasted_label": label[:pair_count].masked_fill(~box, IGNORE),
            "unmixed": unlabeled,
            "box": box,
        }


class StrongViews(TorchRandomizable):
    """Strong augmentation of the patches that have a ``pseudo_label``: intensity changes, then CutMix.

    Args:
        intensity: the ``strength`` of :class:`RandIntensityBatch`.
        mix: the probability that the unlabeled patches and their pseudo-labels swap a box (CutMix).
    """

    @validate_call
    def __init__(
        self, intensity: NonNegativeFloat = defaults.STRONG_INTENSITY, mix: Fraction = defaults.CUTMIX_PROB
    ) -> None:
        self.intensity, self.mix = intensity, mix

    def __call__(self, data: dict[str, Tensor]) -> dict[str, Tensor]:
        if "pseudo_label" not in data:
            return data
        labeled_count, pseudo_label = len(data["label"]), data["pseudo_label"]
        labeled, unlabeled = data["image"][:labeled_count], data["image"][labeled_count:]
        unlabeled = augment_intensity(unlabeled, self.intensity, self.make_generator(unlabeled.device))
        generator = self.make_generator()
        if torch.rand((), generator=generator, device="cpu") < self.mix:
            size_fraction = 0.4 + 0.4 * float(torch.rand((), generator=generator, device="cpu"))
            box = sample_box_mask(unlabeled, size_fraction, generator)
            unlabeled = unlabeled.roll(1, 0).where(box, unlabeled)
            pseudo_label = pseudo_label.roll(1, 0).where(box, pseudo_label)
        return data | {"image": torch.cat([labeled, unlabeled]), "pseudo_label": pseudo_label}
