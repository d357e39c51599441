"""The canonical axis order of a scan, and the one test for anisotropy."""

from collections.abc import Sequence
from itertools import permutations

import numpy as np

from monai_semiseg.io import Grid

ANISOTROPY_THRESHOLD = 3.0
"""An axis is anisotropic if its spacing is at least this many times the finest spacing, as in nnU-Net."""
_HEADER_TOLERANCE = 1e-3
_MIN_SLICE_AXIS_RATIO = 1.5
"""Identifies the axis that a 2D network iterates over. Stored 2D runs depend on this value."""


def get_canonical_axes(
    affine: np.ndarray, shape: Sequence[int], slices: bool = False
) -> tuple[tuple[int, ...], tuple[bool, ...]]:
    """Return the order of the voxel axes that is closest to RAS, and which of them must then be flipped.

    With ``slices``, the through-plane axis goes last: an axis of size 1, or else a clearly coarser one.
    """
    spacing = np.linalg.norm(affine[:3, :3], axis=0)
    cosines = affine[:3, :3] / spacing
    order = max(permutations(range(3)), key=lambda axes: np.abs(cosines[range(3), axes]).sum())
    is_flipped = {axis: bool(cosines[world_axis, axis] < 0) for world_axis, axis in enumerate(order)}
    if slices:
        singleton_axes = [axis for axis in order if shape[axis] == 1]
        coarse_axes = [axis for axis in order if spacing[axis] > _MIN_SLICE_AXIS_RATIO * np.median(spacing)]
        slice_axis = (singleton_axes or coarse_axes or order)[-1]
        order = (*(axis for axis in order if axis != slice_axis), slice_axis)
    return order, tuple(is_flipped[axis] for axis in order)


def reorient_to_canonical(volume: np.ndarray, grid: Grid, slices: bool = False) -> np.ndarray:
    """Return a view of ``volume``, ``(X, Y, Z)`` on ``grid``, in the order of :func:`get_canonical_axes`."""
    order, is_flipped = get_canonical_axes(grid.affine, grid.shape, slices)
    return np.flip(volume.transpose(order), tuple(np.flatnonzero(is_flipped).tolist()))


def find_anisotropic_axes(spacing: Sequence[float] | np.ndarray) -> tuple[bool, ...]:
    """Return, for each axis, whether its voxels are too far apart to interpolate between."""
    threshold = (ANISOTROPY_THRESHOLD - _HEADER_TOLERANCE) * min(spacing)
    return tuple(bool(axis_spacing > threshold) for axis_spacing in spacing)
