"""Sliding-window inference with test-time augmentation (TTA) on the target grid."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import torch
from monai.inferers import Inferer, sliding_window_inference
from pydantic import PositiveInt, validate_call
from torch import Tensor
from torch.nn import functional as F

from monai_semiseg.engine import MixedPrecisionInferer
from monai_semiseg.losses.segmentation import compute_log_probabilities
from monai_semiseg.transforms.top_k import TopKProbabilities

_VOXELS_PER_PASS = 2_000_000
_MAX_DENSE_VALUES = 64_000_000
"""A scan with more probabilities than this is predicted in tiles, and stored as ``TopKProbabilities``."""


class TTATransform(NamedTuple):
    """One test-time augmentation: 90° rotations, a shift in voxels, an in-plane zoom or mirroring."""

    rotation: int = 0
    shift: int = 0
    zoom: float = 1
    mirror_axes: tuple[int, ...] = ()


_ROTATIONS = [TTATransform(rotation) for rotation in range(4)]
_ZOOMS = [TTATransform(rotation, zoom=zoom) for rotation, zoom in enumerate((1.05, 1.1, 1.15, 1.2))]
_SHIFTS = [TTATransform(shift=shift) for shift in (0, 5, 2, 7)]
"""These cover every phase of the network's strides of 2 and 4."""


