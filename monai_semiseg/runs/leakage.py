"""Whether a run's weights may be scored, or fine-tuned, on a dataset."""

from collections.abc import Sequence

from monai_semiseg.console import log
from monai_semiseg.dataset import Case, Dataset
from monai_semiseg.dataset.migration import has_legacy_patients
from monai_semiseg.errors import UserError
from monai_semiseg.runs.directory import Run
from monai_semiseg.runs.record import RunRecord


def has_per_file_split(record: RunRecord | None, dataset: Dataset) -> bool:
    """Return whether the run was started in format 1 on ``dataset``, which is still split by file.

    Such a run keeps its split and its folds even if they separate a patient, so that it can be resumed and
    scored. The leak is then reported with its scores.
    """
    if not (record and record.started_in_format_1 and has_legacy_patients(dataset.manifest)):
        return False
    digests = {case.digest for case in dataset.training}
    held_out_digests = {case.digest for case in dataset.validation + dataset.test}
    trained_digests = set(record.training_image_hashes)
    return bool(digests & trained_digests) and not held_out_digests & trained_digests


def describe_leakage(record: RunRecord, cases: Sequence[Case]) -> str | None:
    """Return what the weights were trained on among ``cases``, as a noun phrase, or ``None``."""
    leaked = [case for case in cases if record.was_trained_on(case)]
    if not leaked:
        return None
    first = leaked[0]
    description = f"case {first.name!r}"
    if first.digest not in record.training_image_hashes:
        description = f"patient {first.patient!r} of {description}"
    return description + (f" and {len(leaked) - 1} more" if len(leaked) > 1 else "")


def validate_held_out_cases(record: RunRecord, dataset: Dataset, run_description: str) -> None:
    """Raise :class:`UserError` if the weights were trained on a held-out case or patient of ``dataset``."""
    for split, cases in (("validation", dataset.validation), ("test", dataset.test)):
        if leakage := describe_leakage(record, cases):
            raise UserError(
                f"Data leakage: {run_description} was trained on {leakage}, in the {split} split of "
                f"{dataset.root}.\nHold out other patients, or train without --init. If they are different "
                "patients, give them distinct ids with `semiseg-prep scan --cases`."
            )


def validate_fine_tuning(init: Run, dataset: Dataset) -> RunRecord:
    """Return the record of ``init``, or raise :class:`UserError` if it cannot start a run on ``dataset``."""
    record = init.read_finished_record()
    run_classes, dataset_classes = (
        [f"{label_class.value} {label_class.name}" for label_class in classes[1:]]
        for classes in (record.classes, dataset.classes)
    )
    if run_classes != dataset_classes or record.has_2d_images != dataset.has_2d_images:
        raise UserError(
            f"{init.root} segments {', '.join(run_classes)}, and {dataset.root} has other classes or another "
            f"kind of image ({', '.join(dataset_classes)}).\nOmit --init."
        )
    validate_held_out_cases(record, dataset, f"--init {init.root}")
    return record


def warn_of_unlabeled_exposure(record: RunRecord, cases: Sequence[Case]) -> None:
    """Log a warning if the weights were trained on unlabeled images of the patients of ``cases``."""
    if count := sum(map(record.was_unlabeled_input, cases)):
        log.warning(
            "The model was trained on images, but no label, of the patients of %d of the %d scored cases.",
            count,
            len(cases),
        )
