"""The end of a run: its loss curves, its scores on the held-out cases and its report."""

import csv
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from statistics import median

from monai_semiseg.bundle.predictor import get_sparse_stride, load_predictor
from monai_semiseg.console import log, track_progress
from monai_semiseg.dataset import Case, Dataset
from monai_semiseg.dataset.folds import select_fold
from monai_semiseg.engine import Budget
from monai_semiseg.errors import UserError
from monai_semiseg.evaluation.comparison import CaseDice, Comparison, compare_scores
from monai_semiseg.evaluation.report import MAX_PREDICTIONS_SHOWN, Report, ReportCase, write_report
from monai_semiseg.inference import Predictor
from monai_semiseg.inference.quality import compute_uncertainty
from monai_semiseg.inference.scoring import build_evaluation, score_prediction
from monai_semiseg.io import write_csv
from monai_semiseg.runs import Run, RunRecord
from monai_semiseg.runs.leakage import has_per_file_split, warn_of_unlabeled_exposure
from monai_semiseg.runs.privacy import Redactor

Curves = dict[str, list[tuple[int, float]]]

_DEADLINE_FRACTION, _EXIT_SECONDS = 1.05, 1.5
"""Prediction stops in time for the process to exit within this fraction of a budget in minutes."""
_MAX_RESERVED_FRACTION = 0.25
_REPORT_SECONDS, _SECONDS_PER_PASS = 2.5, 0.1
_MAX_UNCERTAINTY_CASES, _MAX_UNCERTAINTY_SECONDS = 9, 30.0


def _is_past_deadline(budget: Budget) -> bool:
    if budget.minutes is None:
        return False
    return budget.seconds_used + _EXIT_SECONDS > _DEADLINE_FRACTION * 60 * budget.minutes


def write_curves(path: Path, curves: Curves) -> None:
    rows = [(step, name, f"{value:.6g}") for name, curve in curves.items() for step, value in curve]
    write_csv(path, ("step", "term", "value"), rows)


def read_curves(path: Path) -> Curves:
    """Return the curves of ``curves.csv``, as far as it is readable. They are only plotted."""
    curves: Curves = {}
    with suppress(OSError, KeyError, TypeError, ValueError), path.open(encoding="utf-8-sig") as file:
        for row in csv.DictReader(file):
            point = (int(row["step"]), float(row["value"]))
            curves.setdefault(row["term"], []).append(point)
    return curves


