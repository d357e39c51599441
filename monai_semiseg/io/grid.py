"""The geometry of a voxel array: its shape and its affine to world coordinates."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from monai_semiseg.errors import UserError

MAX_VOXELS = 2_000_000_000
"""Maximum voxel count over all channels. A whole-body CT of 512×512×2,000 has a quarter of this."""

POSITION_TOLERANCE = 0.05
"""Positions that differ by less than this fraction of a voxel are equal."""

LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
"""Converts between the LPS coordinates of DICOM and ITK and RAS coordinates, in either direction."""

AXIS_NAMES = "xyz"


@dataclass(frozen=True, eq=False)
class Grid:
    """A 3D ``shape`` and the 4×4 ``affine`` from a voxel index to the voxel's center in RAS mm.

    Args:
        uncalibrated_axes: The axes whose spacing the file does not state, such as ``"z"`` or ``"xyz"``.
            ``affine`` holds a placeholder for them, normally 1.
        itk_affine: The affine that ITK, and so 3D Slicer, reads from the same NIfTI header, if it differs.
    """

    shape: tuple[int, int, int]
    affine: np.ndarray
    uncalibrated_axes: str
    itk_affine: np.ndarray | None

    def __init__(
        self,
        shape: Sequence[int],
        affine: np.ndarray,
        uncalibrated_axes: str = "",
        itk_affine: np.ndarray | None = None,
    ) -> None:
        x, y, z = (int(size) for size in shape)
        object.__setattr__(self, "shape", (x, y, z))
        object.__setattr__(self, "affine", np.array(affine, dtype=np.float64))
        object.__setattr__(self, "uncalibrated_axes", uncalibrated_axes)
        object.__setattr__(self, "itk_affine", itk_affine)

    @property
    def spacing(self) -> tuple[float, float, float]:
        """The distance between adjacent voxels along each axis; in mm if :attr:`has_spacing`."""
        x, y, z = np.linalg.norm(self.affine[:3, :3], axis=0).tolist()
        return x, y, z

    @property
    def has_spacing(self) -> bool:
        """Whether distances are physical: the file states the spacing of every axis longer than 1 voxel."""
        return all(self.shape[AXIS_NAMES.index(axis)] == 1 for axis in self.uncalibrated_axes)

    @property
    def voxel_volume(self) -> float:
        """In mm³ if :attr:`has_voxel_volume`. On a sheared grid it is less than the spacings' product."""
        return abs(float(np.linalg.det(self.affine[:3, :3])))

    @property
    def has_voxel_volume(self) -> bool:
        """Whether volumes are physical: the file states all three spacings, even for a single slice."""
        return not self.uncalibrated_axes

    @property
    def center(self) -> np.ndarray:
        """The center of the grid in RAS mm."""
        return apply_affine(self.affine, (np.array(self.shape) - 1) / 2)

    def get_corner_indices(self) -> np.ndarray:
        """Return the indices of the eight corner voxels, ``(8, 3)``."""
        return np.array(list(itertools.product(*((0, size - 1) for size in self.shape))), dtype=np.float64)

    def compute_index_map(self, other: Grid) -> np.ndarray:
        """Return the 4×4 affine from this grid's indices to those of ``other``."""
        return np.linalg.solve(other.affine, self.affine)

    def matches(self, other: Grid) -> bool:
        """Return whether both grids have the same voxels in the same order, within the tolerance."""
        corners = self.get_corner_indices()
        max_offset = np.abs(apply_affine(self.compute_index_map(other), corners) - corners).max()
        return self.shape == other.shape and bool(max_offset < POSITION_TOLERANCE)

    def describe(self) -> str:
        """Format the shape for a message."""
        return format_shape(self.shape if self.shape[2] > 1 else self.shape[:2])


def format_shape(shape: Sequence[int]) -> str:
    """Format a shape as ``512×512×90``."""
    return "×".join(map(str, shape))


def apply_affine(affine: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Apply a 4×4 affine to ``(..., 3)`` points."""
    return points @ affine[:3, :3].T + affine[:3, 3]


def is_invertible(affine: np.ndarray) -> bool:
    """Return whether ``affine`` is finite and its 3×3 part has full rank."""
    return bool(np.isfinite(affine).all() and np.linalg.matrix_rank(affine[:3, :3]) == 3)


def validate_size(path: Path, shape: Sequence[int]) -> None:
    """Reject a header whose ``shape`` is empty or exceeds :data:`MAX_VOXELS`, before any allocation."""
    shape = [int(size) for size in shape]
    if math.prod(shape) > MAX_VOXELS:
        raise UserError(
            f"{path} claims {format_shape(shape)} voxels, over the limit of {MAX_VOXELS:,}.\n"
            "If that size is correct, crop or downsample the file; if not, export it again."
        )
    if min(shape, default=0) < 1:
        raise UserError(f"{path} holds no voxels.\nExport it again.")


def make_validated_grid(
    path: Path, shape: Sequence[int], affine: np.ndarray, uncalibrated_axes: str = ""
) -> Grid:
    """Return the grid that a header describes. ``shape`` lists the spatial axes, then any channel axes."""
    validate_size(path, shape)
    if not is_invertible(affine):
        raise UserError(f"{path} has no usable voxel spacing or orientation.\nExport it again.")
    return Grid([*shape, 1, 1][:3], affine, uncalibrated_axes)


def select_unit_axes(grid: Grid, axes: str) -> str:
    """Return those of ``axes`` whose spacing is the placeholder 1; any other spacing is a true one."""
    return "".join(
        axis
        for axis, spacing in zip(AXIS_NAMES, grid.spacing, strict=True)
        if axis in axes and math.isclose(spacing, 1, abs_tol=1e-4)
    )
