"""Axis-aligned resampling between a scan's source grid and the network's target grid.

Both grids cover the same world-space box, so axes are only permuted, flipped and resized. The first axis is
processed in chunks, which bounds peak memory.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from monai_semiseg.transforms.top_k import Voxels, iter_chunks

_MIN_PLANE_VOXELS = 10_000
"""Limits the planes per chunk, because a chunk's weight matrix is quadratic in their number."""


def _find_nearest_indices(output_indices: Tensor, input_size: int, output_size: int) -> Tensor:
    """Return the input voxel that contains the center of each output voxel."""
    return (2 * output_indices + 1) * input_size // (2 * output_size)


def _compute_plane_weights(
    chunk: slice, input_size: int, output_size: int, interpolate: bool
) -> tuple[Tensor, int]:
    """Return the filter of :func:`resize_axis` for the output planes in ``chunk``.

    Returns:
        An ``(output planes, input planes)`` weight matrix, and the index of its first input plane.
    """
    scale = input_size / output_size
    output_indices = torch.arange(chunk.start, chunk.stop)[:, None]
    nearest_indices = _find_nearest_indices(output_indices, input_size, output_size)
    radius = math.ceil(scale) if interpolate else 0
    start = max(int(nearest_indices[0]) - radius, 0)
    stop = min(int(nearest_indices[-1]) + radius + 1, input_size)
    input_indices = torch.arange(start, stop)
    if not interpolate:
        return (input_indices == nearest_indices).float(), start
    distances = input_indices + 0.5 - (output_indices.double() + 0.5) * scale
    triangle_weights = (1 - distances.abs() / max(scale, 1)).clamp_min(0)
    return F.normalize(triangle_weights, p=1), start


def resize_axis(data: Tensor, axis: int, size: int, interpolate: bool) -> Tensor:
    """Resize ``axis`` with an anti-aliased linear filter if ``interpolate``, else by nearest neighbor."""
    input_size = data.shape[axis]
    if input_size == size:
        return data
    if not interpolate:
        indices = _find_nearest_indices(torch.arange(size, device=data.device), input_size, size)
        return data.index_select(axis, indices)
    data = data.contiguous()
    leading_shape, trailing_shape = data.shape[:axis], data.shape[axis + 1 :]
    if trailing_shape.numel() == 1:  # PyTorch's anti-aliasing is wrong when the last axis has size 1.
        planes = data.reshape(1, 1, -1, input_size)
        plane_shape = (leading_shape.numel(), size)
    else:
        planes = data.reshape(1, leading_shape.numel(), input_size, -1)
        plane_shape = (size, trailing_shape.numel())
    resized = F.interpolate(planes, plane_shape, mode="bilinear", antialias=size < input_size)
    return resized.view(*leading_shape, size, *trailing_shape)


@dataclass(frozen=True)
class ResamplingPlan:
    """The mapping of one scan's ``(C, X, Y, Z)`` voxels to the target grid. Tuples are in target-axis order.

    Attributes:
        order: the source axis of each target axis.
        flipped: whether the axis is reversed.
        anisotropic: whether the axis is resized by nearest neighbor because its spacing is coarse.
    """

    order: tuple[int, ...]
    flipped: tuple[bool, ...]
    anisotropic: tuple[bool, ...]
    source_shape: tuple[int, ...]
    source_affine: np.ndarray

    def resample_to_target(self, data: Tensor, shape: Sequence[int], interpolate: bool = True) -> Tensor:
        """Return source voxels on a target grid of ``shape``. Integers are never interpolated."""
        interpolate = interpolate and data.is_floating_point()
        data = data.permute(0, *(axis + 1 for axis in self.order))
        output = data.new_empty((len(data), *shape))
        for chunk, planes in self._resize_first_axis(data, shape, interpolate, self.flipped[0]):
            output[:, chunk] = self._resize_other_axes(self._flip_axes(planes, (1, 2)), shape, interpolate)
        return output

    def resample_to_source(self, data: Voxels, argmax: bool = False, interpolate: bool = True) -> Tensor:
        """Return target voxels on the source grid or, with ``argmax``, their uint8 argmax on that grid."""
        interpolate = interpolate and (not isinstance(data, Tensor) or data.is_floating_point())
        resize = self._resize_and_argmax if argmax else self._resize_other_axes
        output = None
        for chunk, planes in self._resize_first_axis(data, self.source_shape, interpolate, flip=False):
            resized = resize(planes, self.source_shape, interpolate)
            if output is None:
                output = resized.new_empty((len(resized), *self.source_shape))
            output[:, chunk] = resized
        assert output is not None
        inverse_order = (self.order.index(axis) + 1 for axis in range(3))
        return self._flip_axes(output, range(3)).permute(0, *inverse_order)

    def compute_target_affine(self, shape: Sequence[int]) -> np.ndarray:
        """Return the affine of a target grid of ``shape``."""
        target_to_source = np.zeros((4, 4))
        target_to_source[3, 3] = 1
        for axis, (source_axis, source_size) in enumerate(zip(self.order, self.source_shape, strict=True)):
            step = source_size / shape[axis] * (-1 if self.flipped[axis] else 1)
            first_edge = source_size if self.flipped[axis] else 0
            target_to_source[source_axis, axis] = step
            target_to_source[source_axis, 3] = first_edge + step / 2 - 0.5
        return self.source_affine @ target_to_source

    def _resize_first_axis(
        self, data: Voxels, shape: Sequence[int], interpolate: bool, flip: bool
    ) -> Iterator[tuple[slice, Tensor]]:
        """Yield each chunk of output planes along the first spatial axis, with the other axes unchanged."""
        input_size, output_size = data.shape[1], shape[0]
        input_voxels_per_plane = math.prod(data.shape[2:]) * input_size / output_size
        plane_voxels = max(math.prod(shape[1:]), input_voxels_per_plane, _MIN_PLANE_VOXELS)
        interpolate = interpolate and input_size != output_size and not self.anisotropic[0]
        for chunk in iter_chunks((output_size, plane_voxels)):
            weights, start = _compute_plane_weights(chunk, input_size, output_size, interpolate)
            stop = start + weights.shape[1]
            if flip:
                weights = weights.flip(1)
                start, stop = input_size - stop, input_size - start
            planes = data[:, start:stop]
            if interpolate:
                yield chunk, (weights.to(planes) @ planes.flatten(2)).unflatten(2, planes.shape[2:])
            else:
                yield chunk, planes.index_select(1, weights.argmax(1).to(planes.device))

    def _resize_other_axes(self, data: Tensor, shape: Sequence[int], interpolate: bool) -> Tensor:
        """Resize the second and third spatial axes, the one that shrinks more first."""
        for axis in sorted((1, 2), key=lambda axis: shape[axis] / data.shape[axis + 1]):
            data = resize_axis(data, axis + 1, shape[axis], interpolate and not self.anisotropic[axis])
        return data

    def _resize_and_argmax(self, scores: Tensor, shape: Sequence[int], interpolate: bool) -> Tensor:
        # A channel that is below the channel mean everywhere cannot be the argmax, so it is not resized.
        margins = (scores - scores.mean(0)).flatten(1).amax(1)
        candidates = (margins >= margins.max().clamp_max(0)).nonzero()[:, 0]
        resized = self._resize_other_axes(scores[candidates], shape, interpolate)
        return candidates.to(torch.uint8)[resized.max(0, keepdim=True).indices]

    def _flip_axes(self, data: Tensor, axes: Sequence[int]) -> Tensor:
        dims = [axis + 1 for axis in axes if self.flipped[axis]]
        return data.flip(dims) if dims else data
