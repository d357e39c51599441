"""Resampling a mask to another grid through world coordinates."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from monai_semiseg.console import log
from monai_semiseg.errors import UserError
from monai_semiseg.io.formats import METAIMAGE, NRRD, get_suffix
from monai_semiseg.io.grid import POSITION_TOLERANCE, Grid, apply_affine
from monai_semiseg.io.types import Mask

MAX_OUTSIDE_FRACTION = 0.5
"""A label with a larger fraction of its foreground outside the image belongs to another image."""

_TIE_BREAK_OFFSET = 1e-3
_TIE_BREAK_DIRECTION = np.array([1.0, 0.7, 0.4])


def resample_mask(mask: Mask, grid: Grid, onto: Path | str = "its image") -> Mask:
    """Resample ``mask`` to ``grid`` by nearest neighbor. ``onto`` names the grid's file in messages."""
    name = mask.path or "The label"
    mask = reconcile_affine(mask, grid)
    if mask.grid.matches(grid):
        return replace(mask, grid=grid)
    if _should_copy_voxels(mask, grid):
        if grid.shape[2] > 1:
            log.warning("%s has no position in its header; it is matched to %s voxel for voxel.", name, onto)
        return replace(mask, grid=grid, has_position=True)
    if not mask.has_position or (_is_identity(mask.grid) and not _shares_origin_or_center(mask.grid, grid)):
        raise UserError(
            f"{name} is {mask.grid.describe()} and {onto} is {grid.describe()}, and the label has no "
            "position in its header.\nCheck that it belongs to this image, and save it at the image's size."
        )
    outside_fraction = _compute_outside_fraction(mask, grid)
    if outside_fraction == 1:
        distance = np.linalg.norm(mask.grid.center - grid.center)
        raise UserError(
            f"{name} does not overlap {onto}: their centers are {distance:.0f} mm apart.\n"
            "Check that the label was drawn on this image."
        )
    validate_outside_fraction(outside_fraction, f"the foreground of {name}", onto)
    if _is_identity(mask.grid) and not has_same_voxels(mask.grid, grid):
        log.warning(
            "%s is %s and %s is %s. The label's identity affine may be a placeholder; it is used as given.",
            *(name, mask.grid.describe(), onto, grid.describe()),
        )
    elif not _shares_lattice(mask.grid, grid):
        log.info("%s lies on another grid than %s and was resampled to it.", name, onto)
    return replace(mask, data=_resample_nearest(mask, grid), grid=grid)


def validate_outside_fraction(fraction: float, subject: str, image_name: Path | str) -> None:
    """Warn that ``fraction`` of ``subject`` is outside an image; raise over :data:`MAX_OUTSIDE_FRACTION`."""
    message = f"{100 * fraction:.3g}% of {subject} lies outside {image_name}"
    if fraction > MAX_OUTSIDE_FRACTION:
        raise UserError(
            f"{message} (the limit is {MAX_OUTSIDE_FRACTION:.0%}).\n"
            "Check that the label was drawn on this image. If the image was cropped, crop the label too."
        )
    if fraction > 0:
        log.warning("%s and is discarded. Check that the label was drawn on this image.", message)


def reconcile_affine(mask: Mask, grid: Grid) -> Mask:
    """Return ``mask`` in the world coordinates of ``grid``, where ITK reads either's header differently.

    A label saved through ITK is positioned by ``grid.itk_affine`` instead of ``grid.affine``. The reverse
    holds when ``mask`` has the ambiguous header. The reading under which the two grids fit best is used.
    """
    if grid.itk_affine is None and mask.grid.itk_affine is None:
        return mask
    candidates = [mask.grid.affine]
    if mask.grid.itk_affine is not None:
        candidates.append(mask.grid.itk_affine)
    if grid.itk_affine is not None:
        is_itk_format = mask.path is not None and get_suffix(mask.path) in NRRD + METAIMAGE
        wins_ties = is_itk_format and mask.grid.itk_affine is None
        candidates.insert(
            0 if wins_ties else 1, grid.affine @ np.linalg.solve(grid.itk_affine, candidates[0])
        )
    ranks = [_rank_fit(Grid(mask.grid.shape, affine), grid) for affine in candidates]
    best_affine = candidates[int(np.argmax(ranks))]
    if max(ranks) == 0 or best_affine is mask.grid.affine:
        return mask
    return replace(mask, grid=replace(mask.grid, affine=best_affine, itk_affine=None), has_position=True)


