import numpy as np
import pytest
from scipy import stats

from monai_semiseg import UserError
from monai_semiseg.evaluation.comparison import CaseDice, compare_scores
from monai_semiseg.evaluation.metrics import ClassMetrics

DIFFERENCES = np.random.default_rng(0).normal(0.02, 0.02, 20)


def make_scores(values, scans_per_patient=1):
    return [
        CaseDice(name=f"c{index}", patient=f"p{index // scans_per_patient}", digest=str(index), dice=value)
        for index, value in enumerate(np.repeat(values, scans_per_patient))
    ]


def make_sparse_score(name, value):
    return CaseDice.from_metrics(name, name, name, [ClassMetrics(name, 1, sparse=True, annotated_dice=value)])


def compare_differences(differences, scans_per_patient=1):
    first = make_scores(np.zeros(len(differences)), scans_per_patient)
    return compare_scores(first, make_scores(differences, scans_per_patient)[::-1], ("a", "b"))


def test_interval_equals_scipy_bootstrap():
    expected = stats.bootstrap([DIFFERENCES], np.mean, method="percentile", rng=1).confidence_interval
    comparison = compare_differences(DIFFERENCES)
    assert comparison.difference == pytest.approx(DIFFERENCES.mean())
    assert comparison.interval == pytest.approx(expected, abs=5e-4)


def test_repeated_scans_of_a_patient_do_not_narrow_the_interval():
    expected = compare_differences(DIFFERENCES).interval
    assert compare_differences(DIFFERENCES, 5).interval == pytest.approx(expected, abs=5e-4)


@pytest.mark.parametrize(
    ("differences", "scans_per_patient", "expected"),
    [
        (DIFFERENCES, 1, "b is better"),
        (-DIFFERENCES, 1, "a is better"),
        (DIFFERENCES - DIFFERENCES.mean(), 1, "No clear difference"),
        (np.zeros(9), 1, "No clear difference"),
        (np.full(5, 0.3), 4, "Too few cases to tell"),
    ],
)
def test_conclusion_follows_the_interval(differences, scans_per_patient, expected):
    assert compare_differences(differences, scans_per_patient).conclusion.startswith(expected)


def test_only_scores_against_the_same_reference_are_paired():
    scores = make_scores(DIFFERENCES)
    assert "2 score(s) exist in only one run" in compare_scores(scores, scores[2:], ("a", "b")).table()
    with pytest.raises(UserError, match="no common case"):
        compare_scores(scores[:2], scores[2:], ("a", "b"))


def test_sparse_scores_are_not_stored_or_compared_as_dice():
    first, second = make_sparse_score("x", 0.9), make_sparse_score("x", 0.95)
    assert (second.dice, second.annotated_dice) == (None, 0.95)
    assert CaseDice.model_validate_json(second.model_dump_json()) == second
    comparison = compare_scores([first], [second], ("a", "b"))
    assert comparison.difference == pytest.approx(0.05)
    for text in (comparison.table(), comparison.conclusion):
        assert "sparse" in text and "Dice" not in text


def test_sparse_scores_are_excluded_if_there_are_dense_ones():
    first = [*make_scores([0.5]), make_sparse_score("x", 0.1)]
    second = [*make_scores([0.4]), make_sparse_score("x", 0.9)]
    comparison = compare_scores(first, second, ("a", "b"))
    assert comparison.difference == pytest.approx(-0.1)
    assert "1 case(s) have a sparse reference" in comparison.table()


def test_case_without_any_class_has_no_score():
    assert CaseDice.from_metrics("a", "a", "a", [ClassMetrics("a", 1)]) is None
