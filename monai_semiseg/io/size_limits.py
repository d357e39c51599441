"""Checks of the array size that a header claims, made before the array is allocated."""

import math
from collections.abc import Sequence
from pathlib import Path

import psutil

from monai_semiseg.errors import UserError
from monai_semiseg.io.grid import format_shape

_MAX_DEFLATE_RATIO = 1032
"""The highest compression ratio that the DEFLATE format (gzip, zlib) can reach."""

_LARGE_SCAN_VOXELS = 2**28
_MAX_LARGE_SCAN_RATIO = 500
"""A large scan that compresses better than this is almost constant, so it holds no image of that size."""


def validate_stored_size(
    path: Path,
    shape: Sequence[int],
    voxel_bytes: int,
    *,
    stored_bytes: int,
    is_compressed: bool,
    is_label: bool,
) -> None:
    """Reject a ``shape`` that ``stored_bytes`` of raw or DEFLATE data cannot plausibly hold."""
    voxel_count = math.prod(shape)
    max_ratio = _MAX_DEFLATE_RATIO if is_compressed else 1
    if not is_label and voxel_count > _LARGE_SCAN_VOXELS:
        max_ratio = min(max_ratio, _MAX_LARGE_SCAN_RATIO)
    if voxel_count * voxel_bytes > stored_bytes * max_ratio:
        raise UserError(
            f"{path} claims {format_shape(shape)} voxels ({voxel_count * voxel_bytes:,} bytes), but "
            f"holds only {stored_bytes:,}{' compressed' * is_compressed} bytes.\n"
            "The file is truncated or its header is wrong. Copy or export it again."
        )
    validate_memory(path, shape, voxel_bytes)


def validate_memory(path: Path, shape: Sequence[int], voxel_bytes: int) -> None:
    """Reject a ``shape`` whose stored array and float32 copy together exceed the machine's memory."""
    required_bytes = math.prod(shape) * (voxel_bytes + 4)
    total_bytes = psutil.virtual_memory().total
    if required_bytes > total_bytes:
        raise UserError(
            f"{path} claims {format_shape(shape)} voxels, which need {required_bytes / 1e9:.1f} GB of "
            f"memory; this machine has {total_bytes / 1e9:.1f} GB.\nCrop or downsample it."
        )
