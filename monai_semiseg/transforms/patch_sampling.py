"""Interpolation of a patch from a volume through an affine transform and an elastic deformation."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F


def sample_patch(
    volume: np.ndarray | Tensor,
    matrix: np.ndarray,
    center: np.ndarray,
    shape: Sequence[int],
    device: torch.device,
    nearest: bool = False,
    control_points: np.ndarray | None = None,
) -> Tensor:
    """Return a ``(C, *shape)`` patch whose voxel at offset ``p`` from its center is at ``center + matrix p``.

    Only the patch's bounding box is read from ``volume``, which may be memory-mapped or already on
    ``device``. Values outside ``volume`` are 0.

    Args:
        nearest: use nearest-neighbor instead of linear interpolation.
        control_points: ``(axes, *grid)`` displacements of ``p``, on a grid that spans the patch.
    """
    half_size = (np.asarray(shape) - 1) / 2
    max_displacement = 0 if control_points is None else np.abs(control_points).max()
    radius = np.abs(matrix) @ (half_size + max_displacement)
    last_index = np.asarray(volume.shape[1:]) - 1
    start = np.clip(np.floor(center - radius), 0, last_index).astype(int)
    stop = np.clip(np.ceil(center + radius), 0, last_index).astype(int) + 1

    # The crop has a zero border of one voxel before and two after, which coordinates outside it map to.
    zeros: Any = torch.zeros if isinstance(volume, Tensor) else np.zeros
    padded = zeros((len(volume), *(stop - start + 3)), dtype=volume.dtype, device=volume.device)
    padded[:, *[slice(1, -2)] * len(shape)] = volume[:, *map(slice, start, stop, strict=True)]
    crop = torch.as_tensor(padded).to(device, non_blocking=True)
    affine = np.column_stack([matrix, center - matrix @ half_size - start + 1])
    if crop.is_cpu and len(shape) == 3:
        coordinates = _compute_coordinates(affine, shape, control_points, device)
        return _interpolate_3d(crop, coordinates, nearest).view(-1, *shape)

    # grid_sample takes coordinates in -1..1, last axis first.
    affine *= 2 / (stop - start + 2)[:, None]
    affine[:, -1] -= 1
    grid = _compute_coordinates(affine[::-1], shape, control_points, device).T.view(1, *shape, -1)
    mode = "nearest" if nearest else "bilinear"
    return F.grid_sample(crop.float()[None], grid, mode, align_corners=True)[0]


def upsample_linearly(coarse: Tensor, shape: Sequence[int], align_corners: bool = False) -> Tensor:
    """Interpolate ``(B, C, *grid)`` to ``(B, C, *shape)``, in 2D or 3D."""
    mode = "trilinear" if len(shape) == 3 else "bilinear"
    return F.interpolate(coarse, list(shape), mode=mode, align_corners=align_corners)


@lru_cache(maxsize=4)
def _make_homogeneous_grid(shape: tuple[int, ...], device: torch.device) -> Tensor:
    indices = np.indices(shape, np.float32).reshape(len(shape), -1)
    return torch.from_numpy(np.vstack([indices, np.ones_like(indices[0])])).to(device)


def _compute_coordinates(
    affine: np.ndarray, shape: Sequence[int], control_points: np.ndarray | None, device: torch.device
) -> Tensor:
    """Return the source coordinates of each voxel of the patch, as ``(axes, voxels)``."""

    def copy_to_device(values: np.ndarray) -> Tensor:
        return torch.from_numpy(values.astype(np.float32)).to(device, non_blocking=True)

    coordinates = copy_to_device(affine) @ _make_homogeneous_grid(tuple(shape), device)
    if control_points is not None:
        displacements = copy_to_device(np.tensordot(affine[:, :-1], control_points, 1))
        coordinates += upsample_linearly(displacements[None], shape, align_corners=True)[0].flatten(1)
    return coordinates


def _interpolate_3d(crop: Tensor, coordinates: Tensor, nearest: bool) -> Tensor:
    """Compute the result of ``grid_sample``, which is several times slower in 3D on a CPU."""
    strides = crop.stride()[1:]
    if nearest:
        coordinates.add_(0.5)
    for axis_coordinates, length in zip(coordinates, crop.shape[1:], strict=True):
        axis_coordinates.clamp_(0, length - 2)
    x, y, z = coordinates.int()
    flat_index = z.add_(y, alpha=strides[1]).add_(x, alpha=strides[0]).long().expand(len(crop), -1)
    if nearest:
        return crop.flatten(1).gather(1, flat_index)
    weights = coordinates.frac_()

    def interpolate_from_axis(voxels: Tensor, axis: int) -> Tensor:
        if axis == len(weights):
            return voxels.gather(1, flat_index)
        lower = interpolate_from_axis(voxels, axis + 1)
        upper = interpolate_from_axis(voxels[:, strides[axis] :], axis + 1)
        return lower.lerp_(upper, weights[axis])

    return interpolate_from_axis(crop.flatten(1).float(), 0)