def has_missing_affine(mask: Mask) -> bool:
    """Return whether the mask's file has no position, or the identity affine that libraries default to."""
    return not mask.has_position or _is_identity(mask.grid)


def has_same_voxels(first: Grid, second: Grid) -> bool:
    """Return whether the grids differ only by flipped or permuted axes."""
    has_same_center = np.abs(first.center - second.center).max() < POSITION_TOLERANCE * max(second.spacing)
    return (
        bool(has_same_center)
        and sorted(first.shape) == sorted(second.shape)
        and _shares_lattice(first, second)
    )


def compute_sampling_map(source: Grid, target: Grid) -> np.ndarray:
    """Return the 4×4 affine from ``target`` indices to ``source`` indices, offset to avoid rounding ties.

    If ``source`` is twice as fine, every target voxel is a tie. The offset has a fixed direction in world
    space, so the result does not depend on the order in which ``source`` is stored.
    """
    index_map = target.compute_index_map(source)
    offset = np.linalg.solve(source.affine[:3, :3], _TIE_BREAK_DIRECTION)
    index_map[:3, 3] += _TIE_BREAK_OFFSET * offset / np.abs(offset).max()
    return index_map


def _rank_fit(first: Grid, second: Grid) -> int:
    """Return 3 for equal grids, 2 for reoriented ones, 1 if one is a crop of the other, and otherwise 0."""
    if first.matches(second):
        return 3
    if has_same_voxels(first, second):
        return 2
    return int(_shares_lattice(first, second) and (_is_within(first, second) or _is_within(second, first)))


def _is_within(inner: Grid, outer: Grid) -> bool:
    return not _is_outside(
        apply_affine(inner.compute_index_map(outer), inner.get_corner_indices()), outer
    ).any()


def _is_outside(indices: np.ndarray, grid: Grid) -> np.ndarray:
    """Return which of the ``(N, 3)`` fractional ``indices`` lie outside ``grid``."""
    margin = 0.5 + POSITION_TOLERANCE
    return ((indices < -margin) | (indices > np.array(grid.shape) - 1 + margin)).any(axis=1)


def _is_identity(grid: Grid) -> bool:
    """Return whether the affine is the identity in RAS (nibabel's default) or in LPS (ITK's)."""
    return any(np.allclose(grid.affine, np.diag([sign, sign, 1, 1]), atol=1e-6) for sign in (1, -1))


def _should_copy_voxels(mask: Mask, grid: Grid) -> bool:
    """An identity affine counts as missing, unless it describes the grid's own voxels in another order."""
    if mask.grid.shape != grid.shape:
        return False
    return not mask.has_position or (_is_identity(mask.grid) and not has_same_voxels(mask.grid, grid))


def _shares_origin_or_center(first: Grid, second: Grid) -> bool:
    offsets = (first.affine[:3, 3] - second.affine[:3, 3], first.center - second.center)
    return bool(np.linalg.norm(offsets, axis=1).min() <= max(second.spacing))


def _shares_lattice(first: Grid, second: Grid) -> bool:
    """Return whether the grids differ only by cropping and by flipped or permuted axes."""
    index_map = first.compute_index_map(second)
    rounded_map = np.rint(index_map)
    max_offset = np.abs(apply_affine(index_map - rounded_map, first.get_corner_indices())).max()
    return bool(max_offset < POSITION_TOLERANCE and np.abs(rounded_map[:3, :3]).sum() == 3)


def _compute_outside_fraction(mask: Mask, grid: Grid) -> float:
    """Return the fraction of foreground voxels outside ``grid``; if empty, 1 for disjoint grids."""
    if _is_within(mask.grid, grid):
        return 0.0
    index_map = mask.grid.compute_index_map(grid)
    foreground_count = outside_count = 0
    for x, plane in enumerate(mask.data):
        y, z = np.nonzero(plane)
        indices = apply_affine(index_map, np.column_stack([np.full(len(y), x), y, z]))
        foreground_count += len(indices)
        outside_count += int(_is_outside(indices, grid).sum())
    if foreground_count:
        return outside_count / foreground_count
    corners = apply_affine(index_map, mask.grid.get_corner_indices())
    nearest_point = np.clip(0, corners.min(axis=0), corners.max(axis=0))
    return float(_is_outside(nearest_point[None], grid)[0])


def _resample_nearest(mask: Mask, grid: Grid) -> np.ndarray:
    from scipy.ndimage import affine_transform

    index_map = compute_sampling_map(mask.grid, grid)
    return affine_transform(mask.data, index_map, output_shape=grid.shape, order=0, mode="grid-constant")
