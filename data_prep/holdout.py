"""Assigning the splits of ``semiseg-prep scan``, by patient."""

import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from data_prep.case_lists import CaseFinder, Row, read_names
from monai_semiseg.console import log
from monai_semiseg.dataset import NewCase, Split
from monai_semiseg.dataset.case_validation import format_names
from monai_semiseg.dataset.manifest import HELD_OUT_SPLITS
from monai_semiseg.dataset.patients import validate_unambiguous_split
from monai_semiseg.errors import UserError

_SPLIT_PATTERNS: dict[Split, str] = {
    "training": r"train(ing)?|tr|labell?ed",
    "unlabeled": r"un-?labell?ed",
    "validation": r"val(id(ation)?)?",
    "test": r"test(ing)?|ts",
}
_LIST_SUFFIXES = (".csv", ".tsv", ".txt", ".list")


def shuffle_patients(patients: Iterable[str], seed: int) -> list[str]:
    """Return ``patients`` in a seeded order in which adding a patient does not reorder the others."""
    return sorted(set(patients), key=lambda patient: hashlib.sha256(f"{seed} {patient}".encode()).digest())


def validate_split_patients(cases: Iterable[NewCase]) -> None:
    """Reject a split that separates cases which might be one patient."""
    validate_unambiguous_split(((case.split in HELD_OUT_SPLITS, case) for case in cases), "the split")


def read_split_requests(rows: Sequence[Row], hold_out: Mapping[Split, str | None]) -> list[tuple[Row, Split]]:
    """Return the splits that a table, or ``--validation`` and ``--test``, request by name."""
    requests = [(row, _parse_split(row)) for row in rows if row.cells.get("split")]
    for split, text in hold_out.items():
        if text is None or _is_amount(text):
            continue
        if Path(text).suffix in _LIST_SUFFIXES or ("," not in text and Path(text).is_file()):
            requests += [(row, split) for row in read_names(Path(text))]
        else:
            names = filter(None, map(str.strip, text.split(",")))
            requests += [(Row(f"--{split}", {"case": name}), split) for name in names]
    return requests


def assign_splits(
    cases: Sequence[NewCase],
    finder: CaseFinder,
    requests: Sequence[tuple[Row, Split]],
    hold_out: Mapping[Split, str | None],
    previous_splits: Mapping[str, Split],
    seed: int,
) -> list[NewCase]:
    """Split by patient: as requested by name, else as in ``previous_splits`` (by case), else by amount."""
    requested_splits, withheld_names = _resolve_requests(requests, finder)
    previous_patients = {case.patient for case in cases if case.name in previous_splits}
    split_by_patient = _find_held_out_patients(cases, previous_splits, requested_splits) | requested_splits
    labeled_patients = shuffle_patients(
        (case.patient for case in cases if case.split == "training" and case.name not in withheld_names), seed
    )
    for split, text in hold_out.items():
        if text is None or not _is_amount(text):
            continue
        current_count = sum(split_by_patient.get(patient) == split for patient in labeled_patients)
        target_count = _parse_patient_count(split, text, len(labeled_patients))
        candidates = [
            patient
            for patient in labeled_patients
            if patient not in split_by_patient and not (current_count and patient in previous_patients)
        ]
        selected = sorted(candidates, key=previous_patients.__contains__)[
            : max(target_count - current_count, 0)
        ]
        split_by_patient |= dict.fromkeys(selected, split)
        if (final_count := current_count + len(selected)) != target_count:
            log.warning(
                "%s has %d patients, not %d: earlier splits are kept.", split, final_count, target_count
            )
    if labeled_patients and all(
        split_by_patient.get(patient) in HELD_OUT_SPLITS for patient in labeled_patients
    ):
        raise UserError(
            f"That holds out all {len(labeled_patients)} labeled patient(s) and leaves none to train on. "
            "Hold out fewer. If different patients have one id, use --patient-pattern or --cases."
        )

    def get_split(case: NewCase) -> Split:
        if split_by_patient.get(case.patient) in HELD_OUT_SPLITS:
            return split_by_patient[case.patient]
        return "unlabeled" if case.name in withheld_names else case.split

    assigned = [replace(case, split=get_split(case)) for case in cases]
    validate_split_patients(assigned)
    return assigned


def _resolve_requests(
    requests: Sequence[tuple[Row, Split]], finder: CaseFinder
) -> tuple[dict[str, Split], set[str]]:
    """Return the requested split of each patient, and the names of the cases whose labels are withheld."""
    first_requests: dict[str, tuple[Split, str]] = {}
    withheld_names = set()
    for row, split in requests:
        name = row.cells.get("case") or row.cells.get("patient")
        if not name:
            raise UserError(f"{row.location} has a split but no case. Fill it in, or remove the line.")
        patient_split = split if split in HELD_OUT_SPLITS else "training"
        for case in finder.get_cases(name, row.location):
            if split == "unlabeled":
                withheld_names.add(case.name)
            first_split, first_location = first_requests.setdefault(
                case.patient, (patient_split, row.location)
            )
            if first_split != patient_split:
                raise UserError(
                    f"{row.location} puts the patient {case.patient} in {patient_split}, and "
                    f"{first_location} in {first_split}. Keep each patient in one split. If these "
                    "are different patients, separate them with --patient-pattern or --cases."
                )
    return {patient: split for patient, (split, _) in first_requests.items()}, withheld_names


def _find_held_out_patients(
    cases: Sequence[NewCase], previous_splits: Mapping[str, Split], requested_splits: Mapping[str, Split]
) -> dict[str, Split]:
    """Return the split of each patient with a held-out case, and warn about those on both sides."""
    known = [(case, previous_splits[case.name]) for case in cases if case.name in previous_splits]
    held_out = {case.patient: split for case, split in known if split in HELD_OUT_SPLITS}
    moved_names = [
        case.name
        for case, split in known
        if split not in HELD_OUT_SPLITS and case.patient in held_out and case.patient not in requested_splits
    ]
    if moved_names:
        log.warning(
            "Held out from now on, because another scan of the same patient is: %s. "
            "The scores of runs on the earlier split are inflated.",
            format_names(moved_names),
        )
    return held_out


def _parse_split(row: Row) -> Split:
    for split, pattern in _SPLIT_PATTERNS.items():
        if re.fullmatch(pattern, row.cells["split"], re.IGNORECASE):
            return split
    raise UserError(
        f"{row.location}: {row.cells['split']!r} is not a split. Use one of {', '.join(_SPLIT_PATTERNS)}."
    )


def _is_amount(text: str) -> bool:
    """``3``, ``0.2`` and ``20%`` are amounts; ``007`` is a name."""
    return bool(re.fullmatch(r"0|[1-9]\d*|0?\.\d+|\d+(\.\d+)?%", text))


def _parse_patient_count(split: Split, text: str, total_count: int) -> int:
    if text.isdigit():
        if int(text) > total_count:
            raise UserError(
                f"--{split} {text} exceeds the {total_count} labeled patient(s). "
                f"If {text} is a case name, write it with a comma: --{split} {text},"
            )
        return int(text)
    fraction = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    return max(round(fraction * total_count), int(fraction > 0))