def _compute_window_batch_size(window_shape: Sequence[int]) -> int:
    return max(1, _VOXELS_PER_PASS // 4 // math.prod(window_shape))


def _resize_slices(scan: Tensor, size: Sequence[int], mode: str) -> Tensor:
    """Resize the ``X`` and ``Y`` axes of ``(1, C, X, Y, Z)`` to ``size``."""
    return F.interpolate(scan[0].movedim(-1, 0), list(size), mode=mode).movedim(0, -1)[None]


def _compute_tile_spans(axis_size: int, tile_size: int, overlap: int) -> list[tuple[slice, slice]]:
    """Return the input span and the disjoint output span of each evenly spaced tile along one axis."""
    tile_count = 1 + math.ceil(max(axis_size - tile_size, 0) / (tile_size - overlap))
    starts = [(axis_size - tile_size) * tile // (tile_count - 1) if tile else 0 for tile in range(tile_count)]
    midpoints = [(start + tile_size + next_start) // 2 for start, next_start in itertools.pairwise(starts)]
    output_bounds = itertools.pairwise([0, *midpoints, axis_size])
    return [
        (slice(start, start + tile_size), slice(*bounds))
        for start, bounds in zip(starts, output_bounds, strict=True)
    ]


class WorkingGridInferer(Inferer):
    """Return class probabilities for ``(1, C, X, Y, Z)``: in 3D, or slice by slice if ``patch`` is 2D.

    Args:
        patch: the training patch size. Smaller scans are padded to it.
        classes: the number of classes, including the background.
        stride: predict in sliding windows of size ``patch`` with this stride.
        multiple: the network's size divisor. Without a ``stride``, windows grow in steps of it to cover the
            whole scan where memory allows. With neither, windows overlap by half.
        turns: average over the four 90° rotations about the last axis.
        shifts: without ``turns``, average over four shifts of a scan that fits in one pass.
        zooms: with ``turns``, also average over the four rotations of slightly enlarged slices.
        mirror_axes: also average over the scan mirrored along each of these axes.

    Attributes:
        views: the TTA transforms.
    """

    @validate_call
    def __init__(
        self,
        patch: Sequence[PositiveInt],
        classes: PositiveInt = 2,
        stride: Sequence[PositiveInt] | None = None,
        multiple: PositiveInt | None = None,
        precision: Literal["auto", "float32"] = "auto",
        turns: bool = False,
        shifts: bool = False,
        zooms: bool = False,
        mirror_axes: Sequence[Literal[0, 1, 2]] = (),
    ) -> None:
        self.patch, self.num_classes, self.stride, self.size_divisor = patch, classes, stride, multiple
        self.uses_rotations = turns
        if turns:
            self.views = _ROTATIONS + (_ZOOMS if zooms else [])
        else:
            self.views = _SHIFTS if shifts else [TTATransform()]
        self.views = self.views + [TTATransform(mirror_axes=(axis,)) for axis in mirror_axes]
        self.window_inferer = MixedPrecisionInferer(precision)

    def __call__(
        self, inputs: Tensor, network: Any, *args: Any, **kwargs: Any
    ) -> Tensor | list[TopKProbabilities]:
        voxel_count = inputs.shape[2:].numel()
        transforms = self.views if self.uses_rotations or voxel_count <= _VOXELS_PER_PASS else self.views[:1]
        if self.num_classes * voxel_count <= _MAX_DENSE_VALUES:
            return self._predict_average(inputs, network, transforms)
        return [self._predict_tiles(inputs, network, transforms)]

    def _plan_windows(self, shape: Sequence[int]) -> tuple[list[int], list[float]]:
        """Return the window shape, and the overlap fraction along each axis."""
        divisor = self.size_divisor
        if self.stride or not divisor:
            stride = self.stride or [size // 2 for size in self.patch]
            # The half voxel keeps MONAI from rounding the stride down.
            overlap = [max(0, 1 - (step + 0.5) / size) for step, size in zip(stride, self.patch, strict=True)]
            return list(self.patch), overlap
        window = [
            max(patch_size, math.ceil(size / divisor) * divisor)
            for size, patch_size in zip(shape, self.patch, strict=True)
        ]
        while math.prod(window) > max(_VOXELS_PER_PASS, math.prod(self.patch)):
            most_enlarged_axis = max(range(len(window)), key=lambda axis: window[axis] - self.patch[axis])
            window[most_enlarged_axis] -= divisor
        return window, [0.25] * len(window)

    def _predict_tiles(
        self, inputs: Tensor, network: Any, transforms: Sequence[TTATransform]
    ) -> TopKProbabilities:
        shape = inputs.shape[2:]
        window, _ = self._plan_windows(shape[: len(self.patch)])
        axis_spans = [_compute_tile_spans(shape[axis], size, size // 4) for axis, size in enumerate(window)]
        if len(window) == 2:
            axis_spans.append(_compute_tile_spans(shape[2], _compute_window_batch_size(window), 0))
        probabilities = TopKProbabilities(self.num_classes, shape)
        for tile in itertools.product(*axis_spans):
            input_box, output_box = zip(*tile, strict=True)
            crop = [slice(inner.start - outer.start, inner.stop - outer.start) for outer, inner in tile]
            [tile_probabilities] = self._predict_average(inputs[..., *input_box], network, transforms)
            probabilities[:, *output_box] = tile_probabilities[(slice(None), *crop)]
        return probabilities

    def _predict_average(self, inputs: Tensor, network: Any, transforms: Sequence[TTATransform]) -> Tensor:
        total = self._predict_augmented(inputs, network, transforms[0])
        for transform in transforms[1:]:
            total += self._predict_augmented(inputs, network, transform)
        return total.div_(len(transforms))

    def _predict_augmented(self, inputs: Tensor, network: Any, transform: TTATransform) -> Tensor:
        """Apply ``transform``, predict, and invert it on the probabilities."""
        shape, spatial_dims = inputs.shape[2:], len(self.patch)
        rotation, shift, zoom, mirror_axes = transform
        if mirror_axes:
            dims = [2 + axis for axis in mirror_axes]
            return self._predict_windows(inputs.flip(dims), network).flip(dims)
        if zoom != 1:
            enlarged = _resize_slices(inputs, [round(zoom * size) for size in shape[:2]], "bicubic")
            probabilities = self._predict_augmented(enlarged, network, transform._replace(zoom=1))
            return _resize_slices(probabilities, shape[:2], "bilinear")
        if rotation:
            return self._predict_windows(inputs.rot90(rotation, (2, 3)), network).rot90(-rotation, (2, 3))
        if shift:
            # The total padding is a multiple of the size divisor, or centering the window would add a shift.
            padding = (shift, -shift % (self.size_divisor or 8))
            padded = F.pad(inputs, (0, 0) * (3 - spatial_dims) + padding * spatial_dims)
            crop = [slice(shift, shift + size) for size in shape[:spatial_dims]]
            return self._predict_windows(padded, network)[:, :, *crop]
        return self._predict_windows(inputs, network)

    def _predict_windows(self, inputs: Tensor, network: Any) -> Tensor:
        def predict_window(image: Tensor) -> Tensor:
            return compute_log_probabilities(self.window_inferer(image, network)).exp_()

        is_2d = len(self.patch) == 2
        batch = inputs[0].movedim(-1, 0) if is_2d else inputs
        window, overlap = self._plan_windows(batch.shape[2:])
        is_single_window = all(size <= limit for size, limit in zip(batch.shape[2:], window, strict=True))
        # Scans differ in shape, and cuDNN would benchmark all its kernels again for each.
        with torch.backends.cudnn.flags(enabled=True, benchmark=False):
            probabilities = sliding_window_inference(
                batch,
                window,
                sw_batch_size=_compute_window_batch_size(window),
                predictor=predict_window,
                overlap=overlap,
                mode="constant" if self.stride or is_single_window else "gaussian",
            )
        assert isinstance(probabilities, Tensor)
        return probabilities.movedim(0, -1)[None] if is_2d else probabilities
