"""Paired comparison of two models on the same cases."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from pydantic import BaseModel, model_validator

from monai_semiseg.errors import UserError
from monai_semiseg.evaluation.metrics import ClassMetrics, summarize_metrics

MIN_PATIENTS = 6
"""With fewer patients, even a win on every patient has a two-sided p-value above 0.05."""
_BOOTSTRAP_SAMPLE_COUNT = 10_000


class CaseDice(BaseModel):
    """The Dice of one held-out case, averaged over its classes."""

    name: str
    patient: str
    digest: str
    """The hash of the scan and its label, so that only scores against the same reference are paired."""
    dice: float | None
    """None if the reference is sparse."""
    annotated_dice: float | None = None
    """For a sparse reference, the Dice on its annotated voxels."""

    @model_validator(mode="after")
    def _validate_one_score(self) -> Self:
        if (self.dice is None) == (self.annotated_dice is None):
            raise ValueError("exactly one of dice and annotated_dice must be set")
        return self

    @classmethod
    def from_metrics(
        cls, name: str, patient: str, digest: str, metrics: Iterable[ClassMetrics]
    ) -> Self | None:
        """Average one case's ``metrics``. Return None if neither mask contains any class."""
        summary = summarize_metrics(metrics)
        if not math.isnan(summary.dice):
            return cls(name=name, patient=patient, digest=digest, dice=summary.dice)
        if not math.isnan(summary.annotated_dice):
            return cls(
                name=name, patient=patient, digest=digest, dice=None, annotated_dice=summary.annotated_dice
            )
        return None

    @property
    def value(self) -> float:
        """Whichever of ``dice`` and ``annotated_dice`` is set."""
        return next(score for score in (self.dice, self.annotated_dice) if score is not None)


@dataclass(frozen=True)
class Comparison:
    """The second model's scores against the first's."""

    names: tuple[str, str]
    pairs: list[tuple[CaseDice, CaseDice]]
    unpaired_count: int
    patients: int
    difference: float
    """The mean of the second score minus the first."""
    interval: tuple[float, float] | None
    """The 95% confidence interval from a bootstrap over patients; None with fewer than ``MIN_PATIENTS``."""
    is_sparse: bool = False
    """Whether the references are sparse, so that the scores are ``annotated_dice``."""
    excluded_sparse_count: int = 0
    """The number of common cases with a sparse reference that are excluded in favor of the dense ones."""

    @property
    def conclusion(self) -> str:
        """One sentence with the result and its confidence interval."""
        first, second = self.names
        units = "points on the annotated voxels of sparse references" if self.is_sparse else "Dice points"
        difference = f"{second} scores {100 * self.difference:+.2f} {units} against {first}"
        if self.interval is None:
            sample_size = f"{self.patients} of the {MIN_PATIENTS} patients needed"
            return f"Too few cases to tell: {difference}, on {sample_size}."
        low, high = self.interval
        if low > 0:
            result = f"{second} is better"
        elif high < 0:
            result = f"{first} is better"
        else:
            result = "No clear difference"
        interval = f"95% interval {100 * low:+.2f} to {100 * high:+.2f}"
        return f"{result}: {difference} ({interval}, {self.patients} patients)."

    def table(self) -> str:
        """Format each case's scores as aligned text, in ascending order of their difference."""
        width = max(len("Case"), *(len(first.name) for first, _ in self.pairs))
        lines = [f"A is {self.names[0]}, B is {self.names[1]}."]
        if self.is_sparse:
            lines.append(
                "The references are sparse: the scores cover annotated voxels, not whole structures."
            )
        lines.append(f"{'Case':{width}}       A       B    B - A")
        for first, second in sorted(self.pairs, key=lambda pair: pair[1].value - pair[0].value):
            difference = second.value - first.value
            lines.append(f"{first.name:{width}}  {first.value:.4f}  {second.value:.4f}  {difference:+.4f}")
        if self.unpaired_count:
            lines.append(f"{self.unpaired_count} score(s) exist in only one run and are excluded.")
        if self.excluded_sparse_count:
            lines.append(f"{self.excluded_sparse_count} case(s) have a sparse reference and are excluded.")
        return "\n".join(lines)


def compare_scores(
    first: Sequence[CaseDice], second: Sequence[CaseDice], names: tuple[str, str]
) -> Comparison:
    """Pair the cases by ``digest``, and bootstrap the mean difference over patients.

    Cases with a sparse reference are used only if there is no common case with a dense one.
    """
    second_by_digest = {case.digest: case for case in second}
    common_pairs = [
        (case, second_by_digest[case.digest]) for case in first if case.digest in second_by_digest
    ]
    if not common_pairs:
        raise UserError(
            f"{names[0]} and {names[1]} were scored on no common case.\n"
            "Train both on one dataset that has held-out cases, or both with --folds."
        )
    dense_pairs = [pair for pair in common_pairs if all(case.dice is not None for case in pair)]
    pairs = dense_pairs or common_pairs
    differences_by_patient = defaultdict(list)
    for first_case, second_case in pairs:
        differences_by_patient[first_case.patient].append(second_case.value - first_case.value)
    sums = np.array([sum(differences) for differences in differences_by_patient.values()])
    counts = np.array([len(differences) for differences in differences_by_patient.values()])
    return Comparison(
        names,
        pairs,
        unpaired_count=len(first) + len(second) - 2 * len(common_pairs),
        patients=len(sums),
        difference=float(sums.sum() / counts.sum()),
        interval=_bootstrap_interval(sums, counts) if len(sums) >= MIN_PATIENTS else None,
        is_sparse=not dense_pairs,
        excluded_sparse_count=len(common_pairs) - len(pairs),
    )


def _bootstrap_interval(sums: np.ndarray, counts: np.ndarray) -> tuple[float, float]:
    """Return the 95% percentile interval of the mean, from each patient's sum and count of differences."""
    samples = np.random.default_rng(0).integers(len(sums), size=(_BOOTSTRAP_SAMPLE_COUNT, len(sums)))
    low, high = np.percentile(sums[samples].sum(1) / counts[samples].sum(1), [2.5, 97.5])
    return float(low), float(high)
