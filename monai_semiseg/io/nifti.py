"""NIfTI-1 and NIfTI-2 files, through nibabel, which unlike ITK accepts a sheared affine."""

import gzip
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

from monai_semiseg.files import write_atomically
from monai_semiseg.io.formats import translate_read_errors
from monai_semiseg.io.grid import Grid
from monai_semiseg.io.nifti_geometry import (
    format_uncalibrated_note,
    parse_grid,
    parse_uncalibrated_note,
    store_grid,
)
from monai_semiseg.io.size_limits import validate_stored_size
from monai_semiseg.io.types import Raster, select_integer_dtype

_GZIP_MAGIC = b"\x1f\x8b"
_GEOMETRY_FIELDS = (
    *("pixdim", "xyzt_units", "qform_code", "sform_code", "srow_x", "srow_y", "srow_z"),
    *("quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z"),
)


def read_grid(path: Path) -> Grid:
    """Read the grid from the header alone."""
    with _open_nifti(path) as (header, _):
        return parse_grid(path, header)


def read_raster(path: Path, *, is_label: bool = False) -> Raster:
    """Read the voxels, scaled by ``scl_slope``. Axes after the third, and RGB fields, become channels."""
    with _open_nifti(path) as (header, stream):
        grid = parse_grid(path, header)
        validate_stored_size(
            path,
            header.get_data_shape(),
            header.get_data_dtype().itemsize,
            stored_bytes=path.stat().st_size,
            is_compressed=isinstance(stream, gzip.GzipFile),
            is_label=is_label,
        )
        data = np.asarray(nib.arrayproxy.ArrayProxy(stream, header, mmap=False))
        stream.read(1)  # gzip verifies its checksum only at the end of the stream
    if data.dtype.names:
        data = np.stack([data[name] for name in data.dtype.names[:3]], axis=-1)
    data = np.moveaxis(data.reshape((*grid.shape, -1), order="F"), -1, 0)
    return Raster(
        data,
        grid,
        header,
        has_position=bool(header["sform_code"] or header["qform_code"]),
        is_spacing_reported=bool(parse_uncalibrated_note(header)),
    )


def write_raster(
    array: np.ndarray, grid: Grid, path: Path, source_header: Any = None, description: str | None = None
) -> None:
    """Write ``(X, Y, Z)`` or ``(C, X, Y, Z)``. If ``source_header`` is a NIfTI header, copy its geometry."""
    if array.ndim == 4:
        array = array[0] if len(array) == 1 else np.moveaxis(array, 0, -1)
    if isinstance(source_header, nib.Nifti1Header):
        if array.ndim == 3 and len(source_header.get_data_shape()) == 2:
            array = array[..., 0]
        image_class = nib.Nifti2Image if isinstance(source_header, nib.Nifti2Header) else nib.Nifti1Image
        image = image_class(array, None, dtype=array.dtype)
        for name in _GEOMETRY_FIELDS:
            image.header[name] = source_header[name]
    else:
        image = nib.Nifti1Image(array, None, dtype=array.dtype)
        store_grid(image.header, grid)
    image.header["descrip"] = "; ".join(filter(None, (format_uncalibrated_note(grid), description))).encode()
    with write_atomically(path) as partial:
        image.to_filename(partial)


def write_nifti(array: np.ndarray, grid: Grid, path: Path) -> None:
    """Write ``(X, Y, Z)`` or ``(C, X, Y, Z)`` atomically, with all of ``grid`` and no source header text.

    Channels become the fourth axis; a single channel gives a 3D file.
    """
    if array.shape[-3:] != grid.shape:
        raise ValueError(f"The array shape {array.shape} does not match the grid shape {grid.shape}.")
    if array.dtype in (np.bool_, np.int64):
        array = array.astype(select_integer_dtype(int(array.min()), int(array.max())))
    write_raster(array, grid, path)


@contextmanager
def _open_nifti(path: Path) -> Iterator[tuple[Any, Any]]:
    """Yield the header and the stream. Compression and version are detected by content, not by suffix."""
    with translate_read_errors(path), path.open("rb") as file:
        stream: Any = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == _GZIP_MAGIC else file
        header_bytes = stream.read(nib.Nifti2Header.sizeof_hdr)
        for header_class in (nib.Nifti2Header, nib.Nifti1Header):
            if header_class.may_contain_header(header_bytes):
                header = header_class(header_bytes[: header_class.sizeof_hdr], check=False)
                header["vox_offset"] = max(int(header["vox_offset"]), header_class.single_vox_offset)
                yield header, stream
                return
        raise ValueError("it has no NIfTI header")
