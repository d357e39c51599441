"""LR-GCF's patch rotation: each square patch of a grid is rotated in place by a multiple of 90°.

A rotation map (K in the paper, ``turns`` in code) holds each patch's number of counterclockwise 90° steps.
"""

from collections.abc import Hashable, Mapping
from typing import Any

import torch
from monai.config import KeysCollection, NdarrayOrTensor
from monai.data import MetaTensor
from monai.data.meta_obj import get_track_meta
from monai.transforms import InvertibleTransform, MapTransform, Randomizable
from monai.utils import MAX_SEED, TraceKeys, convert_to_tensor
from pydantic import NonNegativeFloat, PositiveInt, validate_call
from torch import Tensor

from monai_semiseg.recipes.recipe import Fraction
from monai_semiseg.transforms.augment import augment_intensity
from monai_semiseg.transforms.randomizable import TorchRandomizable

DEFAULT_PATCH_SIZE = 32
DEFAULT_ROTATED_FRACTION = 1 / 16


def compute_patch_grid(size: tuple[int, ...], patch_size: int) -> tuple[int, int]:
    """Return the number of rows and columns of patches in a 2D image of ``size``."""
    if len(size) != 2:
        raise ValueError(f"Patch rotation is 2D only, but the spatial size is {tuple(size)}.")
    if size[0] % patch_size or size[1] % patch_size:
        raise ValueError(
            f"Patches of {patch_size} pixels do not tile {size[0]}×{size[1]}. "
            f"Pad (DivisiblePad) or resize to a multiple of {patch_size}, or choose another patch_size."
        )
    return size[0] // patch_size, size[1] // patch_size


def draw_turns(
    count: int,
    grid: tuple[int, int],
    share: float,
    generator: torch.Generator | None = None,
    device: torch.device | None = None,
) -> Tensor:
    """Sample ``count`` rotation maps of shape ``grid``, whose fraction of nonzero entries is ``share``."""
    patch_count = grid[0] * grid[1]
    rotated_count = max(round(share * patch_count), 1) if share else 0
    ranks = torch.rand(count, patch_count, generator=generator, device=device).argsort(1)
    turns = torch.randint(1, 4, (count, patch_count), generator=generator, device=device)
    return (turns * (ranks < rotated_count)).view(count, *grid)


def turn_patches(images: Tensor, turns: Tensor) -> Tensor:
    """Apply ``torch.rot90`` to each patch of ``(B, C, H, W)``, with its entry in ``turns`` ``(B, P, Q)``.

    Rotations compose by addition, so ``-turns`` is the inverse.
    """
    batch_size, channel_count, height, width = images.shape
    rows, columns = turns.shape[1:]
    patch_size = height // rows
    if (rows * patch_size, columns * patch_size) != (height, width):
        raise ValueError(f"A {rows}×{columns} grid does not divide {height}×{width} into equal squares.")
    indices = torch.arange(height * width, device=images.device).view(rows, patch_size, columns, patch_size)
    first_patch = indices[0, :, 0]
    offsets_by_rotation = torch.stack([first_patch.rot90(k) - first_patch for k in range(4)]).flatten(1)
    offsets = offsets_by_rotation.index_select(0, turns.flatten().long() % 4)
    offsets = offsets.view(batch_size, rows, columns, patch_size, patch_size).transpose(2, 3)
    source_indices = (indices + offsets).reshape(batch_size, 1, height * width)
    return images.flatten(2).gather(2, source_indices.expand(-1, channel_count, -1)).view(images.shape)


def split_views(batch: Tensor, labeled_count: int) -> tuple[Tensor, Tensor]:
    """Return the first and the second view of each image in a `JigsawViews` batch."""
    first, second = zip(batch[:labeled_count].chunk(2), batch[labeled_count:].chunk(2), strict=True)
    return torch.cat(first), torch.cat(second)


