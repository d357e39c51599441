import math

import numpy as np
import pytest
from medpy.metric import binary
from scipy.ndimage import gaussian_filter

from monai_semiseg.evaluation.metrics import ClassMetrics, score_case, summarize_metrics


def make_random_mask(shape, seed):
    """Return three values in irregular connected components that touch the array's edges."""
    field = gaussian_filter(np.random.default_rng(seed).normal(size=shape), 1.5)
    return np.digitize(field, np.quantile(field, [0.6, 0.85])).astype(np.uint8)


def compute_medpy_metrics(predicted, reference, spacing):
    return (
        binary.dc(predicted, reference),
        binary.jc(predicted, reference),
        binary.hd95(predicted, reference, spacing),
        binary.asd(predicted, reference, spacing),
    )


def get_metric_values(score):
    return score.dice, score.jaccard, score.hd95, score.asd


@pytest.mark.parametrize("spacing", [(1, 1, 1), (0.625, 1.3, 10)])
@pytest.mark.parametrize("margin", [0, 5])
@pytest.mark.parametrize("order", "CF")
def test_volumes_equal_medpy(spacing, margin, order):
    predicted, reference = (
        np.pad(make_random_mask((24, 19, 11), seed), margin).copy(order) for seed in (0, 1)
    )
    scores = score_case("a", predicted, reference, spacing, [1, 2])
    assert [score.label for score in scores] == [1, 2]
    for score in scores:
        expected = compute_medpy_metrics(predicted == score.label, reference == score.label, spacing)
        assert get_metric_values(score) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("axis", range(3))
def test_one_slice_is_scored_in_2d(axis):
    predicted, reference = make_random_mask((40, 30), 0), make_random_mask((40, 30), 1)
    spacing = np.insert([0.5, 2.0], axis, 9)
    [score] = score_case("a", np.expand_dims(predicted, axis), np.expand_dims(reference, axis), spacing, [1])
    assert get_metric_values(score) == pytest.approx(
        compute_medpy_metrics(predicted == 1, reference == 1, (0.5, 2)), abs=1e-6
    )


def test_equal_masks_have_full_overlap_and_zero_distance():
    mask = make_random_mask((9, 9, 9), 0)
    assert get_metric_values(score_case("a", mask, mask, (1, 1, 1), [1])[0]) == (1, 1, 0, 0)


def test_missed_spurious_and_absent_classes():
    predicted, reference = np.zeros((2, 3, 2, 1), np.uint8)
    reference[0, 0], predicted[1, 1] = 1, 2
    missed, spurious, absent = score_case("a", predicted, reference, (1, 2, 7), [1, 2, 3])
    assert missed == ClassMetrics("a", 1, 0, 0, 5, 5, missed=True)
    assert spurious == ClassMetrics("a", 2, 0, 0, 5, 5, spurious=True)
    assert absent.absent and not absent.missed


def test_small_ignored_region_is_background_in_both_masks():
    predicted = make_random_mask((12, 12, 12), 0)
    reference = predicted.copy()
    reference[..., 9:] = 255
    scores = score_case("a", predicted, reference, (1, 1, 1), [1, 2, 255], ignore=255)
    assert [get_metric_values(score) for score in scores] == [(1, 1, 0, 0)] * 2


def test_broadcastable_shapes_are_rejected():
    with pytest.raises(ValueError, match="do not match"):
        score_case("a", np.ones((4, 4, 1)), np.ones((4, 4, 4)), (1, 1, 1), [1])


def test_summary_averages_cases_then_classes():
    nan_metrics = [math.nan] * 4
    summary = summarize_metrics(
        [
            ClassMetrics("a", 1, 0.8, 0.6, 2, 1),
            ClassMetrics("b", 1, 0, 0, 10, 10, missed=True),
            ClassMetrics("a", 2, 1, 1, 0, 0),
            ClassMetrics("b", 2, *nan_metrics),
            ClassMetrics("a", 3, *nan_metrics),
        ]
    )
    assert (summary.dice, summary.hd95, summary.missed_count, summary.case_count) == pytest.approx(
        (0.7, 3, 1, 2)
    )
    assert [means.case_count for means in summary.classes.values()] == [2, 1, 0]
    assert math.isnan(summarize_metrics([]).dice)


def make_sphere(radius):
    return (np.linalg.norm(np.indices((40, 40, 40)) - 19.5, axis=0) < radius).astype(np.uint8)


def make_partial_reference(annotation):
    """Return a sphere of radius 10, with the value 255 in the voxels that ``annotation`` leaves out."""
    annotated = np.zeros((40, 40, 40), bool)
    match annotation:
        case "scribbles":
            annotated[15:25, 20, 20] = annotated[2, :, 20] = True
        case "every fifth slice":
            annotated[..., ::5] = True
        case "two of three slices":
            annotated[..., ::3] = annotated[..., 1::3] = True
        case "scribble in an ignored box":
            annotated[:] = True
            annotated[8:32, 8:32, 8:32] = False
            annotated[15:25, 20, 20] = True
        case "all but one slice":
            annotated[..., :20] = annotated[..., 21:] = True
        case "all but a margin":
            annotated = make_sphere(9.5) == make_sphere(10.5)
    return np.where(annotated, make_sphere(10), 255)


@pytest.mark.parametrize(
    "annotation", ["scribbles", "every fifth slice", "two of three slices", "scribble in an ignored box"]
)
def test_sparse_reference_has_only_annotated_dice(annotation):
    prediction, reference = make_sphere(7), make_partial_reference(annotation)
    [score] = score_case("a", prediction, reference, (1, 1, 1), [1], ignore=255)
    annotated = reference != 255
    assert score.status == "sparse" and np.isnan(get_metric_values(score)).all()
    assert score.annotated_dice == pytest.approx(binary.dc(prediction[annotated], reference[annotated]))
    summary = summarize_metrics([score, ClassMetrics("b", 1, 0.4, 0.25, 3, 1)])
    assert (summary.dice, summary.case_count, summary.sparse_count) == (0.4, 1, 1)


@pytest.mark.parametrize("annotation", ["all but one slice", "all but a margin"])
def test_reference_with_a_small_ignored_region_is_dense(annotation):
    prediction, reference = make_sphere(7), make_partial_reference(annotation)
    [score] = score_case("a", prediction, reference, (1, 1, 1), [1], ignore=255)
    expected = compute_medpy_metrics((prediction == 1) & (reference != 255), reference == 1, None)
    assert get_metric_values(score) == pytest.approx(expected, abs=1e-6)
