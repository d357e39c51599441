"""Benchmark splits: from the published lists, or seeded by patient."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from data_prep.case_lists import CaseFinder, read_names
from data_prep.converters.benchmark import Benchmark
from data_prep.holdout import shuffle_patients, validate_split_patients
from monai_semiseg.console import log
from monai_semiseg.dataset import NewCase, Split
from monai_semiseg.dataset.manifest import HELD_OUT_SPLITS
from monai_semiseg.errors import UserError

_SPLIT_BY_LIST: dict[str, Split] = {
    "train": "training",
    "train_lab": "training",
    "train_unlab": "unlabeled",
    "val": "validation",
    "test": "test",
}


def find_split_lists(source: Path, splits_dir: Path | None) -> dict[str, Path]:
    """Return the case lists by stem: those in ``splits_dir``, or else those in ``source`` or its parent."""
    if splits_dir is None:
        return _find_lists(source) or _find_lists(source.resolve().parent)
    if lists := _find_lists(splits_dir):
        return lists
    raise UserError(
        f"{splits_dir} has no train.list. It should hold train.list, test.list and optionally val.list."
    )


def _find_lists(directory: Path) -> dict[str, Path]:
    paths = (directory / f"{stem}{suffix}" for stem in _SPLIT_BY_LIST for suffix in (".list", ".txt", ".csv"))
    lists: dict[str, Path] = {}
    for path in filter(Path.is_file, paths):
        if lists.setdefault(path.stem, path) != path:
            raise UserError(f"Both {lists[path.stem]} and {path} exist. Keep one.")
    if "train_lab" in lists:
        lists.pop("train", None)
    return lists if lists.keys() & {"train", "train_lab"} else {}


def split_cases(
    benchmark: Benchmark, lists: dict[str, Path], labeled_count: int | None, seed: int, skip_missing: bool
) -> list[NewCase]:
    """Assign each case its split. The first ``labeled_count`` training patients keep their labels."""
    if lists:
        log.info("Using the case lists in %s.", next(iter(lists.values())).parent)
        cases = _split_by_lists(benchmark, lists, skip_missing)
    else:
        cases = _split_by_seed(benchmark, seed)
        log.warning("No case lists: the split is seeded, so scores do not compare with the papers'.")
    validate_split_patients(cases)
    return cases if labeled_count is None else _withhold_labels(cases, labeled_count)


def _split_by_lists(benchmark: Benchmark, lists: dict[str, Path], skip_missing: bool) -> list[NewCase]:
    finder = CaseFinder((name, case) for case in benchmark.cases for name in (case.name, case.patient))
    assigned: dict[str, NewCase] = {}
    list_by_patient: dict[str, str] = {}
    for stem, path in lists.items():
        split = _SPLIT_BY_LIST[stem]
        for row in read_names(path):
            name = benchmark.parse_listed_name(row.cells["case"])
            if skip_missing and not finder.find_cases(name, row.location):
                log.warning("%s: %s is not in the download and is skipped.", row.location, name)
                continue
            hint = "Correct the name, or pass --skip-missing to omit the cases that the download lacks."
            for case in finder.get_cases(name, row.location, hint):
                if list_by_patient.setdefault(case.patient, stem) != stem:
                    raise UserError(
                        f"{row.location}: {case.patient} is also in {lists[list_by_patient[case.patient]]}. "
                        "Keep each patient in one list."
                    )
                if case.split in HELD_OUT_SPLITS and case.split != split:
                    raise UserError(
                        f"{row.location}: {name} is in the download's own {case.split} set. Remove it."
                    )
                lacks_label = case.split == "unlabeled" and split == "training"
                assigned[case.name] = case if lacks_label else replace(case, split=split)
    unlisted = [case for case in benchmark.cases if case.name not in assigned]
    held_out = [case for case in unlisted if case.split in HELD_OUT_SPLITS]
    if omitted_count := len(unlisted) - len(held_out):
        log.info("%d cases are in no list and are omitted.", omitted_count)
    return [*assigned.values(), *held_out]


def _split_by_seed(benchmark: Benchmark, seed: int) -> list[NewCase]:
    patients = shuffle_patients((case.patient for case in benchmark.cases if case.split == "training"), seed)
    existing_splits = {case.split for case in benchmark.cases}
    fractions: dict[Split, float] = {
        "test": benchmark.test_fraction,
        "validation": benchmark.validation_fraction,
    }
    held_out_splits: list[Split] = []
    for split, fraction in fractions.items():
        held_out_splits += [split] * (0 if split in existing_splits else round(fraction * len(patients)))
    split_by_patient = dict(zip(reversed(patients[1:]), held_out_splits, strict=False))
    for duplicate, original in benchmark.duplicate_patients.items():
        if original in patients and duplicate in patients:
            split_by_patient[duplicate] = split_by_patient.get(original, "training")
    ranks = {patient: index for index, patient in enumerate(patients)}
    cases = sorted(benchmark.cases, key=lambda case: ranks.get(case.patient, len(patients)))
    return [replace(case, split=split_by_patient.get(case.patient, case.split)) for case in cases]


def _withhold_labels(cases: Sequence[NewCase], labeled_count: int) -> list[NewCase]:
    patients = list(dict.fromkeys(case.patient for case in cases if case.split == "training"))
    if labeled_count > len(patients):
        raise UserError(
            f"--labeled is {labeled_count}, but only {len(patients)} training patients have labels."
        )
    unlabeled_patients = set(patients[labeled_count:])
    return [
        replace(case, split="unlabeled")
        if case.split == "training" and case.patient in unlabeled_patients
        else case
        for case in cases
    ]
