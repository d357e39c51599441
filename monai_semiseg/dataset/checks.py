"""The checks of ``semiseg-prep check``. Each issue names its file or case, and a fix."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from monai_semiseg.dataset.case_statistics import CaseStatistics
from monai_semiseg.dataset.case_validation import format_names
from monai_semiseg.dataset.dataset import Dataset
from monai_semiseg.dataset.leakage import describe_duplicate, find_blocking_errors, find_duplicates, is_leak

_MIN_CASES_FOR_OUTLIERS = 4
_SPACING_RATIO = 2.5
_INTENSITY_RATIO = 10.0
_VOLUME_RATIO = 20.0
_ASPECT_RATIO = 3.0

type Level = Literal["Error", "Warning", "Note"]


@dataclass(frozen=True)
class ValidationIssue:
    """An ``Error`` must be fixed, a ``Warning`` should be reviewed, and a ``Note`` is informational."""

    level: Level
    message: str


class _Outlier(NamedTuple):
    statistics: CaseStatistics
    value: float
    median: float


def check_manifest(dataset: Dataset) -> list[ValidationIssue]:
    """Return the issues that can be found without decoding a file."""
    issues = [ValidationIssue("Error", error) for error in find_blocking_errors(dataset)]

    def add_issue(level: Level, names: Sequence[str], template: str) -> None:
        if names:
            issues.append(ValidationIssue(level, template.replace("{}", format_names(names), 1)))

    skipped = dataset.manifest.skipped
    add_issue(
        "Error",
        [case.name for case in skipped if case.reason == "failed"],
        "{} could not be converted and is not in the dataset. Fix or remove the files, then convert again.",
    )
    add_issue(
        "Warning",
        [case.name for _, case in dataset.manifest.iter_cases() if case.identifying],
        "The case name {} holds a patient's name, birth date or id. "
        "Rename the directory, or run `semiseg-prep scan` again with --rename.",
    )
    issues += [
        ValidationIssue("Warning", f"{describe_duplicate(dataset, *pair)} It counts double; remove one.")
        for pair in find_duplicates(dataset)
        if not is_leak(*pair)
    ]
    if not dataset.training:
        message = "No case is labeled yet. Training needs one: scan again with --labels."
        issues.append(ValidationIssue("Note", message))
    add_issue(
        "Note",
        [case.name for case in skipped if case.reason == "no label"],
        "{} is held out but has no label, so it is neither trained on nor scored.",
    )
    voxel_counts = {case.name: case.voxels for _, case in dataset.manifest.iter_cases() if case.voxels}
    add_issue(
        "Note",
        [name for name, counts in voxel_counts.items() if not any(counts[1:])],
        "The label of {} is empty, so the case counts as all background. "
        "If it is not annotated yet, remove the label file.",
    )
    for class_index, label_class in enumerate(dataset.classes[1:], start=1):
        names = [
            name
            for name, counts in voxel_counts.items()
            if any(counts[1:]) and not any(counts[class_index : class_index + 1])
        ]
        if dataset.training and {case.name for case in dataset.training}.issubset(names):
            message = f"No training label has the class {label_class.name}, so a model cannot learn it."
            issues.append(ValidationIssue("Warning", f"{message} Annotate it in at least one case."))
        else:
            add_issue("Note", names, f"The label of {{}} has no {label_class.name}, which counts as absent.")
    return issues


def list_conversion_warnings(dataset: Dataset) -> list[ValidationIssue]:
    """Return the warnings stored at conversion, each once with its cases."""
    names_by_message = defaultdict(list)
    for _, case in dataset.manifest.iter_cases():
        for message in case.warnings:
            names_by_message[message].append(case.name)
    return [
        ValidationIssue("Warning", f"At the conversion of {format_names(names)}: {message}")
        for message, names in names_by_message.items()
    ]


def check_case_statistics(dataset: Dataset, statistics: Sequence[CaseStatistics]) -> list[ValidationIssue]:
    """Return warnings from voxels and headers: outliers, and labels that look partial or inverted."""
    messages = [*_check_images(dataset, statistics), *_check_labels(dataset, statistics)]
    return [ValidationIssue("Warning", message) for message in messages]


def _find_outliers(
    statistics: Sequence[CaseStatistics], get_value: Callable[[CaseStatistics], float], ratio: float
) -> list[_Outlier]:
    """Return the cases whose positive value is at least ``ratio`` times above or below the median."""
    values = [(item, value) for item in statistics if (value := get_value(item)) > 0]
    if len(values) < _MIN_CASES_FOR_OUTLIERS:
        return []
    median = float(np.median([value for _, value in values]))
    return [_Outlier(item, value, median) for item, value in values if not 1 / ratio < value / median < ratio]


def _check_images(dataset: Dataset, statistics: Sequence[CaseStatistics]) -> Iterator[str]:
    def get_path(item: CaseStatistics) -> Path:
        return dataset.root / item.case.image

    calibrated = [item for item in statistics if item.grid.has_spacing]
    outliers = _find_outliers(calibrated, lambda item: max(item.grid.spacing), _SPACING_RATIO)
    outliers += _find_outliers(calibrated, lambda item: min(item.grid.spacing), _SPACING_RATIO)
    for item, spacing, median in {outlier.statistics.case.name: outlier for outlier in outliers}.values():
        yield (
            f"{get_path(item)} has a spacing of {spacing:.3g} mm; the median is {median:.3g} mm. "
            "Check the units in its header, and that it is the same kind of scan."
        )
    for item in statistics:
        if item.is_constant:
            yield f"{get_path(item)} has the same value everywhere. Export it again."
    if "CT" in dataset.modalities[:1] and 2 * sum(item.has_hounsfield_units for item in statistics) > len(
        statistics
    ):
        for item in statistics:
            if item.low_intensity >= 0:
                yield f"{get_path(item)} has no negative values, unlike other CTs. Export it in HU."
    if outliers := _find_outliers(
        statistics, lambda item: item.high_intensity - item.low_intensity, _INTENSITY_RATIO
    ):
        ranges = format_names([f"{get_path(item)} spans {value:.4g}" for item, value, _ in outliers])
        yield (
            f"The median intensity range is {outliers[0].median:.4g}, but {ranges}. "
            "Check that they are the same kind of scan; for MR, another scale is harmless."
        )


def _check_labels(dataset: Dataset, statistics: Sequence[CaseStatistics]) -> Iterator[str]:
    calibrated = [item for item in statistics if item.grid.has_voxel_volume and not dataset.has_2d_images]
    for item, volume, median in _find_outliers(calibrated, lambda item: sum(item.volumes_ml), _VOLUME_RATIO):
        yield (
            f"{dataset.root / str(item.case.label)} has {volume:.3g} mL of foreground; the median is "
            f"{median:.3g} mL. Check that the label is complete, and of the same structure."
        )
    hint = "Complete it, or fill the unannotated slices with an unused value and pass that to --ignore."
    outliers = _find_outliers(
        statistics, lambda item: item.label_shape.aspect_ratio if item.label_shape else 0, _ASPECT_RATIO
    )
    truncated_names = {item.case.name for item, value, median in outliers if value < median}
    for item in statistics:
        if item.label_shape is None:
            continue
        path, shape = dataset.root / str(item.case.label), item.label_shape
        if shape.skipped_slice_count:
            yield (
                f"{path} is annotated on only some slices: {shape.skipped_slice_count} between its first and "
                f"last are empty, and would be learned as background. {hint}"
            )
        elif shape.is_flat or item.case.name in truncated_names:
            yield (
                f"{path} seems to be annotated on only some slices: it covers {shape.slice_count}, few for "
                f"its width, and the rest would be learned as background. {hint}"
            )
        if shape.covers_border:
            yield f"{path} marks nearly all the border of its image. Check that its background is 0."
