"""Combining inferred patients with those that the user gives and those that the dataset has stored."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from data_prep.case_history import PreviousCase
from data_prep.case_lists import CaseFinder, Row
from monai_semiseg.dataset import NewCase
from monai_semiseg.dataset.patients import match_patient_pattern
from monai_semiseg.dataset.privacy import Pseudonyms, holds_identifier, is_pseudonym
from monai_semiseg.dataset.writer import sanitize_case_name
from monai_semiseg.errors import UserError
from monai_semiseg.io import ScanSource
from monai_semiseg.io.name_patterns import normalize_name


def read_explicit_patients(
    cases: Sequence[NewCase], rows: Sequence[Row], pattern: str | None
) -> dict[str, str]:
    """Return the patient ids that the ``--cases`` table or else ``--patient-pattern`` gives, by case name."""
    patients = _read_table_patients(rows, CaseFinder((case.name, case) for case in cases))
    for case in cases:
        if pattern and case.name not in patients:
            # The name that is shown has no slash, so a pattern with one can only mean the directories.
            name = case.name if "/" in pattern else sanitize_case_name(case.name)
            patients[case.name] = match_patient_pattern(pattern, name)
    return patients


def pseudonymize_header_ids(
    patients: Mapping[str, str], sources: Sequence[ScanSource], pseudonyms: Pseudonyms
) -> dict[str, str]:
    """Replace each id in ``patients`` that holds an identifier from the DICOM header of one of its scans."""
    identifying_ids = {
        patient
        for source in sources
        if (patient := patients.get(source.name))
        and (patient == source.patient_id or holds_identifier(patient, source.identifiers))
    }
    return {
        name: pseudonyms(patient) if patient in identifying_ids else patient
        for name, patient in patients.items()
    }


def resolve_patients(
    cases: Sequence[NewCase], explicit: Mapping[str, str], previous: Mapping[str, PreviousCase]
) -> list[NewCase]:
    """Override the inferred patients of ``cases`` with ``explicit`` ids, and keep the ids already stored.

    A case takes the id of the others with its inferred patient. So a new scan joins a patient who was named
    in an earlier table, or pseudonymized with another key.
    """
    explicit = {name: case.patient for name, case in previous.items() if case.has_explicit_patient} | dict(
        explicit
    )
    explicit_ids, stored_ids = defaultdict(set), defaultdict(set)
    for case in cases:
        if case.name in explicit:
            explicit_ids[case.patient].add(explicit[case.name])
        elif case.name in previous and previous[case.name].keeps_patient:
            stored_ids[case.patient].add(previous[case.name].patient)

    def resolve_case(case: NewCase) -> NewCase:
        if case.name in explicit:
            return replace(
                case, patient=explicit[case.name], possible_patient=None, has_explicit_patient=True
            )
        if len(explicit_ids[case.patient]) == 1:
            return replace(case, patient=min(explicit_ids[case.patient]))
        if case.patient in stored_ids[case.patient]:
            return case
        return replace(case, patient=min(stored_ids[case.patient], default=case.patient))

    return [resolve_case(case) for case in cases]


def rename_by_pseudonym(
    cases: Sequence[NewCase], previous: Mapping[str, PreviousCase], pseudonyms: Pseudonyms
) -> list[NewCase]:
    """Name each case after its patient's pseudonym and a number. An update keeps these names."""
    owners: dict[str, str] = {}
    for name, previous_case in previous.items():
        if previous_case.name and is_pseudonym(re.sub(r"-\d+$", "", previous_case.name)):
            owners.setdefault(previous_case.name, name)
    kept_names = {name: new_name for new_name, name in owners.items()}
    counters: Counter[str] = Counter()
    renamed = []
    for case in cases:
        patient = pseudonyms.ensure_pseudonym(case.patient)
        new_name = kept_names.get(case.name)
        while new_name is None or owners.get(new_name, case.name) != case.name:
            counters[patient] += 1
            new_name = f"{patient}-{counters[patient]}"
        possible_patient = case.possible_patient and pseudonyms.ensure_pseudonym(case.possible_patient)
        renamed.append(
            replace(
                case, name=new_name, patient=patient, possible_patient=possible_patient, identifying=False
            )
        )
    return renamed


def _read_table_patients(rows: Sequence[Row], finder: CaseFinder) -> dict[str, str]:
    patients: dict[str, str] = {}
    spellings: dict[str, str] = {}
    for row in rows:
        if row.cells.get("case") and (patient := row.cells.get("patient")):
            patient = spellings.setdefault("".join(normalize_name(patient).split()).lstrip("0"), patient)
            for case in finder.get_cases(row.cells["case"], row.location):
                if patients.setdefault(case.name, patient) != patient:
                    raise UserError(
                        f"{row.location}: {case.name} already has another patient. Keep one line."
                    )
    return patients
