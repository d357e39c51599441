"""Selecting the slices that an overlay shows."""

import numpy as np

from monai_semiseg.dataset.orientation import find_anisotropic_axes

_MAX_ASPECT_RATIO = 3
"""The orthogonal views of a thinner slab are too elongated to share a row with its in-plane view."""


def select_slices(
    prediction: np.ndarray,
    reference: np.ndarray,
    spacing: np.ndarray,
    max_count: int,
    ignore: int | None,
    show_errors: bool,
) -> list[tuple[int, int]]:
    """Return up to ``max_count`` pairs of ``(axis, slice index)`` that show the most of every class.

    An anisotropic volume or a thin slab gets several parallel slices; any other volume gets one per axis.

    Args:
        show_errors: Also prefer slices where ``prediction`` and ``reference`` differ.
    """
    if 1 in prediction.shape:
        return [(prediction.shape.index(1), 0)]
    slice_scores = _score_slices(prediction, reference, ignore, show_errors)
    extents = spacing * prediction.shape
    if any(find_anisotropic_axes(spacing)):
        axis = int(spacing.argmax())
    elif np.median(extents) > _MAX_ASPECT_RATIO * extents.min():
        axis = int(extents.argmin())
    else:
        return [(axis, int(slice_scores[axis].argmax())) for axis in range(min(max_count, 3))]
    nonempty_indices = np.flatnonzero(slice_scores[axis])
    index_groups = np.array_split(nonempty_indices, min(max_count, len(nonempty_indices)))
    return [(axis, int(indices[slice_scores[axis][indices].argmax()])) for indices in index_groups]


def _score_slices(
    prediction: np.ndarray, reference: np.ndarray, ignore: int | None, show_errors: bool
) -> list[np.ndarray]:
    """Return a score per slice for each axis. Each class has equal weight, whatever its volume."""
    foreground = (prediction != 0) | (reference != 0)
    if ignore is not None:
        foreground &= reference != ignore
    coordinates = np.unravel_index(np.flatnonzero(foreground), prediction.shape)
    if not len(coordinates[0]):  # Without foreground, prefer the central slices.
        return [1 / (1 + np.abs(np.arange(length) - length // 2)) for length in prediction.shape]

    prediction_values, reference_values = prediction[coordinates], reference[coordinates]
    regions = [
        (prediction_values == class_index) | (reference_values == class_index)
        for class_index in np.union1d(prediction_values, reference_values)
        if class_index
    ]
    if show_errors:
        regions.append(prediction_values != reference_values)
    slice_scores = [np.zeros(length) for length in prediction.shape]
    for axis, length in enumerate(prediction.shape):
        for region in regions:
            areas = np.bincount(coordinates[axis][region], minlength=length)
            slice_scores[axis] += np.sqrt(areas / areas.max(initial=1))
    return slice_scores
