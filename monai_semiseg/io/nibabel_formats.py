"""Analyze and NIfTI ``.hdr``/``.img`` pairs, MGH and MINC files, through nibabel."""

from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

from monai_semiseg.errors import UserError
from monai_semiseg.io import nifti_geometry
from monai_semiseg.io.formats import translate_read_errors
from monai_semiseg.io.grid import AXIS_NAMES, Grid, make_validated_grid
from monai_semiseg.io.size_limits import validate_stored_size
from monai_semiseg.io.types import Raster


def read_grid(path: Path) -> Grid:
    """Read the grid from the header alone."""
    with translate_read_errors(path):
        return _parse_grid(path, *_open_image(path))


def read_raster(path: Path, *, is_label: bool = False) -> Raster:
    """Read the voxels. Axes after the third become channels."""
    with translate_read_errors(path):
        image, header = _open_image(path)
        grid = _parse_grid(path, image, header)
        data_path = Path(image.file_map["image"].filename)
        if not data_path.is_file():
            raise UserError(f"{path} is a header whose data file {data_path} is missing.\nCopy both files.")
        validate_stored_size(
            path,
            image.shape,
            image.get_data_dtype().itemsize,
            stored_bytes=data_path.stat().st_size,
            is_compressed=data_path.suffix.lower() in (".mgz", ".mnc"),
            is_label=is_label,
        )
        data = np.moveaxis(np.asarray(image.dataobj).reshape((*grid.shape, -1), order="F"), -1, 0)
    if isinstance(header, nib.Nifti1Header):
        has_position = bool(header["sform_code"] or header["qform_code"])
    else:
        has_position = not isinstance(header, nib.AnalyzeHeader)
    return Raster(data, grid, header, has_position=has_position)


def _open_image(path: Path) -> tuple[Any, Any]:
    """Return the image and its header as stored; ``nib.load`` replaces a ``pixdim`` of 0 with 1."""
    image: Any = nib.load(path, mmap=False)
    if not isinstance(image.header, nib.AnalyzeHeader):
        return image, image.header
    with path.open("rb") as file:
        return image, type(image.header)(file.read(image.header.sizeof_hdr), check=False)


def _parse_grid(path: Path, image: Any, header: Any) -> Grid:
    if isinstance(header, nib.Nifti1Header):
        return nifti_geometry.parse_grid(path, header)
    if isinstance(image, nib.Minc1Image) and image.ndim != 3:
        raise UserError(
            f"{path} is a MINC file with {image.ndim} axes; only 3 are read.\nConvert it to NIfTI."
        )
    spacing = [*header.get_zooms(), 0, 0][:3]
    uncalibrated_axes = "".join(axis for axis, step in zip(AXIS_NAMES, spacing, strict=True) if step == 0)
    return make_validated_grid(path, image.shape, image.affine, uncalibrated_axes)
