"""Scoring a dataset's held-out cases as they are predicted."""

from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from ignite.engine import Engine, Events
from pydantic import SkipValidation, validate_call

from monai_semiseg.console import log
from monai_semiseg.dataset import IGNORE, Case, Dataset, Split
from monai_semiseg.dataset.folds import Fold, select_fold
from monai_semiseg.engine import distributed
from monai_semiseg.errors import UserError
from monai_semiseg.evaluation.metrics import score_case, select_units
from monai_semiseg.evaluation.overlay import render_overlay
from monai_semiseg.evaluation.report import ReportCase
from monai_semiseg.evaluation.results import Evaluation
from monai_semiseg.runs.leakage import describe_leakage, has_per_file_split, warn_of_unlabeled_exposure
from monai_semiseg.runs.privacy import Redactor


def score_prediction(
    item: dict[str, Any], dataset: Dataset, case: Case, name: str, units: Literal["mm", "voxel"]
) -> ReportCase:
    """Return the metrics and the overlay of a predicted ``item``. A case without a label has no metrics."""
    scan, prediction = item["scan"], item["pred"][0].numpy()
    case_units, spacing = select_units(units, scan.grid, dataset.has_2d_images)
    reference, metrics = None, []
    if case.label:
        reference = dataset.read_label(case)
        metrics = score_case(name, prediction, reference, spacing, range(1, len(dataset.classes)), IGNORE)
    return ReportCase(name, metrics, render_overlay(scan.data, scan.grid, prediction, reference), case_units)


def build_evaluation(cases: list[ReportCase], dataset: Dataset, unscored_count: int) -> Evaluation:
    """Return the metrics of ``cases`` under the dataset's own label values."""
    classes = dataset.classes
    return Evaluation(
        [replace(metrics, label=classes[metrics.label].value) for case in cases for metrics in case.scores],
        {label_class.value: label_class.name for label_class in classes},
        {case.name: case.units or "mm" for case in cases},
        [],
        unscored_count=unscored_count,
    )


class CaseScorer:
    """An evaluator's handler that scores each case of a split. ``data`` lists the cases for the evaluator.

    Args:
        model: has the run's ``record``.
        split: by default the test cases, or else the validation cases. Cases that the model was trained on
            are scored only in a split that is named here.
        output_dir: where ``metrics.csv`` is written.
    """

    @validate_call
    def __init__(
        self,
        model: SkipValidation[Any],
        dataset_dir: Path,
        split: Split | None = None,
        units: Literal["mm", "voxel"] = "mm",
        output_dir: Path | None = None,
        fold: Fold | None = None,
    ) -> None:
        dataset, self.output_dir = Dataset.open(dataset_dir), output_dir
        is_split_by_file = has_per_file_split(model.record, dataset)
        self.dataset = select_fold(dataset, fold, use_stored_patients=is_split_by_file)
        self.split = split or ("test" if self.dataset.test else "validation")
        self.units = units
        cases = getattr(self.dataset, self.split)
        if not cases:
            raise UserError(f"{dataset_dir} has no {self.split} cases.\nHold some out with semiseg-prep.")
        if [c.value for c in self.dataset.classes] != [c.value for c in model.record.classes]:
            raise UserError(
                f"{dataset_dir} has other classes than the model.\nUse a dataset with the same labels."
            )
        if leakage := describe_leakage(model.record, cases):
            message = f"The model was trained on {leakage}, in the {self.split} split of {dataset_dir}"
            has_trained_image = any(case.digest in model.record.training_image_hashes for case in cases)
            if split is None and (has_trained_image or not is_split_by_file):
                raise UserError(
                    f"Data leakage: {message}.\nPass --split {self.split} to score these cases anyway."
                )
            log.warning("%s. Its scores on new patients will be lower.", message)
        elif self.split != "unlabeled":
            warn_of_unlabeled_exposure(model.record, cases)
        self._redactor = Redactor(self.dataset)
        self.data = [{"image": self.dataset.root / case.image, "case": case} for case in cases]
        self.cases: list[ReportCase] = []

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.ITERATION_COMPLETED, self._score_output)
        engine.add_event_handler(Events.COMPLETED, self._write_metrics)

    def _score_output(self, engine: Engine) -> None:
        item: Any = engine.state.output
        if item is not None:  # The evaluator has logged the error of a case that failed.
            name = self._redactor.redact_name(item["case"].name)
            self.cases.append(score_prediction(item, self.dataset, item["case"], name, self.units))

    def _write_metrics(self) -> None:
        evaluation = build_evaluation(self.cases, self.dataset, len(self.data) - len(self.cases))
        if evaluation.scores:
            log.info("On %d %s cases:\n%s", len(self.data), self.split, evaluation.table())
            if self.output_dir and distributed.get_rank() == 0:
                evaluation.write(self.output_dir / "metrics.csv")
