"""Telling scribbles from dense labels of thin structures.

Both are narrow and long. The boundary of a vessel or a wall follows an intensity edge, whereas a scribble
lies inside its structure, so the voxels next to it look like the voxels under it.
"""

from enum import Enum, auto
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from monai_semiseg.dataset.orientation import find_anisotropic_axes
from monai_semiseg.io import Grid

_MAX_WIDTH_VOXELS = 4.0
_MAX_WIDTH_FRACTION = 0.015
"""Of the in-plane image size. It applies to large images, on which wider brushes are used."""
_MIN_LENGTH_VOXELS = 5
_MIN_ELONGATION = 4.0
_EDGE_DISTANCE = 2
"""In voxels: far enough to step over a partial-volume boundary."""
_MIN_EDGE_STRENGTH = 0.25
"""How much the differences across a boundary must exceed those outside it, as a fraction of the latter."""
_MIN_BOUNDARY_RATIO = 1.4
"""The median difference across a boundary over that inside the class: about 1 for a stroke."""


class _Differences(NamedTuple):
    """``(C, N)`` intensity differences within a class, from it to the background, and one step further."""

    inside: np.ndarray
    across: np.ndarray
    outside: np.ndarray


class LabelStyle(Enum):
    """What the shape of a label and the image under it indicate."""

    SOLID = auto()
    THIN_STRUCTURE = auto()
    SCRIBBLE = auto()


def classify_label(image: np.ndarray, label: np.ndarray, grid: Grid) -> LabelStyle:
    """Classify ``label``, an ``(X, Y, Z)`` array of class indices, on its ``(C, X, Y, Z)`` ``image``."""
    slice_axis = max(range(3), key=lambda axis: (grid.shape[axis] == 1, round(grid.spacing[axis], 3), axis))
    plane_axes = [axis for axis in range(3) if axis != slice_axis]
    max_width = max(_MAX_WIDTH_VOXELS, _MAX_WIDTH_FRACTION * min(grid.shape[axis] for axis in plane_axes))
    boxes = {index: box for index, box in enumerate(ndimage.find_objects(label), start=1) if box}
    if not boxes or not all(
        _is_stroke(label[box] == index, plane_axes, max_width) for index, box in boxes.items()
    ):
        return LabelStyle.SOLID
    thin_axes = [axis for axis, is_thick in enumerate(find_anisotropic_axes(grid.spacing)) if not is_thick]
    edge_count = 0
    for class_index, box in boxes.items():
        coordinates = np.argwhere(label[box] == class_index) + [span.start for span in box]
        edge_count += _follows_edge(image, label, coordinates, thin_axes)
    return LabelStyle.THIN_STRUCTURE if 2 * edge_count > len(boxes) else LabelStyle.SCRIBBLE


def _is_stroke(mask: np.ndarray, plane_axes: list[int], max_width: float) -> bool:
    """Return whether most of ``mask`` lies in connected components that are narrow in-plane and long."""
    padded = np.pad(mask, 1)
    perimeter = sum(np.count_nonzero(np.diff(padded, axis=axis)) for axis in plane_axes)
    width = 2 * np.count_nonzero(mask) / perimeter
    if width > max_width:
        return False
    components, _ = ndimage.label(mask, np.ones((3, 3, 3)))
    lengths = np.array(
        [max(span.stop - span.start for span in box) for box in ndimage.find_objects(components)]
    )
    is_long = lengths >= max(_MIN_LENGTH_VOXELS, _MIN_ELONGATION * width)
    return bool(is_long[components[mask] - 1].mean() >= 0.5)


def _follows_edge(image: np.ndarray, label: np.ndarray, coordinates: np.ndarray, axes: list[int]) -> bool:
    """Return whether the boundary of the class at ``coordinates`` lies on an edge along ``axes``."""
    differences = [_sample_differences(image, label, coordinates, axis) for axis in axes]
    if any(any(map(_is_edge, item.across, item.outside, strict=True)) for item in differences):
        return True
    # Amid textured surroundings, the evidence is that the structure itself is more uniform than its boundary.
    across = np.abs(np.hstack([item.across for item in differences]))
    inside = np.abs(np.hstack([item.inside for item in differences]))
    if not (across.size and inside.size):
        return False
    min_ratio = max(_MIN_BOUNDARY_RATIO, 1 + _compute_sampling_margin(inside.shape[1]))
    return bool((np.median(across, axis=1) > min_ratio * np.median(inside, axis=1)).any())


def _sample_differences(
    image: np.ndarray, label: np.ndarray, coordinates: np.ndarray, axis: int
) -> _Differences:
    inside, across, outside = [], [], []
    for direction in (1, -1):
        offset = direction * _EDGE_DISTANCE * np.eye(3, dtype=int)[axis]
        ends = coordinates + 2 * offset
        starts = coordinates[((ends >= 0) & (ends < label.shape)).all(axis=1)]
        start, near, far = (image[:, *(starts + count * offset).T].astype(np.float32) for count in range(3))
        near_classes = label[*(starts + offset).T]
        inside.append((start - near)[:, near_classes == label[*starts.T]])
        across.append((start - near)[:, near_classes == 0])
        outside.append((near - far)[:, near_classes == 0])
    return _Differences(np.hstack(inside), np.hstack(across), np.hstack(outside))


def _compute_sampling_margin(sample_count: int) -> float:
    """Return a bound on the relative error of a statistic of ``sample_count`` noisy differences."""
    return 4 / sample_count**0.5


def _is_edge(across: np.ndarray, outside: np.ndarray) -> bool:
    """Compare the mean difference, which detects faint edges, and the mean magnitude, for either polarity."""
    if not across.size:
        return False
    margin = max(_MIN_EDGE_STRENGTH, _compute_sampling_margin(across.size)) * np.abs(outside).mean()
    return bool(
        abs(across.mean()) > abs(outside.mean()) + margin
        or np.abs(across).mean() > np.abs(outside).mean() + margin
    )
