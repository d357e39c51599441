"""The validation split of a round, and a model's score on it."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection
from statistics import fmean

from monai_semiseg.console import track_progress
from monai_semiseg.dataset import Case, Dataset
from monai_semiseg.dataset.manifest import MANIFEST
from monai_semiseg.evaluation.metrics import score_case, summarize_metrics
from monai_semiseg.inference import Predictor

_PATIENTS_PER_VALIDATION_PATIENT = 5


def split_validation(
    dataset: Dataset, previous_validation: Collection[str], was_trained_on: Callable[[Case], bool]
) -> Dataset:
    """Move one labeled patient in five to the validation split, and rewrite the dataset's manifest.

    Patients with a case in ``previous_validation`` stay. A patient is eligible only if no model was trained
    on any of their labels and no other patient has a copy of their images. The unlabeled cases of validation
    patients are left out of the dataset.
    """
    labeled_patients = list(dict.fromkeys(case.patient for case in dataset.training))
    ineligible_patients = {case.patient for case in dataset.training if was_trained_on(case)}
    ineligible_patients |= _find_patients_with_shared_images(dataset)
    previous_patients = {case.patient for case in dataset.training if case.name in previous_validation}

    candidates = [patient for patient in reversed(labeled_patients) if patient not in ineligible_patients]
    candidates.sort(key=lambda patient: patient not in previous_patients)
    target_count = len(labeled_patients) // _PATIENTS_PER_VALIDATION_PATIENT
    retained_count = len(previous_patients - ineligible_patients)
    patient_count = min(max(target_count, retained_count), len(labeled_patients) - 1)
    validation_patients = set(candidates[:patient_count])

    splits = {
        "training": [case for case in dataset.training if case.patient not in validation_patients],
        "unlabeled": [case for case in dataset.unlabeled if case.patient not in validation_patients],
        "validation": [case for case in dataset.training if case.patient in validation_patients],
    }
    dataset.manifest.model_copy(update=splits).write(dataset.root / MANIFEST)
    return Dataset.open(dataset.root)


def compute_validation_dice(predictor: Predictor, dataset: Dataset) -> float | None:
    """Return the mean Dice on the validation split, or None if it has no case.

    A case whose label and prediction are both empty scores 1, so that every model's mean has the same cases.
    """
    class_indices = range(1, len(dataset.classes))
    scores = []
    for case in track_progress(dataset.validation, "Validating", len(dataset.validation)):
        label_map = predictor(dataset.root / case.image)["pred"][0].numpy()
        metrics = score_case(case.name, label_map, dataset.read_label(case), (1, 1, 1), class_indices)
        dice = summarize_metrics(metrics).dice
        scores.append(1.0 if math.isnan(dice) else dice)
    return fmean(scores) if scores else None


def _find_patients_with_shared_images(dataset: Dataset) -> set[str]:
    patients_by_image = defaultdict(set)
    for _, case in dataset.manifest.iter_cases():
        patients_by_image[case.digest].add(case.patient)
    return {patient for patients in patients_by_image.values() if len(patients) > 1 for patient in patients}
