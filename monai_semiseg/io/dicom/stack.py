"""Parallel slices at their true positions, and the regular grid that contains them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from monai_semiseg.io.dicom.frames import Frame
from monai_semiseg.io.grid import Grid, apply_affine, make_validated_grid

LATTICE_TOLERANCE = 0.1
"""The fraction of a voxel by which a position may miss the grid; headers round to 0.01 or even 0.1 mm."""

_MAX_SAME_PLANE_MM = 0.01
_MIN_FRACTION_OF_MEDIAN_GAP = 0.25


@dataclass(frozen=True, eq=False)
class Stack:
    """Sorted ``frames``, and the ``(N, 3)`` ``origin_indices`` of their first pixels on ``grid``."""

    frames: tuple[Frame, ...]
    grid: Grid
    origin_indices: np.ndarray

    @property
    def shape(self) -> tuple[int, int, int]:
        """``(X, Y, slices)``: the shape of the slices themselves."""
        return (*self.grid.shape[:2], len(self.frames))

    @property
    def is_regular(self) -> bool:
        """Whether the slices are the grid's planes."""
        plane_origins = np.outer(np.arange(len(self.frames)), (0, 0, 1))
        return self.shape == self.grid.shape and np.array_equal(self.origin_indices, plane_origins)

    def resample_to_grid(self, slices: np.ndarray) -> np.ndarray:
        """Resample ``(X, Y, slices)`` to the grid: linearly for floats, by nearest neighbor otherwise."""
        if self.is_regular:
            return slices
        planes = [_shift_plane(slices[..., k], origin[:2]) for k, origin in enumerate(self.origin_indices)]
        result = np.empty(self.grid.shape, dtype=slices.dtype, order="F")
        positions = np.interp(
            np.arange(self.grid.shape[2]), self.origin_indices[:, 2], np.arange(len(planes))
        )
        for z, position in enumerate(positions.tolist()):
            lower_index, weight = int(position), position % 1
            if slices.dtype.kind == "f" and weight:
                result[..., z] = (1 - weight) * planes[lower_index] + weight * planes[lower_index + 1]
            else:
                result[..., z] = planes[lower_index + (weight > 0.5)]
        return result

    def resample_to_slices(self, label_map: np.ndarray) -> np.ndarray:
        """Resample a label map on the grid to ``(X, Y, slices)``."""
        if self.is_regular:
            return label_map
        planes = [
            _shift_plane(label_map[..., round(z)], np.array([-x, -y])) for x, y, z in self.origin_indices
        ]
        return np.stack(planes, axis=-1)

    def compute_slice_indices(self, points: np.ndarray) -> np.ndarray:
        """Convert RAS ``points`` ``(N, 3)`` to (column, row, slice); all three are fractional."""
        x, y, z = apply_affine(np.linalg.inv(self.grid.affine), points).T
        origin_x, origin_y, origin_z = self.origin_indices.T
        extrapolation = z - np.clip(z, origin_z[0], origin_z[-1])
        slice_index = np.interp(z, origin_z, np.arange(len(origin_z))) + extrapolation
        return np.column_stack(
            [x - np.interp(z, origin_z, origin_x), y - np.interp(z, origin_z, origin_y), slice_index]
        )


def compute_plane_indices(frames: Sequence[Frame]) -> np.ndarray:
    """Return the rank of each frame's plane along the normal; coplanar frames have the same rank."""
    first = frames[0]
    voxel_size = min(first.pixel_spacing.min(), first.slice_spacing or math.inf)
    tolerance = min(_MAX_SAME_PLANE_MM, LATTICE_TOLERANCE * voxel_size)
    return rank_positions(np.array([frame.origin for frame in frames]) @ first.normal, tolerance)


def rank_positions(positions: np.ndarray, tolerance: float) -> np.ndarray:
    """Return the dense rank of each position, treating those within ``tolerance`` as equal."""
    order = np.argsort(positions)
    ranks = np.empty(len(positions), dtype=int)
    ranks[order] = np.r_[0, np.cumsum(np.diff(positions[order]) > tolerance)]
    return ranks


