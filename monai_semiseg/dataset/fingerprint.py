"""The dataset fingerprint: the statistics that the planner's rules read. Held-out cases are never read."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import chain, combinations

import numpy as np

from monai_semiseg.dataset import label_geometry, thumbnails
from monai_semiseg.dataset.dataset import Dataset
from monai_semiseg.dataset.manifest import IGNORE, Case
from monai_semiseg.dataset.modality import is_ct_dataset
from monai_semiseg.dataset.orientation import find_anisotropic_axes, get_canonical_axes, reorient_to_canonical
from monai_semiseg.dataset.sampling import MAX_SAMPLED_CASES, sample_cases, sample_voxels
from monai_semiseg.io import Scan, read_grid

MAX_CENTROID_SPREAD = 0.18
"""The standard deviation of a class's centroid, as a fraction of the image size, above which its location is
variable. It is about 0.1 for hearts and 0.25 for brain tumors."""
_MIN_3D_SLICES = 4
_AIR_HU = -1000.0
_MIN_MASKED_FRACTION = 0.25
_MIN_LATERAL_OFFSET = 0.06
_MIN_LATERAL_AGREEMENT = 0.7
_LATERAL_WORD = re.compile(r"left|right|(?<![a-z])(l|r|lt|rt)(?![a-z])", re.IGNORECASE)

Centroids = dict[int, np.ndarray]


@dataclass(frozen=True)
class Fingerprint:
    """Medians over a sample of cases, in the canonical axis order.

    Lengths are in mm or, for 2D images, in pixels of the median image.
    """

    is_2d_image: bool
    in_channels: int
    num_classes: int
    spacing: np.ndarray
    extent: np.ndarray
    thickness: float
    """Twice the volume over the surface of the thinnest class."""
    component_diameter: float
    """The diameter of the smallest compact components that recur in a class; else ``inf``."""
    variable_location_classes: dict[str, float]
    """See :func:`find_variable_location_classes`."""
    ct_window: tuple[float, float] | None
    is_masked: bool
    """Whether much of each scan is filled with its minimum value, as after skull stripping."""
    has_lateral_names: bool
    """Whether the name of a class contains left or right."""
    mirror_axes: tuple[int, ...]
    """The axes along which a mirrored case is plausible."""
    is_rotation_invariant: bool
    """Whether the slices of a 2D network have no common orientation."""


@dataclass
class _CaseSummary:
    """The statistics of one case. Those of the label are empty for an unlabeled case."""

    shape: tuple[int, ...]
    spacing: np.ndarray
    thumbnail: np.ndarray
    masked_fraction: float
    foreground_values: np.ndarray = field(default_factory=lambda: np.empty(0))
    centroids: Centroids = field(default_factory=dict)
    thicknesses: dict[int, float] = field(default_factory=dict)
    diameters: dict[int, list[float]] = field(default_factory=dict)


def should_train_2d(dataset: Dataset) -> bool:
    """Return whether most cases are 2D images, have few slices or are anisotropic."""
    if dataset.has_2d_images:
        return True
    grids = [read_grid(dataset.root / case.image) for case in sample_cases(dataset.training)]
    is_2d = [min(grid.shape) < _MIN_3D_SLICES or any(find_anisotropic_axes(grid.spacing)) for grid in grids]
    return 2 * sum(is_2d) > len(grids)


def compute_fingerprint(dataset: Dataset, is_2d: bool) -> Fingerprint:
    """Measure a sample of the labeled and unlabeled cases, for a 2D network or a 3D one."""
    cases = (sample_cases(dataset.training) + sample_cases(dataset.unlabeled))[:MAX_SAMPLED_CASES]
    summaries = [_summarize_case(dataset, case, is_2d) for case in cases]
    median_shape = np.median([summary.shape for summary in summaries], axis=0)
    length_unit = float(np.prod(median_shape[:2])) ** 0.5 if dataset.has_2d_images else 1
    centroids = [summary.centroids for summary in summaries]
    case_thumbnails = np.stack([summary.thumbnail for summary in summaries])

    ct_window, is_masked = None, False
    if not dataset.has_2d_images:
        if dataset.channels == 1 and is_ct_dataset(dataset):
            ct_window = _compute_ct_window(
                np.concatenate([summary.foreground_values for summary in summaries])
            )
        else:
            is_masked = bool(
                np.median([summary.masked_fraction for summary in summaries]) > _MIN_MASKED_FRACTION
            )

    has_lateral_names = any(_LATERAL_WORD.search(label_class.name) for label_class in dataset.classes)
    candidate_axes = () if has_lateral_names else range(2 if is_2d else 3)
    return Fingerprint(
        is_2d_image=dataset.has_2d_images,
        in_channels=dataset.channels,
        num_classes=len(dataset.classes),
        spacing=np.median([summary.spacing for summary in summaries], axis=0),
        extent=np.median([summary.shape * summary.spacing for summary in summaries], axis=0),
        thickness=length_unit * _compute_min_thickness(summaries),
        component_diameter=length_unit * _compute_component_diameter(summaries),
        variable_location_classes=_select_variable_locations(dataset, centroids),
        ct_window=ct_window,
        is_masked=is_masked,
        has_lateral_names=has_lateral_names,
        mirror_axes=tuple(axis for axis in candidate_axes if _can_mirror(case_thumbnails, centroids, axis)),
        is_rotation_invariant=is_2d and thumbnails.is_rotation_invariant(case_thumbnails),
    )


def find_variable_location_classes(dataset: Dataset) -> dict[str, float]:
    """Return the centroid spread, by name, of each class whose location varies between cases, as a lesion's.

    The last axis is excluded, because the field of view varies most along it. No image is read.
    """
    is_2d, centroids = should_train_2d(dataset), []
    for case in sample_cases(dataset.training):
        label = reorient_to_canonical(dataset.read_label(case), read_grid(dataset.root / case.image), is_2d)
        centroids.append(label_geometry.compute_centroids(label))
    return _select_variable_locations(dataset, centroids)


def compute_thumbnail_embedding(scan: Scan) -> np.ndarray:
    """Return the thumbnail of ``scan`` as a unit vector. The dot product of two is their correlation."""
    return thumbnails.compute_thumbnail(reorient_to_canonical(scan.data[0], scan.grid)).ravel()


def _summarize_case(dataset: Dataset, case: Case, is_2d: bool) -> _CaseSummary:
    scan = dataset.read_image(case)
    order, _ = get_canonical_axes(scan.grid.affine, scan.grid.shape, is_2d)
    image = reorient_to_canonical(scan.data[0], scan.grid, is_2d)
    summary = _CaseSummary(
        shape=image.shape,
        spacing=np.array(scan.grid.spacing)[list(order)],
        thumbnail=thumbnails.compute_thumbnail(image),
        masked_fraction=(sample_voxels(image) == image.min()).mean(),
    )
    if case.label:
        label = reorient_to_canonical(dataset.read_label(case), scan.grid, is_2d)
        summary.foreground_values = sample_voxels(image[(label > 0) & (label != IGNORE)])
        summary.centroids = label_geometry.compute_centroids(label)
        # 2D images are resized to one size, so their lengths are relative to the image.
        spacing = np.full(3, np.prod(image.shape[:2]) ** -0.5) if dataset.has_2d_images else summary.spacing
        dense_label = label_geometry.fill_unannotated(label, spacing)
        summary.thicknesses = label_geometry.compute_thicknesses(dense_label, spacing[: 2 if is_2d else 3])
        summary.diameters = label_geometry.compute_component_diameters(dense_label, spacing)
    return summary


def _group_by_class[T](case_values: Iterable[Mapping[int, T]]) -> dict[int, list[T]]:
    """Return, for each class index in order, its values in the cases that have the class."""
    groups = defaultdict(list)
    for values in case_values:
        for class_index, value in values.items():
            groups[class_index].append(value)
    return dict(sorted(groups.items()))


def _compute_min_thickness(summaries: list[_CaseSummary]) -> float:
    thicknesses = _group_by_class(summary.thicknesses for summary in summaries)
    return min((float(np.median(values)) for values in thicknesses.values()), default=np.inf)


def _compute_component_diameter(summaries: list[_CaseSummary]) -> float:
    """Return the smallest diameter at or below which a class has recurring compact components.

    They recur if there are at least two, and more than half as many as the class has cases. An occasional
    speckle therefore has no effect.
    """
    min_diameter = np.inf
    for case_diameters in _group_by_class(summary.diameters for summary in summaries).values():
        diameters = sorted(chain.from_iterable(case_diameters))
        min_count = max(2, len(case_diameters) // 2 + 1)
        if len(diameters) >= min_count:
            min_diameter = min(min_diameter, diameters[min_count - 1])
    return min_diameter


def _select_variable_locations(dataset: Dataset, centroids: list[Centroids]) -> dict[str, float]:
    spreads = {
        class_index: float(np.linalg.norm(np.std(positions, axis=0, ddof=1)[:2]))
        for class_index, positions in _group_by_class(centroids).items()
        if len(positions) > 1
    }
    return {
        dataset.classes[class_index].name: spread
        for class_index, spread in spreads.items()
        if spread > MAX_CENTROID_SPREAD
    }


def _compute_ct_window(foreground_values: np.ndarray) -> tuple[float, float]:
    """Return the range of ``foreground_values`` with a margin, starting at air or above."""
    low, high = np.percentile(foreground_values if foreground_values.size else [-100, 200], [0.5, 99.5])
    margin = max(0.25 * (high - low), 50)
    return float(round(max(low - margin, _AIR_HU))), float(round(max(high, _AIR_HU) + margin))


def _can_mirror(case_thumbnails: np.ndarray, centroids: list[Centroids], axis: int) -> bool:
    """Return whether scans mirrored along ``axis`` resemble the others, and their labels stay correct."""
    if not thumbnails.is_mirror_invariant(case_thumbnails, axis):
        return False
    # In a symmetric scan, only the position distinguishes a left organ from a right one.
    return thumbnails.has_both_chiralities(case_thumbnails, axis) or not _has_lateral_class(centroids, axis)


def _has_lateral_class(centroids: list[Centroids], axis: int) -> bool:
    """Return whether a class lies on one side of the image center, or of another class, in most cases."""
    image_center = {0: 0.0}
    positions = [
        image_center | {index: centroid[axis] for index, centroid in case.items()} for case in centroids
    ]
    for first, second in combinations(set().union(*positions), 2):
        offsets = [case[first] - case[second] for case in positions if first in case and second in case]
        if (
            offsets
            and abs(np.median(offsets)) > _MIN_LATERAL_OFFSET
            and abs(np.sign(offsets).mean()) > _MIN_LATERAL_AGREEMENT
        ):
            return True
    return False
