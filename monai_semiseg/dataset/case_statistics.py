"""The statistics of one case, for ``semiseg-prep check``."""

from dataclasses import dataclass, replace

import numpy as np

from monai_semiseg.dataset.dataset import Dataset
from monai_semiseg.dataset.manifest import IGNORE, Case
from monai_semiseg.dataset.modality import has_hounsfield_units
from monai_semiseg.errors import UserError
from monai_semiseg.io import Grid, Scan, read_grid

_SAMPLE_SIZE = 200_000
_FLAT_ASPECT_RATIO = 0.15
_MIN_AREA_FRACTION = 0.5


@dataclass(frozen=True)
class LabelShape:
    """The shape of a label's foreground.

    Attributes:
        slice_count: the number of slices that it covers, along the axis on which it is thinnest.
        aspect_ratio: its smallest extent over its largest, in mm; 0 if the field of view limits it.
        skipped_slice_count: the number of empty slices between annotated ones that show the same structure.
    """

    slice_count: int = 0
    aspect_ratio: float = 0.0
    is_flat: bool = False
    skipped_slice_count: int = 0
    covers_border: bool = False


@dataclass(frozen=True)
class CaseStatistics:
    """A case's grid, its 0.5th and 99.5th intensity percentiles, and the size of each foreground class."""

    case: Case
    grid: Grid
    low_intensity: float
    high_intensity: float
    is_constant: bool
    has_hounsfield_units: bool
    voxel_counts: tuple[int, ...] = ()
    label_shape: LabelShape | None = None

    @property
    def volumes_ml(self) -> list[float]:
        """The volume of each foreground class; valid only if ``grid.has_voxel_volume``."""
        return [count * self.grid.voxel_volume / 1000 for count in self.voxel_counts]


def compute_case_statistics(dataset: Dataset, case: Case) -> tuple[CaseStatistics, Scan, np.ndarray | None]:
    """Return a case's statistics, with the scan and the label that were read for them."""
    scan = dataset.read_image(case)
    values = scan.data[0].ravel()
    sample = values if values.size <= _SAMPLE_SIZE else np.random.default_rng(0).choice(values, _SAMPLE_SIZE)
    low, high = np.percentile(sample, (0.5, 99.5)).tolist()
    is_constant = bool(scan.data.min() == scan.data.max())
    statistics = CaseStatistics(case, scan.grid, low, high, is_constant, has_hounsfield_units(sample))
    if case.label is None:
        return statistics, scan, None
    if not read_grid(dataset.root / case.label).matches(scan.grid):
        raise UserError(
            f"{dataset.root / case.label} does not lie on the grid of {dataset.root / case.image}. "
            "Move an edited label to the source directory and run semiseg-prep again."
        )
    label = dataset.read_label(case)
    counts = np.bincount(label[label != 0], minlength=IGNORE + 1)
    voxel_counts = tuple(counts[1 : len(dataset.classes)].tolist())
    shape = _compute_label_shape(label, scan.grid, bool(counts[IGNORE])) if any(voxel_counts) else None
    return replace(statistics, voxel_counts=voxel_counts, label_shape=shape), scan, label


def _compute_label_shape(label: np.ndarray, grid: Grid, has_ignored_voxels: bool) -> LabelShape:
    foreground = (label != 0) & (label != IGNORE)
    axes = [axis for axis in range(3) if grid.shape[axis] > 1]
    border_fractions = [np.take(foreground, end, axis).mean() for axis in axes for end in (0, -1)]
    covers_border = bool(np.mean(border_fractions or [0]) > 0.9)
    if len(axes) < 3 or has_ignored_voxels:
        return LabelShape(covers_border=covers_border)
    slice_indices = [np.flatnonzero(foreground.any(axis=tuple({0, 1, 2} - {axis}))) for axis in axes]
    extents = np.array([len(indices) for indices in slice_indices]) * grid.spacing
    thinnest_axis = int(extents.argmin())
    slice_count = len(slice_indices[thinnest_axis])
    aspect_ratio = float(extents.min() / extents.max())
    is_thin = aspect_ratio < _FLAT_ASPECT_RATIO * (2.5 if slice_count <= 3 else 1)
    fills_field_of_view = slice_count > grid.shape[thinnest_axis] / 2
    return LabelShape(
        slice_count=slice_count,
        aspect_ratio=0.0 if fills_field_of_view else aspect_ratio,
        is_flat=is_thin and not fills_field_of_view,
        skipped_slice_count=max(
            _count_skipped_slices(foreground, axis, slice_indices[axis]) for axis in axes
        ),
        covers_border=covers_border,
    )


def _count_skipped_slices(foreground: np.ndarray, axis: int, slice_indices: np.ndarray) -> int:
    """Count the gaps between large, overlapping cross-sections. Separate lesions taper or do not overlap."""
    areas = foreground.sum(axis=tuple({0, 1, 2} - {axis}))
    skipped_count = 0
    for gap_index in np.flatnonzero(np.diff(slice_indices) > 1):
        before, after = slice_indices[gap_index], slice_indices[gap_index + 1]
        overlap = (np.take(foreground, before, axis) & np.take(foreground, after, axis)).sum()
        is_large = max(areas[before], areas[after]) >= _MIN_AREA_FRACTION * areas.max()
        if is_large and overlap >= _MIN_AREA_FRACTION * min(areas[before], areas[after]):
            skipped_count += int(after - before - 1)
    return skipped_count
