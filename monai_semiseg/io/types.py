"""The data types that readers return and writers accept."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict

from monai_semiseg.io.grid import Grid

Color = tuple[int, int, int]


@dataclass(frozen=True)
class ScanSource:
    """A scan that has been discovered but not read. ``paths`` are its channels, or its DICOM files.

    ``frames`` lists a DICOM volume's slices in order, each as (index in ``paths``, frame index in that file).
    ``patient_id`` and ``identifiers`` come from DICOM headers and must not reach any output.
    """

    name: str
    paths: tuple[Path, ...]
    is_2d_image: bool = False
    series_uid: str | None = field(default=None, repr=False)
    patient_id: str | None = field(default=None, repr=False)
    identifiers: tuple[str, ...] = field(default=(), repr=False)
    frames: tuple[tuple[int, int], ...] = field(default=(), repr=False)

    @property
    def is_dicom(self) -> bool:
        return bool(self.frames)

    @property
    def location(self) -> Path:
        """The path to show in messages: the file, or the directory of a DICOM series."""
        return self.paths[0].parent if self.is_dicom and len(self.paths) > 1 else self.paths[0]


@dataclass(frozen=True)
class MaskSource:
    """A label that has been discovered but not read. A SEG or an RTSTRUCT references its image series."""

    name: str
    paths: tuple[Path, ...]
    referenced_series_uid: str | None = field(default=None, repr=False)


@dataclass(frozen=True)
class SearchResult[S]:
    """The discovered ``sources``, sorted by name, and an error message for each unusable input."""

    sources: list[S]
    problems: list[str]


@dataclass(frozen=True, eq=False)
class Raster:
    """The voxels of one file, ``(C, X, Y, Z)``, in their stored dtype.

    Args:
        header: Whatever the writer of the same format needs.
        has_position: Whether the file states an origin and an orientation.
        is_spacing_reported: Whether a missing spacing needs no warning: the format never has one, or this
            package wrote the file and warned when it read the original.
    """

    data: np.ndarray
    grid: Grid
    header: Any = None
    modality: str | None = None
    has_position: bool = True
    is_spacing_reported: bool = False


@dataclass(frozen=True, eq=False)
class Scan:
    """Finite float32 ``data`` of shape ``(C, X, Y, Z)``. ``modality`` is None unless the file states it."""

    data: np.ndarray = field(repr=False)
    grid: Grid
    is_2d_image: bool
    modality: str | None
    source: ScanSource
    header: Any = field(default=None, repr=False)
    has_position: bool = True

    @property
    def has_spacing(self) -> bool:
        """Whether distances on ``grid`` are in mm. See :attr:`Grid.has_spacing`."""
        return self.grid.has_spacing and not self.is_2d_image

    @property
    def has_voxel_volume(self) -> bool:
        """Whether volumes on ``grid`` are in mm³. See :attr:`Grid.has_voxel_volume`."""
        return self.grid.has_voxel_volume and not self.is_2d_image

    @property
    def location(self) -> Path:
        """The path to show in messages."""
        return self.source.location


@dataclass(frozen=True, eq=False)
class Mask:
    """Integer ``data`` of shape ``(X, Y, Z)`` in the user's label values, with their names and colors."""

    data: np.ndarray = field(repr=False)
    grid: Grid
    is_2d_image: bool = False
    names: dict[int, str] = field(default_factory=dict)
    colors: dict[int, Color] = field(default_factory=dict)
    path: Path | None = None
    has_position: bool = True

    @property
    def location(self) -> Path | str:
        """The path to show in messages."""
        return self.path or "the label"


class LabelClass(BaseModel):
    """One row of a class table. The row index is the class index; row 0 is the background.

    ``color`` comes from :attr:`Mask.colors`. It also selects the PNG mode of a 2D image's mask: grayscale
    without colors, RGB when each value encodes its color, and palette otherwise.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str
    value: int
    color: Color | None = None


def select_integer_dtype(low: int, high: int) -> type[np.integer]:
    """Return the smallest dtype that holds ``low`` to ``high`` among those that every viewer reads."""
    for dtype in (np.uint8, np.int16, np.int32):
        if np.iinfo(dtype).min <= low and high <= np.iinfo(dtype).max:
            return dtype
    return np.int64
