"""Preconditions of training: labels exist, and no patient or scan is both trained on and held out."""

import filecmp
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from itertools import combinations
from pathlib import Path

from monai_semiseg.dataset.dataset import Dataset
from monai_semiseg.dataset.manifest import TRAINING_SPLITS, Case, Split
from monai_semiseg.dataset.migration import has_legacy_patients
from monai_semiseg.dataset.patients import PATIENT_OPTIONS_HINT, validate_unambiguous_split
from monai_semiseg.errors import UserError

SplitCase = tuple[Split, Case]

_SAMPLE_BYTES = 1 << 16
_MAX_ERRORS_SHOWN = 10


def validate_trainable(dataset: Dataset, allow_patient_leaks: bool = False) -> None:
    """Raise :class:`UserError` if training on ``dataset`` would fail or leak. No voxels are decoded."""
    errors = []
    if not dataset.training:
        errors.append(
            f"{dataset.root} has no labeled case to train on. Annotate a few scans, then run "
            "`semiseg-prep scan` with --labels."
        )
    errors += find_blocking_errors(dataset, allow_patient_leaks)
    if len(errors) > _MAX_ERRORS_SHOWN:
        errors[_MAX_ERRORS_SHOWN:] = [f"`semiseg-prep check` lists {len(errors) - _MAX_ERRORS_SHOWN} more."]
    if errors:
        raise UserError("\n".join(errors))


def find_blocking_errors(dataset: Dataset, allow_patient_leaks: bool = False) -> list[str]:
    """Return messages for missing files, labels that are all empty, and leaks into validation or test."""
    errors = [
        f"{dataset.root / path} is missing. Copy the complete dataset, or run semiseg-prep again."
        for _, case in dataset.manifest.iter_cases()
        for path in (case.image, case.label)
        if path and not (dataset.root / path).is_file()
    ]
    if dataset.training and all(case.voxels and not any(case.voxels[1:]) for case in dataset.training):
        errors.append(
            f"Every training label of {dataset.root} is empty, so there is nothing to learn. "
            "Check that the annotations were saved, then run semiseg-prep again."
        )
    if not allow_patient_leaks:
        errors += _find_patient_leaks(dataset)
    errors += [
        f"{describe_duplicate(dataset, first, second)} Scores would be inflated. "
        "Remove one from the source directory and run semiseg-prep again."
        for first, second in find_duplicates(dataset)
        if is_leak(first, second)
    ]
    return errors


def _find_patient_leaks(dataset: Dataset) -> list[str]:
    errors = []
    for group in _group_cases(dataset, lambda case: case.patient):
        if other := next((member for member in group if is_leak(group[0], member)), None):
            errors.append(
                f"The patient {other[1].patient} is in both {_format_case(group[0])} and "
                f"{_format_case(other)} of {dataset.root}, so scores would be inflated. "
                "Keep each patient in one split."
            )
    if errors and has_legacy_patients(dataset.manifest):
        errors.insert(
            0,
            f"{dataset.root} is a format-1 dataset, split by file. Run the same semiseg-prep command "
            f"again to split it by patient.\nTo set the patients yourself: {PATIENT_OPTIONS_HINT}",
        )
    try:
        cases = ((split in TRAINING_SPLITS, case) for split, case in dataset.manifest.iter_cases())
        validate_unambiguous_split(cases, f"the split of {dataset.root}")
    except UserError as error:
        errors.append(str(error))
    return errors


def is_leak(first: SplitCase, second: SplitCase) -> bool:
    """Return whether a model trains on one of two cases and is scored on the other."""
    return (first[0] in TRAINING_SPLITS) != (second[0] in TRAINING_SPLITS)


def describe_duplicate(dataset: Dataset, first: SplitCase, second: SplitCase) -> str:
    return f"One scan is in {dataset.root} twice: in {_format_case(first)} and in {_format_case(second)}."


def find_duplicates(dataset: Dataset) -> Iterator[tuple[SplitCase, SplitCase]]:
    """Yield pairs with equal voxels at conversion, or with equal bytes now, after an edit."""
    reported_pairs = set()
    for group in _group_cases(dataset, lambda case: case.digest):
        for first, second in combinations(group, 2):
            reported_pairs.add((first[1].name, second[1].name))
            yield first, second
    for group in _group_cases(dataset, lambda case: _compute_sample_key(dataset.root / case.image)):
        for first, second in combinations(group, 2):
            paths = dataset.root / first[1].image, dataset.root / second[1].image
            if (first[1].name, second[1].name) not in reported_pairs and filecmp.cmp(*paths, shallow=False):
                yield first, second


def _format_case(split_case: SplitCase) -> str:
    split, case = split_case
    return f"{split} ({case.name})"


def _group_cases(dataset: Dataset, get_key: Callable[[Case], Hashable]) -> list[list[SplitCase]]:
    groups = defaultdict(list)
    for split, case in dataset.manifest.iter_cases():
        groups[get_key(case)].append((split, case))
    return [group for key, group in groups.items() if key is not None]


def _compute_sample_key(path: Path) -> Hashable:
    """Return a key that equal files share, from the size and the middle bytes."""
    if not path.is_file():
        return None
    size = path.stat().st_size
    with path.open("rb") as file:
        file.seek(size // 2)
        return size, hash(file.read(_SAMPLE_BYTES))
