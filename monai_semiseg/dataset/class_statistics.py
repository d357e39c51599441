"""The size and connectivity of each class in the training labels, for post-processing and quality flags."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from pydantic import AliasChoices, BaseModel, Field

from monai_semiseg.dataset.components import ALL_FOREGROUND, iter_class_boxes, label_components
from monai_semiseg.dataset.dataset import Dataset
from monai_semiseg.dataset.fingerprint import find_variable_location_classes
from monai_semiseg.dataset.manifest import IGNORE
from monai_semiseg.io import Grid, read_grid

SMALL_COMPONENT_FRACTION = 0.1
"""A component is small below this fraction of the class's smallest main component in the training labels."""
_MIN_MAIN_COMPONENT_FRACTION = 0.98
"""Minimum fraction of a class's voxels in its largest component for a label to count as single-component."""
_MIN_SATELLITE_VOXELS = 5
"""A further component with fewer voxels is annotation noise."""
_MULTIFOCAL_LABEL_FRACTION = 0.5
"""A class is multifocal if at least this fraction of its labels have a satellite, however small."""
_MAX_NOISY_LABEL_FRACTION = 0.05
"""If more labels than this have a satellite, the others are no evidence of a single component."""
_MAX_UNANNOTATED_FRACTION = 0.5
"""A label with more unannotated voxels within its annotated slices consists of scribbles."""


class ClassStatistics(BaseModel):
    """One class in the training labels. Sizes are in the unit of :func:`get_voxel_size`.

    Attributes:
        smallest: a lower bound on its size in any label.
        largest: an upper bound on its size in any label.
        at_edge: whether it may reach the edge of the scan in some label.
        min_component_size: the size below which a component is small; 0 unless every label is
            single-component. Format 1 stores it as ``stray_below``.
        single_component_count: the number of labels that are evidence of a single component; ``None`` in
            format-1 runs.
        has_variable_location: whether its centroid varies between scans, as a lesion's does.
    """

    smallest: float
    largest: float
    at_edge: bool
    min_component_size: float = Field(validation_alias=AliasChoices("min_component_size", "stray_below"))
    single_component_count: int | None = None
    has_variable_location: bool = False

    @property
    def is_single_organ(self) -> bool:
        """Whether the class is one component in a consistent location in every label."""
        return self.min_component_size > 0 and not self.has_variable_location


@dataclass(frozen=True)
class _Measurement:
    """One class in one label. ``main_component_size`` is 0 unless the label is single-component."""

    min_size: float
    max_size: float
    at_edge: bool
    main_component_size: float
    has_satellite: bool


def get_voxel_size(grid: Grid, is_2d_image: bool) -> float:
    """Return the size of a voxel in mm³ or, for a 2D image, which has no scale, as a fraction of it."""
    return 1 / math.prod(grid.shape) if is_2d_image else grid.voxel_volume


def touches_edge(mask: np.ndarray) -> bool:
    """Return whether ``mask`` reaches a face of its array. Axes of size 1 have no faces."""
    return any(mask.take([0, -1], axis).any() for axis, size in enumerate(mask.shape) if size > 1)


def compute_class_statistics(dataset: Dataset) -> dict[int, ClassStatistics]:
    """Return the statistics of each class that occurs in a training label, and of ``ALL_FOREGROUND``."""
    measurements = defaultdict(list)
    for case in dataset.training:
        voxel_size = get_voxel_size(read_grid(dataset.root / case.image), dataset.has_2d_images)
        label = dataset.read_label(case)
        for class_index, measurement in _measure_label(label, voxel_size, len(dataset.classes) > 2):
            measurements[class_index].append(measurement)
    statistics = {class_index: _summarize_measurements(rows) for class_index, rows in measurements.items()}
    if any(entry.min_component_size for entry in statistics.values()):
        names = find_variable_location_classes(dataset)
        for class_index, entry in statistics.items():
            is_named = dataset.classes[class_index].name in names
            entry.has_variable_location = bool(names) if class_index == ALL_FOREGROUND else is_named
    return statistics


