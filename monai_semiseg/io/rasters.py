"""Selecting the reader for a file. Readers are imported on first use, since SimpleITK is slow to import."""

from importlib import import_module
from pathlib import Path
from typing import Protocol, cast

from monai_semiseg.io.formats import HDF5, IMAGE_2D, METAIMAGE, NIFTI, NRRD, OTHER_NIBABEL, get_suffix
from monai_semiseg.io.grid import Grid
from monai_semiseg.io.types import Raster

_SUFFIXES_BY_MODULE = {
    "nifti": NIFTI,
    "itk": NRRD + METAIMAGE,
    "images_2d": IMAGE_2D,
    "nibabel_formats": OTHER_NIBABEL,
    "hdf5": HDF5,
}


class Reader(Protocol):
    """The functions that each format's module provides."""

    def read_raster(self, path: Path, *, is_label: bool = False) -> Raster: ...

    def read_grid(self, path: Path) -> Grid: ...


def get_reader(path: Path) -> Reader:
    """Return the module that reads ``path``, whose suffix is in ``formats.RASTER``."""
    name = next(name for name, suffixes in _SUFFIXES_BY_MODULE.items() if get_suffix(path) in suffixes)
    return cast(Reader, import_module(f"monai_semiseg.io.{name}"))
