"""Connected components of ``(X, Y, Z)`` label maps, and their removal."""

import math
from collections.abc import Iterator, Mapping
from itertools import product
from typing import TYPE_CHECKING

import numpy as np
from scipy import ndimage

from monai_semiseg.dataset.manifest import IGNORE

if TYPE_CHECKING:
    from monai_semiseg.dataset.class_statistics import ClassStatistics

ALL_FOREGROUND = 0
"""The key of the statistics of all foreground classes together, if there are several."""
_FULL_CONNECTIVITY = np.ones((3, 3, 3), bool)
_CHUNK_VOXELS = 10_000_000
_UINT8_VALUES = 256

Box = tuple[slice, ...]


def label_components(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a map of the 26-connected components of ``mask``, numbered from 1, and their voxel counts."""
    components, count = ndimage.label(mask, _FULL_CONNECTIVITY)
    sizes = np.zeros(count + 1, np.int64)
    for chunk in np.array_split(components, 1 + components.size // _CHUNK_VOXELS):
        sizes += np.bincount(chunk[chunk > 0], minlength=count + 1)
    return components, sizes[1:]


def iter_class_boxes(label_map: np.ndarray) -> Iterator[tuple[int, Box]]:
    """Yield each foreground class in ``label_map`` with its bounding box, padded by one voxel."""
    for class_index, box in enumerate(ndimage.find_objects(label_map, IGNORE - 1), start=1):
        if box:
            yield class_index, tuple(slice(max(span.start - 1, 0), span.stop + 1) for span in box)


def count_pairs(
    components: np.ndarray, class_indices: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the component, the class and the count of each distinct pair in two parallel arrays."""
    pairs, counts = np.unique(components.astype(np.int64) * _UINT8_VALUES + class_indices, return_counts=True)
    return pairs // _UINT8_VALUES, pairs % _UINT8_VALUES, counts


def merge_small_components(label_map: np.ndarray, min_voxels: Mapping[int, float]) -> np.ndarray:
    """Assign each component below its class's ``min_voxels`` to the surrounding class.

    The largest component of each class is always kept.
    """
    merged = label_map.copy()
    for class_index, box in iter_class_boxes(label_map):
        if class_index not in min_voxels:
            continue
        components, sizes = label_components(label_map[box] == class_index)
        is_small = np.r_[False, (sizes < min_voxels[class_index]) & (sizes < sizes.max())]
        if is_small.any():
            coordinates = np.unravel_index(np.flatnonzero(is_small[components]), components.shape)
            surrounding = _find_surrounding_classes(label_map[box], coordinates, components[coordinates])
            merged[box][coordinates] = surrounding
        del components  # Frees it before the next class's map is allocated.
    return merged


def keep_largest_components(label_map: np.ndarray, statistics: Mapping[int, ClassStatistics]) -> np.ndarray:
    """Filter a pseudo-label: keep only the largest component of each class that is a single organ."""
    min_voxels = {class_index: math.inf for class_index, entry in statistics.items() if entry.is_single_organ}
    if min_voxels.pop(ALL_FOREGROUND, None) and label_map.any():
        components, sizes = label_components(label_map > 0)
        label_map = label_map * (components == sizes.argmax() + 1)
    return merge_small_components(label_map, min_voxels)


def _find_surrounding_classes(
    label_map: np.ndarray, coordinates: tuple[np.ndarray, ...], voxel_components: np.ndarray
) -> np.ndarray:
    """For each voxel at ``coordinates``, return the class that shares the most faces with its component."""
    voxel_classes = label_map[coordinates]
    face_components, face_classes = [], []
    for axis, step in product(range(label_map.ndim), (-1, 1)):
        neighbors = list(coordinates)
        neighbors[axis] = (coordinates[axis] + step).clip(0, label_map.shape[axis] - 1)
        neighbor_classes = label_map[tuple(neighbors)]
        is_boundary = neighbor_classes != voxel_classes
        face_components.append(voxel_components[is_boundary])
        face_classes.append(neighbor_classes[is_boundary])
    components, classes, face_counts = count_pairs(
        np.concatenate(face_components), np.concatenate(face_classes)
    )
    order = np.lexsort((-face_counts, components))  # By component, and within it the most faces first.
    return classes[order][np.searchsorted(components[order], voxel_components)]