def build_stack(path: Path, frames: Sequence[Frame], nominal_spacing: float | None = None) -> Stack:
    """Stack sorted frames, one per plane. The grid follows their origins, so a gantry tilt shears it.

    If the gaps are multiples of ``nominal_spacing`` or of the smallest gap, every frame is a plane of the
    grid. Otherwise the grid is about as fine as the smallest gap.
    """
    first = frames[0]
    has_slice_spacing = first.slice_spacing is not None
    if first.path != frames[-1].path and not first.has_position:
        has_slice_spacing |= _has_slice_locations(frames)
        frames = _assign_origins(frames)
    elif first.has_position and len(frames) > 1:
        has_slice_spacing = True
    origins = np.array([frame.origin for frame in frames])
    affine = np.eye(4)
    affine[:3] = np.column_stack([first.axes, first.normal * (first.slice_spacing or 1.0), first.origin])
    step_count = 0
    if len(frames) > 1:
        step_count = _count_grid_steps((origins - first.origin) @ first.normal, nominal_spacing)
        affine[:3, 2] = (origins[-1] - first.origin) / step_count
    uncalibrated_axes = ("" if first.has_pixel_spacing else "xy") + ("" if has_slice_spacing else "z")
    grid = make_validated_grid(path, (*first.size, step_count + 1), affine, uncalibrated_axes)
    indices = apply_affine(np.linalg.inv(affine), origins)
    indices = np.where(np.abs(indices - np.rint(indices)) < LATTICE_TOLERANCE, np.rint(indices), indices)
    return Stack(tuple(frames), grid, indices)


def find_nearest_planes(positions: np.ndarray, plane_count: int, spacing: float) -> np.ndarray:
    """Return, for each grid plane, the index of the entry of sorted ``positions`` that covers it, or -1.

    Annotated slices are nominally ``spacing`` planes apart; a gap of about twice that is an empty slice.
    """
    gaps = np.diff(positions)
    half_widths = (
        np.r_[spacing, np.where(gaps < 1.9 * spacing, np.maximum(gaps, spacing), spacing), spacing] / 2
    )
    planes = np.arange(plane_count)
    nearest = np.abs(planes[:, None] - positions).argmin(axis=1)
    offsets = planes - positions[nearest]
    is_covered = (offsets >= -half_widths[nearest] - 1e-6) & (offsets <= half_widths[nearest + 1] + 1e-6)
    return np.where(is_covered, nearest, -1)


def _has_slice_locations(frames: Sequence[Frame]) -> bool:
    """Return whether every frame has a ``SliceLocation``, and these are strictly monotonic."""
    gaps = np.diff(np.array([frame.slice_location for frame in frames], dtype=float))
    return bool((gaps > 0).all() or (gaps < 0).all())


def _assign_origins(frames: Sequence[Frame]) -> list[Frame]:
    """Position single-frame files that have no position: by ``SliceLocation``, else by ``InstanceNumber``."""
    first = frames[0]
    if _has_slice_locations(frames):
        locations = np.array([frame.slice_location for frame in frames], dtype=float)
        offsets = np.abs(locations - locations[0])
    else:
        numbers = np.array([frame.instance_number for frame in frames])
        offsets = (numbers - numbers[0]) / np.diff(numbers).min() * (first.slice_spacing or 1.0)
    return [
        replace(frame, origin=first.origin + offset * first.normal)
        for frame, offset in zip(frames, offsets, strict=True)
    ]


def _count_grid_steps(positions: np.ndarray, nominal_spacing: float | None) -> int:
    gaps = np.diff(positions)
    finest_spacing = max(gaps.min(), _MIN_FRACTION_OF_MEDIAN_GAP * float(np.median(gaps)))
    for spacing in (nominal_spacing, finest_spacing) if nominal_spacing else (finest_spacing,):
        multiples = np.rint(gaps / spacing)
        planes = np.r_[0, np.cumsum(multiples)]
        max_offset = np.abs(positions / positions[-1] * planes[-1] - planes).max()
        if multiples.min() > 0 and max_offset < LATTICE_TOLERANCE:
            return int(planes[-1])
    return math.ceil(positions[-1] / finest_spacing)


def _shift_plane(plane: np.ndarray, offset: np.ndarray) -> np.ndarray:
    if not offset.any():
        return plane
    from scipy.ndimage import shift

    if plane.dtype.kind == "f":
        return shift(plane, offset, order=1, mode="nearest")
    return shift(plane, np.rint(offset), order=0)
