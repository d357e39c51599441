"""Interpreting an in-memory array as a scan."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from monai_semiseg.errors import UserError
from monai_semiseg.io import Grid, Scan, ScanSource
from monai_semiseg.io.grid import make_validated_grid
from monai_semiseg.io.voxel_validation import convert_scan_values

_NAME = Path("The array")
_COLOR_CHANNEL_COUNTS = (1, 3, 4)


def make_volume_scan(
    image: ArrayLike, in_channels: int, spacing: Sequence[float] | None, affine: ArrayLike | None
) -> tuple[Scan, tuple[int, ...]]:
    """Return ``image`` as a scan, and its spatial shape, which has two axes if ``spacing`` has two values."""
    array = _validate_array(image)
    if (spacing is None) == (affine is None):
        raise UserError("A volume needs either spacing, in mm for each spatial axis, or a 4×4 affine.")
    if affine is None:
        values = _validate_spacing(spacing)
        spatial_dims, matrix = len(values), np.diag([*values, 1, 1][:4])
    else:
        spatial_dims, matrix = 3, np.asarray(affine, dtype=np.float64)
        if matrix.shape != (4, 4):
            raise UserError(f"affine has shape {matrix.shape}, but (4, 4) is expected.")
    array = _move_channels_first(array, spatial_dims, (in_channels,))
    shape = array.shape[1:]
    grid = make_validated_grid(_NAME, [*shape, 1][:3], matrix)
    return _make_scan(array.reshape(in_channels, *grid.shape), grid, is_2d_image=False), shape


def make_2d_image_scan(image: ArrayLike, in_channels: int, spacing: Sequence[float] | None) -> Scan:
    """Return a ``(height, width)`` image, with or without channels, as the scan that its PNG would give."""
    if spacing is not None:
        _validate_spacing(spacing)
    is_color_model = in_channels in (1, 3)
    channel_counts = _COLOR_CHANNEL_COUNTS if is_color_model else (in_channels,)
    array = _move_channels_first(_validate_array(image), 2, channel_counts)
    if is_color_model:
        array = array[:3]  # Drops the alpha channel.
    voxels = array.transpose(0, 2, 1)[..., None]
    return _make_scan(voxels, make_validated_grid(_NAME, voxels.shape[1:], np.eye(4)), is_2d_image=True)


def _validate_array(image: ArrayLike) -> np.ndarray:
    array = np.asarray(image)
    if array.dtype.kind not in "biuf":
        raise UserError(
            f"image must be an array of real numbers, but is a {type(image).__name__} of dtype {array.dtype}."
        )
    return array


def _validate_spacing(spacing: Sequence[float] | None) -> np.ndarray:
    values = np.asarray(spacing)
    is_numeric = values.dtype.kind in "iuf" and values.shape in ((2,), (3,))
    if not (is_numeric and np.isfinite(values).all() and (values > 0).all()):
        raise UserError(f"spacing must be one positive number, in mm, per spatial axis, but is {spacing!r}.")
    return values


def _move_channels_first(array: np.ndarray, spatial_dims: int, channel_counts: Sequence[int]) -> np.ndarray:
    if array.ndim == spatial_dims and 1 in channel_counts:
        return array[None]
    if array.ndim == spatial_dims + 1:
        if array.shape[0] in channel_counts:
            return array
        if array.shape[-1] in channel_counts:
            return np.moveaxis(array, -1, 0)
    counts = " or ".join(map(str, channel_counts))
    raise UserError(
        f"image has shape {array.shape}, but {spatial_dims} spatial axes and {counts} channel(s) are "
        "expected.\nPut the channel axis first or last, and give one spacing per spatial axis."
    )


def _make_scan(voxels: np.ndarray, grid: Grid, is_2d_image: bool) -> Scan:
    copy = np.array(voxels, dtype=np.float32, order="C")  # Non-finite values are replaced in place.
    return Scan(
        convert_scan_values(_NAME, copy), grid, is_2d_image, None, ScanSource("array", (_NAME,), is_2d_image)
    )