def _summarize_measurements(measurements: list[_Measurement]) -> ClassStatistics:
    label_count = len(measurements)
    satellite_count = sum(row.has_satellite for row in measurements)
    is_multifocal = satellite_count >= _MULTIFOCAL_LABEL_FRACTION * label_count
    main_size = 0 if is_multifocal else min(row.main_component_size for row in measurements)
    is_evidence = main_size > 0 and satellite_count <= _MAX_NOISY_LABEL_FRACTION * label_count
    return ClassStatistics(
        smallest=min(row.min_size for row in measurements),
        largest=max(row.max_size for row in measurements),
        at_edge=any(row.at_edge for row in measurements),
        min_component_size=SMALL_COMPONENT_FRACTION * main_size,
        single_component_count=label_count - satellite_count if is_evidence else 0,
    )


def _measure_label(
    label: np.ndarray, voxel_size: float, has_several_classes: bool
) -> Iterator[tuple[int, _Measurement]]:
    """Yield a measurement of each class in ``label``, with bounds that allow for unannotated voxels."""
    previous, following = _propagate_annotated_slices(label)
    unannotated = (previous == IGNORE) | (following == IGNORE)
    is_partial = unannotated.any()
    has_scribbles = np.count_nonzero(unannotated) > _MAX_UNANNOTATED_FRACTION * label.size

    def measure(in_previous: np.ndarray, in_following: np.ndarray) -> _Measurement:
        certain, probable = in_previous & in_following, in_previous | in_following
        possible = probable
        if is_partial:  # The class may fill any unannotated region that it touches.
            regions, _ = label_components(probable | unannotated)
            possible = np.isin(regions, np.unique(regions[probable]))
        components, sizes = label_components(probable)
        is_single = not has_scribbles and sizes.max() >= _MIN_MAIN_COMPONENT_FRACTION * sizes.sum()
        main_voxels = np.count_nonzero(certain & (components == sizes.argmax() + 1)) if is_single else 0
        return _Measurement(
            min_size=np.count_nonzero(certain) * voxel_size,
            max_size=np.count_nonzero(possible) * voxel_size,
            at_edge=touches_edge(possible),
            main_component_size=main_voxels * voxel_size,
            has_satellite=int(np.count_nonzero(sizes >= _MIN_SATELLITE_VOXELS)) > 1,
        )

    is_dense = previous is label and not is_partial
    for class_index, bounding_box in iter_class_boxes(label):
        box = bounding_box if is_dense else ()
        yield class_index, measure(previous[box] == class_index, following[box] == class_index)
    if has_several_classes:
        in_previous, in_following = ((array > 0) & (array != IGNORE) for array in (previous, following))
        if in_previous.any():
            yield ALL_FOREGROUND, measure(in_previous, in_following)


def _propagate_annotated_slices(label: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return ``label`` with each unannotated slice filled from the previous and from the next annotated one.

    A structure probably covers the voxels that both assign to it, and none that neither does. Beyond the
    outermost annotated slices, the missing neighbor is background.
    """
    is_annotated = label != IGNORE
    if is_annotated.all() or not is_annotated.any():
        return label, label
    profiles = [is_annotated.any(axis=tuple({0, 1, 2} - {axis})) for axis in range(3)]
    axis = min(range(3), key=lambda axis: profiles[axis].mean())
    annotated_indices, indices = np.flatnonzero(profiles[axis]), np.arange(label.shape[axis])
    padding = [(int(other == axis),) * 2 for other in range(3)]
    padded_slices = np.pad(label.take(annotated_indices, axis), padding)
    previous = padded_slices.take(np.searchsorted(annotated_indices, indices, side="right"), axis)
    following = padded_slices.take(np.searchsorted(annotated_indices, indices, side="left") + 1, axis)
    return previous, following
