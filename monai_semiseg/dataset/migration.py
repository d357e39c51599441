"""Reading a format-1 manifest as format 2. The stored file is not changed."""

from collections import Counter
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from monai_semiseg.dataset.patients import infer_patients
from monai_semiseg.dataset.privacy import is_pseudonym

if TYPE_CHECKING:
    from monai_semiseg.dataset.manifest import CaseRecord, Manifest

_COMMANDS_WITH_FILE_PATIENTS = ("semiseg-prep scan", "semiseg-prep msd", "semiseg-prep nnunet")
_LISTS = ("training", "unlabeled", "validation", "test", "skipped")


def has_legacy_patients(manifest: Manifest) -> bool:
    """Return whether the command that wrote ``manifest`` made each file a patient unless told otherwise."""
    return manifest.format_version == 1 and manifest.made_by in _COMMANDS_WITH_FILE_PATIENTS


def migrate_format_1(manifest: Manifest) -> Manifest:
    """Replace per-file patients by those that the case names indicate, and mark given ids as explicit."""
    if not has_legacy_patients(manifest):
        return manifest
    records = [record for key in _LISTS for record in getattr(manifest, key)]
    case_counts = Counter(record.patient for record in records)
    inferred = infer_patients({record.name: PurePath(record.name or "_") for record in records})

    def get_patient_fields(record: CaseRecord) -> dict[str, Any]:
        if is_pseudonym(record.patient):
            return {"has_explicit_patient": case_counts[record.patient] > 1}
        is_from_pattern = "patient-pattern" in manifest.options and "/" not in record.patient
        if is_from_pattern or record.patient.replace("/", "_") != record.name:
            return {"has_explicit_patient": True}
        return vars(inferred[record.name])

    lists = {
        key: [record.model_copy(update=get_patient_fields(record)) for record in getattr(manifest, key)]
        for key in _LISTS
    }
    return manifest.model_copy(update=lists)
