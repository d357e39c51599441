"""Storing a gantry-tilted volume on an orthogonal grid, since ITK cannot read a sheared NIfTI sform."""

from dataclasses import replace

import numpy as np

from monai_semiseg.io.grid import Grid, apply_affine
from monai_semiseg.io.resampling import compute_sampling_map


def remove_shear(array: np.ndarray, grid: Grid) -> tuple[np.ndarray, Grid]:
    """Return ``(..., X, Y, Z)`` on a zero-padded grid whose third axis is the slice normal.

    Each slice moves by a whole number of pixels, so every voxel stays within half a pixel of its world
    position, and nearest-neighbor resampling to ``grid`` restores ``array`` exactly.
    """
    normal = np.cross(grid.affine[:3, 0], grid.affine[:3, 1])
    normal /= np.linalg.norm(normal)
    affine = grid.affine.copy()
    affine[:3, 2] = normal * (normal @ affine[:3, 2])
    width, height, slice_count = grid.shape
    slice_origins = np.outer(np.arange(slice_count), (0, 0, 1))
    index_map = compute_sampling_map(Grid(grid.shape, affine), grid)
    shifts = np.rint(apply_affine(index_map, slice_origins)[:, :2]).astype(int)
    if not shifts.any():
        return array, replace(grid, affine=affine)
    affine[:3, 3] += affine[:3, :2] @ shifts.min(axis=0)
    shifts -= shifts.min(axis=0)
    shape = (*(shifts.max(axis=0) + np.array([width, height])).tolist(), slice_count)
    padded = np.zeros((*array.shape[:-3], *shape), dtype=array.dtype)
    for z, (x, y) in enumerate(shifts):
        padded[..., x : x + width, y : y + height, z] = array[..., z]
    return padded, Grid(shape, affine, grid.uncalibrated_axes)
