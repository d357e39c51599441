"""Rejects a training scan whose header spacing is far from the target spacing, before it is resampled."""

import numpy as np

from monai_semiseg.dataset import Dataset
from monai_semiseg.dataset.orientation import get_canonical_axes
from monai_semiseg.dataset.sampling import sample_cases
from monai_semiseg.errors import UserError
from monai_semiseg.io import Grid, read_grid
from monai_semiseg.recipes.recipe import Recipe

_MAX_AXIS_UPSAMPLING = 100
_MAX_VOLUME_UPSAMPLING = 64
_MAX_UNCHECKED_VOXELS = 20_000_000
"""A scan that is resampled to at most this many voxels may exceed ``_MAX_VOLUME_UPSAMPLING``."""
_MIN_RESAMPLED_SIZE = 4
_MAX_DOWNSAMPLING_OF_SMALL_SCANS = 8


def validate_case_spacings(dataset: Dataset, recipe: Recipe) -> None:
    """Raise ``UserError`` if resampling would inflate a scan or collapse it to a few voxels.

    This reads the headers of all labeled cases and of the unlabeled cases in the fingerprint's sample.
    """
    if recipe.grid.spacing is None:
        return
    for case in dataset.training + sample_cases(dataset.unlabeled):
        path = dataset.root / case.image
        grid = read_grid(path)
        if resampled_shape := _find_implausible_shape(grid, recipe.grid.spacing, recipe.spatial_dims == 2):
            spacing = "×".join(f"{value:.4g}" for value in grid.spacing)
            target = "×".join(f"{value:.4g}" for value in recipe.grid.spacing if value)
            raise UserError(
                f"{path} has a spacing of {spacing} mm, so the target spacing of {target} mm would resample "
                f"it to {'×'.join(map(str, resampled_shape))} voxels.\nCheck the spacing and its unit in the "
                "headers of this scan and the others, then run semiseg-prep again."
            )


def _find_implausible_shape(
    grid: Grid, target_spacing: tuple[float | None, ...], is_2d: bool
) -> list[int] | None:
    """Return the shape of ``grid`` at ``target_spacing`` if it is implausible, and otherwise ``None``."""
    order, _ = get_canonical_axes(grid.affine, grid.shape, is_2d)
    shape = np.array([grid.shape[axis] for axis in order])
    factors = np.array(
        [
            grid.spacing[axis] / target if target else 1
            for axis, target in zip(order, target_spacing, strict=True)
        ]
    )
    resampled_shape = np.maximum(np.rint(shape * factors), 1)
    is_inflated = factors.max() > _MAX_AXIS_UPSAMPLING or (
        factors.prod() > _MAX_VOLUME_UPSAMPLING and resampled_shape.prod() > _MAX_UNCHECKED_VOXELS
    )
    network_axes = slice(2 if is_2d else 3)
    is_collapsed = (
        resampled_shape[network_axes].max() < _MIN_RESAMPLED_SIZE
        and factors[network_axes].max() < 1 / _MAX_DOWNSAMPLING_OF_SMALL_SCANS
    )
    return [int(size) for size in resampled_shape] if is_inflated or is_collapsed else None