class Reporter:
    """Scores a run's model on the held-out cases of ``dataset``, and writes ``report.html``.

    The cases are the training cases of a cross-validated run, or else the validation or the test cases.
    """

    def __init__(
        self, run: Run, record: RunRecord, dataset: Dataset, device: str, allow_custom_code: bool
    ) -> None:
        self.run, self.dataset, self.device, self.allow_custom_code = run, dataset, device, allow_custom_code
        request = record.request or {}
        self.fold_count: int = request.get("folds") or 0
        fold_records = [run.fold(number + 1).read_resumable_record() for number in range(self.fold_count)]
        self._has_per_file_split = all(has_per_file_split(item, dataset) for item in fold_records or [record])
        self.has_baseline = bool(request.get("baseline"))
        self.split, self.held_out = "test", dataset.test
        if self.fold_count:
            self.split, self.held_out = "cross-validated", dataset.training
        elif dataset.validation:
            self.split, self.held_out = "validation", dataset.validation
        self._previews = (dataset.unlabeled or dataset.training)[:MAX_PREDICTIONS_SHOWN]
        self._redactor = Redactor(dataset, [run.root])

    def estimate_seconds(self, tta_count: int, minutes: float | None) -> float:
        """Return how much of a budget in ``minutes`` to reserve, at ``tta_count`` passes over each case."""
        seconds = _REPORT_SECONDS + _SECONDS_PER_PASS * tta_count * len(self.held_out or self._previews)
        return min(seconds, _MAX_RESERVED_FRACTION * 60 * (minutes or 0))

    def has_current_scores(self, record: RunRecord) -> bool:
        """Return whether ``record`` scores exactly the held-out cases and labels that the dataset has now."""
        if record.unscored_case_count:
            return False
        hashes = [self.dataset.compute_case_hash(case) for case in self.held_out]
        if record.held_out_hashes is not None:
            return set(hashes) == set(record.held_out_hashes)
        # Format 1 lists only the cases that have a Dice, which one with an empty label may lack.
        scored_hashes = {score.digest for score in record.scores}
        return scored_hashes <= set(hashes) and all(
            digest in scored_hashes or (case.voxels and not any(case.voxels[1:]))
            for case, digest in zip(self.held_out, hashes, strict=True)
        )

    def iter_leakage_warnings(self, record: RunRecord) -> Iterator[str]:
        """Yield a warning if a format-1 split has scored cases of patients that their model trained on."""
        if not self._has_per_file_split:
            return
        scored = [(fold_run.read_record(), cases) for fold_run, cases in self._iter_folds()]
        leaked = [
            case
            for model, cases in scored or [(record, self.held_out)]
            for case in cases
            if model.was_trained_on(case) or model.was_unlabeled_input(case)
        ]
        if leaked:
            yield (
                f"Data leakage: the model was trained on other scans of the patients of {len(leaked)} of the "
                f"{len(self.held_out)} {self.split} cases, such as "
                f"{self._redactor.redact_name(leaked[0].name)}, so its scores are inflated. Run semiseg-prep "
                "again to split by patient, and train into a new directory."
            )

    def compute_median_uncertainty(self, budget: Budget) -> float:
        """Return the median uncertainty on a few scans that are not held out."""
        predictor, uncertainties = self._load_predictor(self.run), []
        deadline = time.monotonic() + _MAX_UNCERTAINTY_SECONDS
        for case in (self.dataset.unlabeled or self.dataset.training)[:_MAX_UNCERTAINTY_CASES]:
            item = predictor(self.dataset.root / case.image)
            uncertainties.append(compute_uncertainty(item["probabilities"]))
            if _is_past_deadline(budget) or time.monotonic() > deadline:
                break
        return median(uncertainties)

    def write_report(
        self, record: RunRecord, summary: dict[str, str], curves: Curves, budget: Budget | None
    ) -> RunRecord:
        """Write ``report.html``, and return ``record`` with the scores.

        Args:
            summary: the settings, as the report lists them.
            budget: scoring stops when its minutes have passed. There are then no scores at all.
        """
        errors: list[str] = []
        results = self._predict_cases(record, budget, errors)
        hashes = {case.name: self.dataset.compute_case_hash(case) for case in self.held_out}
        unscored_count = len(self.held_out) - len(results) if self.held_out else 0
        scores = []
        if self.held_out:
            warn_of_unlabeled_exposure(record, [] if self.fold_count else self.held_out)
            evaluation = build_evaluation(list(results.values()), self.dataset, unscored_count)
            log.info("On %d %s cases:\n%s", len(self.held_out), self.split, evaluation.table())
        if unscored_count > len(errors):
            errors.append("The time ran out. Run the same command again to score every held-out case.")
            log.warning("%s", errors[-1])
        if not unscored_count:
            for case in self.held_out:
                result, patient = results[case.name], record.hash_patient(case.patient)
                if score := CaseDice.from_metrics(result.name, patient, hashes[case.name], result.scores):
                    scores.append(score)

        dataset = self.dataset
        splits = {
            "Labeled": dataset.training,
            "Unlabeled": dataset.unlabeled,
            "Validation": dataset.validation,
            "Test": dataset.test,
        }
        report = Report(
            title=f"{record.recipe.method} on {dataset.name}",
            data={"Dataset": dataset.name}
            | {f"{name} cases": str(len(cases)) for name, cases in splits.items()},
            plan=summary | {"Steps": f"{record.steps:,}"},
            curves=curves,
            class_names=[label_class.name for label_class in dataset.classes],
            split=self.split if self.held_out else None,
            units=record.units,
            cases=list(results.values()),
            notes=[*self._iter_notes(record), *map(self._redactor.redact_text, errors)],
            baseline=self._compare_with_baseline(scores),
            unscored_count=unscored_count,
            reasons=record.recipe.reasons,
        )
        write_report(self.run.report, report)
        return record.model_copy(
            update={
                "scores": scores,
                "held_out_hashes": list(hashes.values()),
                "unscored_case_count": unscored_count,
            }
        )

    def _load_predictor(self, run: Run) -> Predictor:
        return load_predictor(
            run, device=self.device, sparse_windows=True, allow_custom_code=self.allow_custom_code
        )

    def _iter_predictors(self) -> Iterator[tuple[Predictor, Case]]:
        """Yield each case of the report, with the model that predicts it."""
        if not self.fold_count:
            predictor = self._load_predictor(self.run)
            previews = [case.model_copy(update={"label": None}) for case in self._previews]
            yield from ((predictor, case) for case in self.held_out or previews)
        for fold_run, cases in self._iter_folds():
            predictor = self._load_predictor(fold_run)
            yield from ((predictor, case) for case in cases)

    def _iter_folds(self) -> Iterator[tuple[Run, list[Case]]]:
        """Yield the run of each cross-validation fold, with the cases that it is scored on."""
        for number in range(1, self.fold_count + 1):
            fold = select_fold(self.dataset, (number, self.fold_count), self._has_per_file_split)
            fold_run = self.run.fold(number)
            trained_digests = fold_run.read_finished_record().training_image_hashes
            if any(case.digest in trained_digests for case in fold.validation):
                raise UserError(
                    f"{fold_run.root} was trained on cases of its own fold, because format 1 assigned folds "
                    "by file and not by patient.\nDelete that directory, and repeat the command."
                )
            yield fold_run, fold.validation

    def _predict_cases(
        self, record: RunRecord, budget: Budget | None, errors: list[str]
    ) -> dict[str, ReportCase]:
        """Return the results by case name, and append to ``errors`` the message of each case that fails."""
        results = {}
        case_count = len(self.held_out or self._previews)
        for predictor, case in track_progress(self._iter_predictors(), "Predicting", case_count):
            try:
                item, name = predictor(self.dataset.root / case.image), self._redactor.redact_name(case.name)
                results[case.name] = score_prediction(item, self.dataset, case, name, record.units)
            except UserError as error:
                log.error("%s", error)
                errors.append(str(error))
            if budget and _is_past_deadline(budget):
                break
        return results

    def _compare_with_baseline(self, scores: list[CaseDice]) -> Comparison | None:
        if not (self.has_baseline and scores):
            return None
        baseline = self.run.baseline.read_finished_record()
        if not baseline.scores:
            log.warning("The baseline has no scores to compare with. Run the same command again.")
            return None
        comparison = compare_scores(baseline.scores, scores, ("the baseline", "this run"))
        log.info("Did the unlabeled scans help? %s", comparison.conclusion)
        return comparison

    def _iter_notes(self, record: RunRecord) -> Iterator[str]:
        yield from self.iter_leakage_warnings(record)
        if get_sparse_stride(record.recipe.patch, record.recipe.inference.stride):
            yield (
                "These masks come from sliding windows three quarters of a patch apart. "
                "evaluate.json uses the recipe's own stride."
            )
        if not (self.held_out or self.dataset.unlabeled):
            yield "The model was trained on these cases, so it will do worse on new ones."
        if self.fold_count:
            yield (
                f"Each case is scored by the one of {self.fold_count} models that never saw its patient. "
                "The run's own model, whose curves are shown, was trained on all of them."
            )
