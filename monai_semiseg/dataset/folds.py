"""Cross-validation by patient, over the labeled training cases."""

from dataclasses import replace

from monai_semiseg.console import log
from monai_semiseg.dataset.dataset import Dataset
from monai_semiseg.dataset.manifest import MANIFEST, Manifest
from monai_semiseg.dataset.migration import has_legacy_patients
from monai_semiseg.dataset.patients import validate_unambiguous_split
from monai_semiseg.errors import UserError

Fold = tuple[int, int]
"""The fold number, counted from 1, and the fold count."""


def select_fold(dataset: Dataset, fold: Fold | None, use_stored_patients: bool = False) -> Dataset:
    """Return the dataset with only this fold held out, and without their patients' unlabeled scans.

    Args:
        use_stored_patients: assign folds by the per-file patients of a format-1 manifest, as its runs did.
    """
    if fold is None:
        return dataset
    fold_number, fold_count = fold
    manifest = dataset.manifest
    if use_stored_patients:
        manifest = Manifest.read(dataset.root / MANIFEST, migrate=False)
    patients = sorted({case.patient for case in manifest.training})
    if not 2 <= fold_count <= len(patients):
        raise UserError(
            f"--folds is {fold_count}. It must be at least 2, and at most the number of labeled patients in "
            f"{dataset.root}, which is {len(patients)}."
        )
    fold_by_patient = {patient: index % fold_count + 1 for index, patient in enumerate(patients)}
    cases = manifest.training + manifest.unlabeled
    validate_unambiguous_split(((fold_by_patient.get(case.patient), case) for case in cases), "--folds")
    has_inferred_patients = not (use_stored_patients or all(case.has_explicit_patient for case in cases))
    if fold_number == 1 and has_inferred_patients and has_legacy_patients(dataset.manifest):
        log.warning(
            "%s is a format-1 dataset, which does not record case directories, so its patients come from "
            "case names and DICOM headers only. Run semiseg-prep again to group scans by directory too.",
            dataset.root,
        )
    held_out = {case.name for case in cases if fold_by_patient.get(case.patient) == fold_number}
    lists = {
        "training": [case for case in dataset.training if case.name not in held_out],
        "unlabeled": [case for case in dataset.unlabeled if case.name not in held_out],
        "validation": [case for case in dataset.training if case.name in held_out],
        "test": [],
    }
    return replace(dataset, manifest=dataset.manifest.model_copy(update=lists))