class JigsawViews(TorchRandomizable):
    """Creates LR-GCF's two views of a batch.

    The order of ``image`` and of the rotation maps ``turns`` is: labeled images in view 1, then in view 2;
    unlabeled images in view 1, then in view 2. ``label`` and ``pseudo_label`` are rotated with their images.

    Args:
        patch_size: the size of a patch, in pixels.
        share: the fraction of patches that are rotated.
        intensity: the ``strength`` of :class:`RandIntensityBatch`, applied to each view independently.
    """

    @validate_call
    def __init__(
        self,
        patch_size: PositiveInt = DEFAULT_PATCH_SIZE,
        share: Fraction = DEFAULT_ROTATED_FRACTION,
        intensity: NonNegativeFloat = 0.0,
    ) -> None:
        self.patch_size, self.share, self.intensity = patch_size, share, intensity

    def __call__(self, data: dict[str, Tensor]) -> dict[str, Tensor]:
        # The metadata of a batch does not apply to its duplicated items.
        image, label = convert_to_tensor([data["image"], data["label"]], track_meta=False)
        labeled, unlabeled = image[: len(label)], image[len(label) :]
        generator = self.make_generator(image.device)
        grid = compute_patch_grid(image.shape[2:], self.patch_size)
        turns = draw_turns(2 * len(image), grid, self.share, generator, image.device)
        views = augment_intensity(
            torch.cat([labeled, labeled, unlabeled, unlabeled]), self.intensity, generator
        )
        output = data | {
            "image": turn_patches(views, turns),
            "label": turn_patches(torch.cat([label, label]), turns[: 2 * len(label)]),
            "turns": turns,
        }
        if "pseudo_label" in data:
            pseudo_label = convert_to_tensor(data["pseudo_label"], track_meta=False)
            output["pseudo_label"] = turn_patches(torch.cat([pseudo_label] * 2), turns[2 * len(label) :])
        return output


class PatchRotate90(InvertibleTransform):
    """Rotates the patches of a ``(C, H, W)`` image by a given map, which it records for `inverse`.

    The affine is unchanged, because this transform is not affine.
    """

    def __call__(self, img: NdarrayOrTensor, turns: NdarrayOrTensor) -> Tensor:  # type: ignore[override]
        """``turns`` is the ``(P, Q)`` rotation map."""
        turns = torch.as_tensor(turns)
        output = self._rotate_patches(convert_to_tensor(img, track_meta=get_track_meta()), turns)
        if isinstance(output, MetaTensor):
            self.push_transform(output, extra_info={"turns": turns})
        return output

    def inverse(self, data: Tensor) -> Tensor:
        turns = self.pop_transform(data)[TraceKeys.EXTRA_INFO]["turns"]
        return self._rotate_patches(data, -torch.as_tensor(turns))

    @staticmethod
    def _rotate_patches(image: Tensor, turns: Tensor) -> Tensor:
        tensor = convert_to_tensor(image, track_meta=False)
        output = turn_patches(tensor[None], turns[None].to(image.device))[0]
        return MetaTensor(output).copy_meta_from(image) if isinstance(image, MetaTensor) else output


class RandPatchRotate90(Randomizable, PatchRotate90):
    """Rotates random patches of a ``(C, H, W)`` image. ``turns`` holds the most recent rotation map.

    Args:
        patch_size: the size of a patch, in pixels. It must divide H and W.
        share: the fraction of patches that are rotated.

    Example:
        >>> jigsaw = RandPatchRotate90(patch_size=4, share=0.5)
        >>> image = torch.rand(1, 8, 8)
        >>> torch.equal(jigsaw.inverse(jigsaw(image)), image)
        True
    """

    turns: Tensor

    @validate_call
    def __init__(
        self, patch_size: PositiveInt = DEFAULT_PATCH_SIZE, share: Fraction = DEFAULT_ROTATED_FRACTION
    ) -> None:
        self.patch_size, self.share = patch_size, share

    def randomize(self, data: NdarrayOrTensor) -> None:
        generator = torch.Generator().manual_seed(int(self.R.randint(MAX_SEED, dtype="uint32")))
        grid = compute_patch_grid(data.shape[1:], self.patch_size)
        self.turns = draw_turns(1, grid, self.share, generator)[0]

    def __call__(self, img: NdarrayOrTensor, randomize: bool = True) -> Tensor:  # type: ignore[override]
        if randomize:
            self.randomize(img)
        return super().__call__(img, self.turns)


class RandPatchRotate90d(Randomizable, MapTransform, InvertibleTransform):
    """`RandPatchRotate90` for dictionaries. All ``keys`` use one map, which is stored under ``turns_key``."""

    def __init__(
        self,
        keys: KeysCollection,
        patch_size: int = DEFAULT_PATCH_SIZE,
        share: float = DEFAULT_ROTATED_FRACTION,
        turns_key: str = "turns",
        allow_missing_keys: bool = False,
    ) -> None:
        MapTransform.__init__(self, keys, allow_missing_keys)
        self.rotator = RandPatchRotate90(patch_size=patch_size, share=share)
        self.turns_key = turns_key

    def set_random_state(self, seed: int | None = None, state: Any = None) -> RandPatchRotate90d:
        self.rotator.set_random_state(seed, state)
        return self

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        output = dict(data)
        for index, key in enumerate(self.key_iterator(data)):
            output[key] = self.rotator(data[key], randomize=index == 0)
            output[self.turns_key] = self.rotator.turns
        return output

    def inverse(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        return {**data, **{key: self.rotator.inverse(data[key]) for key in self.key_iterator(data)}}
