"""Resampling a prediction and its reference to one grid that contains both."""

from dataclasses import replace
from enum import IntEnum
from pathlib import Path

import numpy as np

from monai_semiseg.console import log
from monai_semiseg.errors import UserError
from monai_semiseg.io import Grid, Mask, resample_mask
from monai_semiseg.io.grid import apply_affine, make_validated_grid
from monai_semiseg.io.resampling import has_missing_affine, reconcile_affine


class _AffineQuality(IntEnum):
    NO_POSITION = 0
    IDENTITY = 1
    STATED = 2


def align_masks(prediction: Mask, reference: Mask) -> tuple[Mask, Mask]:
    """Return both masks on the reference's voxels, or on the prediction's if its affine is more reliable."""
    if _get_affine_quality(reference) < _get_affine_quality(prediction):
        return _align_to_fixed(reference, prediction)[::-1]
    return _align_to_fixed(prediction, reference)


def _get_affine_quality(mask: Mask) -> _AffineQuality:
    if not mask.has_position:
        return _AffineQuality.NO_POSITION
    return _AffineQuality.IDENTITY if has_missing_affine(mask) else _AffineQuality.STATED


def _align_to_fixed(moving: Mask, fixed: Mask) -> tuple[Mask, Mask]:
    moving = reconcile_affine(moving, fixed.grid)
    if moving.grid.uncalibrated_axes and not fixed.grid.uncalibrated_axes and moving.grid.matches(fixed.grid):
        # An annotation tool saves the placeholder spacing of an uncalibrated scan as if it were physical.
        fixed = replace(fixed, grid=replace(fixed.grid, uncalibrated_axes=moving.grid.uncalibrated_axes))
    fixed_name = str(fixed.path)
    if not moving.has_position or (has_missing_affine(moving) and moving.grid.shape == fixed.grid.shape):
        return resample_mask(moving, fixed.grid, fixed_name), fixed
    grid = _extend_grid(fixed, moving)
    return resample_mask(moving, grid, fixed_name), resample_mask(fixed, grid, fixed_name)


def _extend_grid(fixed: Mask, moving: Mask) -> Grid:
    """Extend the grid of ``fixed`` over ``moving``, so that a cropped reference hides no false positives."""
    corners = apply_affine(moving.grid.compute_index_map(fixed.grid), moving.grid.get_corner_indices())
    low, high = np.rint(corners.min(axis=0)), np.rint(corners.max(axis=0))
    last_index = np.array(fixed.grid.shape) - 1
    if (high < 0).any() or (low > last_index).any():
        distance = np.linalg.norm(moving.grid.center - fixed.grid.center)
        raise UserError(
            f"{moving.path} does not overlap {fixed.path}: their centers are {distance:.0f} mm apart.\n"
            "Check that both were made on the same scan."
        )
    is_inside_fixed = (low >= 0).all() and (high <= last_index).all()
    contains_fixed = (low <= 0).all() and (high >= last_index).all()
    if not is_inside_fixed and not contains_fixed:
        log.warning(
            "%s and %s cover different regions of space. Check that both were made on the same scan.",
            moving.path,
            fixed.path,
        )
    low, high = np.minimum(low, 0), np.maximum(high, last_index)
    affine = fixed.grid.affine.copy()
    affine[:3, 3] = apply_affine(affine, low)
    shape = (high - low + 1).tolist()
    return make_validated_grid(fixed.path or Path(), shape, affine, fixed.grid.uncalibrated_axes)
