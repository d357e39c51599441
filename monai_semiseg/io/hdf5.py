"""HDF5 files with an ``image`` array and an optional ``label`` array, as SSL4MIS stores its cases."""

from pathlib import Path

import h5py
import numpy as np

from monai_semiseg.errors import UserError
from monai_semiseg.io.formats import translate_read_errors
from monai_semiseg.io.grid import AXIS_NAMES, Grid, format_shape, make_validated_grid
from monai_semiseg.io.size_limits import validate_stored_size
from monai_semiseg.io.types import Raster


def has_array(path: Path, *, is_label: bool) -> bool:
    """Return whether the file holds the ``label`` array, or else the ``image`` array."""
    with translate_read_errors(path), h5py.File(path, "r") as file:
        return _get_array_name(is_label) in file


def read_grid(path: Path) -> Grid:
    """Return the grid of the ``image`` array. It has no spacing and no position."""
    with translate_read_errors(path), h5py.File(path, "r") as file:
        return _make_grid(path, _get_array(path, file, is_label=False))


def read_raster(path: Path, *, is_label: bool = False) -> Raster:
    """Read the ``label`` or the ``image`` array, with its axes in the stored order."""
    with translate_read_errors(path), h5py.File(path, "r") as file:
        array = _get_array(path, file, is_label=is_label)
        grid = _make_grid(path, array)
        validate_stored_size(
            path,
            array.shape,
            array.dtype.itemsize,
            stored_bytes=path.stat().st_size,
            is_compressed=True,
            is_label=is_label,
        )
        return Raster(array[()].reshape(1, *grid.shape), grid, has_position=False)


def _get_array_name(is_label: bool) -> str:
    return "label" if is_label else "image"


def _get_array(path: Path, file: h5py.File, *, is_label: bool) -> h5py.Dataset:
    """Return the array, if it is stored in this file: a link could name any file on the machine."""
    name = _get_array_name(is_label)
    array = file[name] if isinstance(file.get(name, getlink=True), h5py.HardLink) else None
    if not isinstance(array, h5py.Dataset) or array.is_virtual or array.external:
        raise UserError(f'{path} stores no array named "{name}".\nSave the {name} under that name.')
    return array


def _make_grid(path: Path, array: h5py.Dataset) -> Grid:
    if array.ndim not in (2, 3):
        raise UserError(
            f"{path} holds an array of shape {format_shape(array.shape)}, and does not say which axes are "
            "spatial.\nSave it as NIfTI, or pass the arrays to monai_semiseg.dataset.create_dataset."
        )
    return make_validated_grid(path, array.shape, np.eye(4), AXIS_NAMES)
