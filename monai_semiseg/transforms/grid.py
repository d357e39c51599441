"""Dictionary transforms that resample a scan to the network's target grid, and back."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from monai.config import KeysCollection
from monai.data import MetaTensor
from monai.transforms import InvertibleTransform, MapTransform
from monai.utils import TraceKeys
from pydantic import PositiveFloat, PositiveInt, SkipValidation, validate_call

from monai_semiseg.dataset.orientation import find_anisotropic_axes, get_canonical_axes
from monai_semiseg.errors import UserError
from monai_semiseg.io import MAX_VOXELS
from monai_semiseg.transforms.resampling import ResamplingPlan

_MAX_UPSAMPLING_RATIO = 100
"""Maximum number of target voxels per source voxel, for a target grid above ``_SMALL_GRID_VOXELS``."""
_SMALL_GRID_VOXELS = 8_000_000
_MAX_DOWNSAMPLING_RATIO = 100
"""Maximum factor by which the target spacing may exceed the source spacing on every axis."""
_ROUNDING_MARGIN = 1e-3
"""Keeps a size of exactly n + 1/2 from being rounded according to the last digits of the header."""


class ToWorkingGridd(MapTransform, InvertibleTransform):
    """Reorient ``(C, X, Y, Z)`` MetaTensors to the axis order nearest RAS, and resize them.

    The affine of the first key applies to all keys. Labels, which are integer tensors and the key ``label``,
    are resized by nearest neighbor. MONAI's ``Invertd`` and :class:`ToSourceGridd` both invert it.

    Args:
        spacing: the target spacing in mm. ``None``, for all axes or one, keeps the source spacing.
        size: resize the first two axes to this many voxels instead.
        slices: move the through-plane axis last, for a 2D network.
        label_detail: let labels keep up to this many voxels per target voxel along each axis, so that a
            sampler can read their boundaries at a higher resolution than the image.

    Raises:
        UserError: before resampling, if the source spacing is implausible for ``spacing``.
    """

    @validate_call
    def __init__(
        self,
        keys: SkipValidation[Any],
        spacing: tuple[PositiveFloat | None, PositiveFloat | None, PositiveFloat | None] | None = None,
        size: tuple[PositiveInt, PositiveInt] | None = None,
        slices: bool = False,
        label_detail: PositiveInt = 1,
        allow_missing_keys: bool = False,
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        self.spacing, self.size = spacing or (None, None, None), size
        self.slices, self.label_detail = slices, label_detail

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        item = dict(data)
        reference = item[self.first_key(item)]
        if not isinstance(reference, MetaTensor) or reference.ndim != 4:
            raise ValueError(
                f"{self.first_key(item)!r} must be a MetaTensor of shape (C, X, Y, Z), but is a "
                f"{type(reference).__name__} of shape {tuple(np.shape(reference))}."
            )
        affine = reference.affine.numpy().copy()
        order, flipped = get_canonical_axes(affine, reference.shape[1:], self.slices)
        source_shape = tuple(reference.shape[axis + 1] for axis in order)
        source_spacing = np.linalg.norm(affine[:3, :3], axis=0)[list(order)]
        plan = ResamplingPlan(order, flipped, find_anisotropic_axes(source_spacing), source_shape, affine)
        image_shape = self._compute_target_shape(source_shape, source_spacing)
        if not self._is_plausible(source_shape, source_spacing, image_shape):
            name = item["scan"].location if "scan" in item else reference.meta.get("filename_or_obj")
            raise self._make_spacing_error(name or "The image", reference, image_shape)
        label_shape = [
            max(target_size, min(source_size, target_size * self.label_detail))
            for target_size, source_size in zip(image_shape, source_shape, strict=True)
        ]
        for key in self.key_iterator(item):
            is_label = key == "label" or not item[key].is_floating_point()
            item[key] = self._resample(item[key], plan, label_shape if is_label else image_shape, is_label)
        return item

    def inverse(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        item = dict(data)
        for key in self.key_iterator(item):
            tensor = item[key]
            arguments = self.pop_transform(tensor)[TraceKeys.EXTRA_INFO]
            plan = ResamplingPlan(**arguments["plan"])
            voxels = plan.resample_to_source(tensor.as_tensor(), interpolate=arguments["mode"] != "nearest")
            item[key] = _copy_metadata(tensor, voxels, plan.source_affine)
        return item

    def _compute_target_shape(self, source_shape: Sequence[int], source_spacing: np.ndarray) -> list[int]:
        shape = [
            size if target is None else max(1, round(size * source / target + _ROUNDING_MARGIN))
            for size, source, target in zip(source_shape, source_spacing, self.spacing, strict=True)
        ]
        if self.size:
            shape[:2] = self.size
        return shape

    def _is_plausible(
        self, source_shape: Sequence[int], source_spacing: np.ndarray, target_shape: Sequence[int]
    ) -> bool:
        if self.size or not any(self.spacing):
            return True
        max_voxels = max(_SMALL_GRID_VOXELS, _MAX_UPSAMPLING_RATIO * math.prod(source_shape))
        ratios = [
            target / source for source, target in zip(source_spacing, self.spacing, strict=True) if target
        ]
        return (
            math.prod(target_shape) <= min(max_voxels, MAX_VOXELS) and min(ratios) <= _MAX_DOWNSAMPLING_RATIO
        )

    def _make_spacing_error(self, name: object, image: MetaTensor, target_shape: Sequence[int]) -> UserError:
        source_spacing = np.linalg.norm(image.affine.numpy()[:3, :3], axis=0)
        return UserError(
            f"{name} has {_format_axes(image.shape[1:])} voxels with a spacing of "
            f"{_format_axes(source_spacing)} mm. At the model's target spacing of "
            f"{_format_axes(self.spacing)} mm it would have {_format_axes(target_shape)} voxels.\n"
            "Correct the spacing and its unit in the header or, if they are right, crop the scan."
        )

    def _resample(
        self, tensor: MetaTensor, plan: ResamplingPlan, shape: Sequence[int], is_label: bool
    ) -> MetaTensor:
        voxels = plan.resample_to_target(tensor.as_tensor(), shape, interpolate=not is_label)
        resampled = _copy_metadata(tensor, voxels, plan.compute_target_affine(shape))
        # Invertd(nearest_interp=True) replaces the value of "mode".
        arguments = {"plan": asdict(plan), "mode": "nearest" if is_label else "linear"}
        return self.push_transform(resampled, orig_size=tensor.shape[1:], extra_info=arguments)


class ToSourceGridd(MapTransform):
    """Invert :class:`ToWorkingGridd` for plain or meta tensors that lie on the grid of ``reference``.

    Args:
        argmax: convert per-class scores to ``(1, X, Y, Z)`` class indices after interpolating them. Unlike
            ``Invertd`` followed by ``AsDiscreted``, this never holds all classes on the source grid.
    """

    def __init__(
        self,
        keys: KeysCollection,
        reference: str = "image",
        argmax: bool = False,
        allow_missing_keys: bool = False,
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        self.reference, self.argmax = reference, argmax

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        item = dict(data)
        plan = get_resampling_plan(item[self.reference])
        for key in self.key_iterator(item):
            voxels = item[key].as_tensor() if isinstance(item[key], MetaTensor) else item[key]
            affine = torch.from_numpy(plan.source_affine)
            item[key] = MetaTensor(plan.resample_to_source(voxels, self.argmax), affine=affine)
        return item


def get_resampling_plan(image: MetaTensor) -> ResamplingPlan:
    """Return the plan by which :class:`ToWorkingGridd` last resampled ``image``."""
    for operation in reversed(image.applied_operations):
        if plan := operation.get(TraceKeys.EXTRA_INFO, {}).get("plan"):
            return ResamplingPlan(**plan)
    raise ValueError("image.applied_operations has no entry from ToWorkingGridd.")


def _copy_metadata(source: MetaTensor, voxels: torch.Tensor, affine: np.ndarray) -> MetaTensor:
    """Return ``voxels`` with ``affine``, and with the other metadata and the history of ``source``."""
    meta = source.meta | {"affine": torch.from_numpy(affine)}
    return MetaTensor(voxels, meta=meta, applied_operations=list(source.applied_operations))


def _format_axes(values: Any) -> str:
    return "×".join("unchanged" if value is None else f"{value:g}" for value in values)
