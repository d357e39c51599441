"""Validation of voxel values: a scan is finite, and a label holds integers in contiguous regions."""

from pathlib import Path

import numpy as np

from monai_semiseg.console import log
from monai_semiseg.errors import UserError
from monai_semiseg.io.types import select_integer_dtype

_INTEGER_TOLERANCE = 0.02
_MAX_UNCHECKED_VALUES = 32
_MAX_LABEL_VALUES = 2000


def convert_scan_values(path: Path, data: np.ndarray) -> np.ndarray:
    """Return ``(C, X, Y, Z)`` as float32. NaN and −∞ become the channel's minimum, and +∞ its maximum."""
    if data.dtype.kind == "c":
        log.info("%s holds complex numbers; their magnitude is used.", path)
        data = np.abs(data)
    with np.errstate(over="ignore"):
        values = np.require(data, dtype=np.float32, requirements=("C", "W"))
    for channel in values if data.dtype.kind == "f" else ():
        is_finite = np.isfinite(channel)
        if not is_finite.any():
            raise UserError(f"{path} holds only NaN or infinite voxels.\nExport it again.")
        if not is_finite.all():
            low, high = channel[is_finite].min(), channel[is_finite].max()
            np.nan_to_num(channel, copy=False, nan=low, neginf=low, posinf=high)
            log.warning("%s has %d NaN or infinite voxels; they were replaced.", path, (~is_finite).sum())
    return values


def convert_label_values(path: Path, data: np.ndarray) -> np.ndarray:
    """Return ``(X, Y, Z)`` in the smallest integer dtype. Raise if the values are not those of a label."""
    if data.dtype.kind not in "biu":
        data = _round_values(path, data)
    low, high = int(data.min()), int(data.max())
    data = np.require(data, dtype=select_integer_dtype(low, high), requirements=("C", "W"))
    if high - low >= _MAX_UNCHECKED_VALUES:
        _validate_regions(path, data)
    return data


def _round_values(path: Path, data: np.ndarray) -> np.ndarray:
    is_finite = np.isfinite(data)
    if not is_finite.all():
        log.warning("%s has %d NaN or infinite voxels; they count as background.", path, (~is_finite).sum())
        data = np.where(is_finite, data, 0)
    rounded = np.rint(data.real)
    if np.abs(data - rounded).max() <= _INTEGER_TOLERANCE and np.abs(rounded).max() < 2**31:
        return rounded
    if data.real.min() >= -_INTEGER_TOLERANCE and data.real.max() <= 1 + _INTEGER_TOLERANCE:
        raise UserError(
            f"{path} holds fractions between 0 and 1, so it is a probability map or an image, not a label.\n"
            "Threshold it, or give the label file instead."
        )
    raise UserError(
        f"{path} holds non-integer values, so it is an image or an interpolated mask, not a label.\n"
        "Check that images and labels are not swapped, and resample labels by nearest neighbor."
    )


def _validate_regions(path: Path, data: np.ndarray) -> None:
    """Reject an image. An atlas also has many values, but their mean run length is at least 2 voxels."""
    flat = data.ravel() if data.shape[2] >= data.shape[0] else data.ravel(order="F")
    run_starts = np.flatnonzero(np.r_[True, flat[1:] != flat[:-1]])
    run_lengths = np.diff(run_starts, append=flat.size)
    values, value_indices = np.unique(flat[run_starts], return_inverse=True)
    mean_run_lengths = np.bincount(value_indices, weights=run_lengths) / np.bincount(value_indices)
    has_regions = np.median(mean_run_lengths) >= 2
    if len(values) > _MAX_LABEL_VALUES or (len(values) > _MAX_UNCHECKED_VALUES and not has_regions):
        raise UserError(
            f"{path} holds {len(values):,} different values, so it is an image, a probability map or a "
            "smoothed mask, not a label.\nCheck that images and labels are not swapped, or threshold it."
        )
