"""Reading a scan of any format."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from monai_semiseg.console import log
from monai_semiseg.errors import UserError
from monai_semiseg.io.discovery import find_single_scan
from monai_semiseg.io.grid import Grid
from monai_semiseg.io.rasters import get_reader
from monai_semiseg.io.types import Raster, Scan, ScanSource
from monai_semiseg.io.voxel_validation import convert_scan_values

_LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], dtype=np.float32)


def read_scan(source: ScanSource | Path | str) -> Scan:
    """Read a discovered scan, a file, or a directory that holds exactly one scan."""
    source = source if isinstance(source, ScanSource) else find_single_scan(Path(source))
    if source.is_dicom:
        from monai_semiseg.io.dicom.volume import read_volume

        raster = read_volume(source)
    else:
        raster = _read_channels(source)
    if not (raster.grid.has_spacing or raster.is_spacing_reported):
        log.warning(
            "%s does not state its voxel spacing along %s. 1 mm is assumed, and no volume in mL or distance "
            "in mm is reported for it.",
            *(source.location, ", ".join(raster.grid.uncalibrated_axes)),
        )
    data = convert_scan_values(source.location, raster.data)
    return Scan(
        data, raster.grid, source.is_2d_image, raster.modality, source, raster.header, raster.has_position
    )


def read_grid(source: ScanSource | Path | str) -> Grid:
    """Return the grid that :func:`read_scan` gives, from headers alone."""
    source = source if isinstance(source, ScanSource) else find_single_scan(Path(source))
    if source.is_dicom:
        from monai_semiseg.io.dicom.volume import read_stack

        return read_stack(source).grid
    return get_reader(source.paths[0]).read_grid(source.paths[0])


def convert_channels(scan: Scan, count: int) -> Scan:
    """Return ``scan`` with ``count`` channels. Only a 2D image is converted, between grayscale and RGB."""
    actual_count = len(scan.data)
    if actual_count == count:
        return scan
    if scan.is_2d_image and len(scan.source.paths) == 1 and {actual_count, count} == {1, 3}:
        if count == 3:
            return replace(scan, data=np.repeat(scan.data, 3, axis=0))
        return replace(scan, data=np.tensordot(_LUMA_WEIGHTS, scan.data, 1)[None])
    hint = (
        "Give one volume or 2D image per case."
        if count == 1
        else f"Give them in training order, as files ending _0000 to _{count - 1:04d} or as a fourth axis."
    )
    raise UserError(
        f"{scan.source.location} has {actual_count} channel{'s' * (actual_count != 1)}, "
        f"but {count} {'is' if count == 1 else 'are'} expected.\n{hint}"
    )


def _read_channels(source: ScanSource) -> Raster:
    """Read each file of ``source`` and concatenate their channels."""
    first, *others = (get_reader(path).read_raster(path) for path in source.paths)
    for path, raster in zip(source.paths[1:], others, strict=True):
        if not raster.grid.matches(first.grid):
            raise UserError(
                f"{path} and {source.paths[0]} are channels of one scan, but lie on different grids.\n"
                "Register and resample them to one grid."
            )
    if not others:
        return first
    return replace(first, data=np.concatenate([raster.data for raster in (first, *others)]))
