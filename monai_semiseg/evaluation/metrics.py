"""Overlap and surface distance metrics between two masks, as medpy defines them."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from monai_semiseg.evaluation.sparsity import is_sparse_reference
from monai_semiseg.io import Grid

METRICS = ("dice", "jaccard", "hd95", "asd")


@dataclass(frozen=True)
class ClassMetrics:
    """The metrics of one class in one case. All four are NaN if it is ``absent`` or ``sparse``."""

    case: str
    label: int
    dice: float = math.nan
    jaccard: float = math.nan
    hd95: float = math.nan
    asd: float = math.nan
    missed: bool = False
    """The reference contains the class and the prediction does not."""
    spurious: bool = False
    """The prediction contains the class and the reference does not."""
    sparse: bool = False
    """The reference is sparsely annotated, so only ``annotated_dice`` is measured."""
    annotated_dice: float | None = None
    """For a sparse reference, the Dice on its annotated voxels. It is not the Dice of the structure."""

    @property
    def absent(self) -> bool:
        """Whether neither the prediction nor its dense reference contains the class."""
        return math.isnan(self.dice) and not self.sparse

    @property
    def is_present(self) -> bool:
        """Whether either mask contains the class within the annotated voxels."""
        return not math.isnan(self.dice if self.annotated_dice is None else self.annotated_dice)

    @property
    def status(self) -> str:
        """The value of the CSV column ``status``."""
        flags = ("sparse", "missed", "spurious", "absent")
        return next((flag for flag in flags if getattr(self, flag)), "found")


@dataclass(frozen=True)
class MeanMetrics:
    """The means over ``case_count`` dense references, and ``annotated_dice`` over ``sparse_count`` others.

    A mean over no case is NaN.
    """

    dice: float
    jaccard: float
    hd95: float
    asd: float
    annotated_dice: float
    case_count: int
    sparse_count: int
    missed_count: int
    spurious_count: int


@dataclass(frozen=True)
class Summary(MeanMetrics):
    """The macro average of the class means in ``classes``."""

    classes: dict[int, MeanMetrics]


def select_units(requested_units: str, grid: Grid, is_2d_image: bool) -> tuple[str, tuple[float, ...]]:
    """Return the units of a case's distances and the spacing that gives them.

    ``"mm"`` needs a ``grid`` with a physical spacing. A 2D image file is always measured in pixels.
    """
    if is_2d_image:
        return "pixel", (1, 1, 1)
    if requested_units == "mm" and grid.has_spacing:
        return "mm", tuple(grid.spacing)
    return "voxel", (1, 1, 1)


def score_case(
    name: str,
    predicted: np.ndarray,
    reference: np.ndarray,
    spacing: Sequence[float] | np.ndarray,
    labels: Iterable[int],
    ignore: int | None = None,
) -> list[ClassMetrics]:
    """Score each of ``labels`` in two masks of equal shape. Distances are in the units of ``spacing``.

    Axes of length 1 are dropped, so a single slice is scored in 2D. Voxels where ``reference`` equals
    ``ignore`` count as background in both masks; if they make it sparse, only ``annotated_dice`` is measured.
    A class that only one mask contains scores zero overlap, and the image diagonal as its distances.

    >>> mask = np.array([[0, 1, 1], [0, 1, 1]])
    >>> score_case("a", mask, mask, (1, 1), [1])[0].dice
    1.0
    """
    if predicted.shape != reference.shape or len(spacing) != reference.ndim:
        raise ValueError(
            f"{name}: the prediction's shape {predicted.shape}, the reference's shape {reference.shape} "
            f"and the spacing {tuple(spacing)} do not match"
        )
    spacing = np.asarray(spacing, dtype=float)[np.array(reference.shape) > 1]
    predicted, reference = predicted.squeeze(), reference.squeeze()
    if ignore is not None:
        predicted = predicted * (reference != ignore)
    labels = [int(label) for label in labels if label != ignore]
    if is_sparse_reference(reference, ignore):
        return [_score_sparse_class(name, label, predicted == label, reference == label) for label in labels]
    return [_score_class(name, label, predicted == label, reference == label, spacing) for label in labels]


def summarize_metrics(scores: Iterable[ClassMetrics], *, with_distances: bool = True) -> Summary:
    """Average each class over its cases, then average the classes.

    Args:
        with_distances: False makes the mean distances NaN, for cases that differ in their units.
    """
    scores = list(scores)
    scores_by_label = defaultdict(list)
    for score in scores:
        scores_by_label[score.label].append(score)
    classes = {
        label: _aggregate_metrics(class_scores, class_scores, with_distances)
        for label, class_scores in sorted(scores_by_label.items())
    }
    overall = _aggregate_metrics(list(classes.values()), scores, with_distances)
    return Summary(**vars(overall), classes=classes)


def _aggregate_metrics(
    rows: Sequence[ClassMetrics | MeanMetrics], scores: Sequence[ClassMetrics], with_distances: bool
) -> MeanMetrics:
    """Average each metric over the ``rows`` where it is a number, and take the counts from ``scores``."""

    def compute_mean(metric: str) -> float:
        values = [getattr(row, metric) for row in rows]
        values = [value for value in values if value is not None and not math.isnan(value)]
        return fmean(values) if values else math.nan

    return MeanMetrics(
        dice=compute_mean("dice"),
        jaccard=compute_mean("jaccard"),
        hd95=compute_mean("hd95") if with_distances else math.nan,
        asd=compute_mean("asd") if with_distances else math.nan,
        annotated_dice=compute_mean("annotated_dice"),
        case_count=len({score.case for score in scores if not math.isnan(score.dice)}),
        sparse_count=len({score.case for score in scores if score.sparse}),
        missed_count=sum(score.status == "missed" for score in scores),
        spurious_count=sum(score.status == "spurious" for score in scores),
    )


def _score_sparse_class(case: str, label: int, prediction: np.ndarray, reference: np.ndarray) -> ClassMetrics:
    prediction_count, reference_count = int(np.count_nonzero(prediction)), int(np.count_nonzero(reference))
    if not prediction_count and not reference_count:
        return ClassMetrics(case, label, sparse=True, annotated_dice=math.nan)
    annotated_dice = 2 * int(np.count_nonzero(prediction & reference)) / (prediction_count + reference_count)
    return ClassMetrics(
        case,
        label,
        missed=not prediction_count,
        spurious=not reference_count,
        sparse=True,
        annotated_dice=annotated_dice,
    )


def _score_class(
    case: str, label: int, prediction: np.ndarray, reference: np.ndarray, spacing: np.ndarray
) -> ClassMetrics:
    prediction_count, reference_count = int(np.count_nonzero(prediction)), int(np.count_nonzero(reference))
    if not prediction_count and not reference_count:
        return ClassMetrics(case, label)
    if not prediction_count or not reference_count:
        diagonal = float(np.linalg.norm(spacing * reference.shape))
        return ClassMetrics(
            case,
            label,
            0.0,
            0.0,
            diagonal,
            diagonal,
            missed=not prediction_count,
            spurious=not reference_count,
        )

    bounding_box = _compute_bounding_box(prediction | reference)
    prediction, reference = prediction[bounding_box], reference[bounding_box]
    intersection_count = int(np.count_nonzero(prediction & reference))
    prediction_surface, reference_surface = _extract_surface(prediction), _extract_surface(reference)
    distances_to_reference = _compute_surface_distances(prediction_surface, reference_surface, spacing)
    distances_to_prediction = _compute_surface_distances(reference_surface, prediction_surface, spacing)
    return ClassMetrics(
        case,
        label,
        dice=2 * intersection_count / (prediction_count + reference_count),
        jaccard=intersection_count / (prediction_count + reference_count - intersection_count),
        hd95=float(np.percentile(np.concatenate([distances_to_reference, distances_to_prediction]), 95)),
        asd=float(distances_to_reference.mean()),
    )


def _compute_bounding_box(mask: np.ndarray) -> tuple[slice, ...]:
    """Return the bounding box of a non-empty ``mask``."""
    bounding_box: list[slice] = []
    for axis in range(mask.ndim):
        other_axes = tuple(other for other in range(mask.ndim) if other != axis)
        indices = np.flatnonzero(mask[tuple(bounding_box)].any(axis=other_axes))
        bounding_box.append(slice(indices[0], indices[-1] + 1))
    return tuple(bounding_box)


def _extract_surface(mask: np.ndarray) -> np.ndarray:
    """Return ``mask`` minus its erosion by face neighbors. Voxels outside the array count as background."""
    padded = np.pad(mask, 1)
    eroded = mask.copy(order="K")
    for axis in range(mask.ndim):
        for shifted in (slice(None, -2), slice(2, None)):
            eroded &= padded[tuple(shifted if other == axis else slice(1, -1) for other in range(mask.ndim))]
    return mask ^ eroded


def _compute_surface_distances(source: np.ndarray, target: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """Return the distance from each voxel of ``source`` to the nearest of ``target``, in arbitrary order."""
    from scipy.spatial import KDTree  # Slow to import, and a report needs only the means.

    tree = KDTree(
        _compute_coordinates(target, spacing), leafsize=32, balanced_tree=False, compact_nodes=False
    )
    nonzero_distances = tree.query(_compute_coordinates(source & ~target, spacing))[0]
    return np.concatenate([nonzero_distances, np.zeros(np.count_nonzero(source & target))])


def _compute_coordinates(mask: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """Return ``np.argwhere(mask) * spacing``, several times faster than that expression."""
    return np.column_stack(np.unravel_index(np.flatnonzero(mask), mask.shape)) * spacing
