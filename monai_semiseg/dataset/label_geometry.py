"""The position, the thickness and the small connected components of each class in one label map."""

import math
from collections.abc import Iterator

import numpy as np
from scipy import ndimage
from skimage.measure import block_reduce

from monai_semiseg.dataset.components import Box, iter_class_boxes, label_components
from monai_semiseg.dataset.manifest import IGNORE
from monai_semiseg.dataset.orientation import find_anisotropic_axes

_MAX_FILL_VOXELS = 1_000_000
_MIN_COMPONENT_VOXELS = 7
"""A voxel and its six neighbors. Smaller components are annotation noise."""
_MAX_GYRATION_RATIO = 1.17
"""A compact component's radius of gyration is at most this many times that of a ball of equal volume."""
_MAX_EXAMINED_COMPONENTS = 1000


def compute_centroids(label: np.ndarray) -> dict[int, np.ndarray]:
    """Return the centroid of each class index in ``label``, from -0.5 to 0.5 across each of its 3 axes."""
    centroids = {}
    for class_index, box, mask in _iter_class_masks(label):
        profiles = [mask.sum(tuple({0, 1, 2} - {axis}), dtype=np.int32) for axis in range(3)]
        position = [
            np.average(span.start + np.arange(len(profile)) + 0.5, weights=profile)
            for span, profile in zip(box, profiles, strict=True)
        ]
        centroids[class_index] = np.divide(position, label.shape) - 0.5
    return centroids


def compute_thicknesses(label: np.ndarray, spacing: np.ndarray) -> dict[int, float]:
    """Return twice the volume over the surface of each class index, along the axes that ``spacing`` has."""
    thicknesses = {}
    for class_index, _, mask in _iter_class_masks(label):
        surface = sum(np.count_nonzero(np.diff(mask, axis=axis)) / size for axis, size in enumerate(spacing))
        thicknesses[class_index] = 2 * np.count_nonzero(mask) / max(surface, 1e-9)
    return thicknesses


def compute_component_diameters(label: np.ndarray, spacing: np.ndarray) -> dict[int, list[float]]:
    """Return the diameters of each class's compact connected components, except its largest component.

    Lesions are compact. The fragments that thresholding or a brush leaves beside a structure are irregular
    or smaller than ``_MIN_COMPONENT_VOXELS``. Anisotropic axes and axes of size 1 are projected out.
    """
    axes = [axis for axis, is_coarse in enumerate(find_anisotropic_axes(spacing)) if not is_coarse]
    axes = [axis for axis in axes if label.shape[axis] > 1]
    axes = axes if len(axes) > 1 else [0, 1]
    diameters = {}
    for class_index, _, mask in _iter_class_masks(label):
        components, voxel_counts = label_components(mask)
        boxes = ndimage.find_objects(components)
        by_size = np.argsort(voxel_counts)[:-1]  # The thickness accounts for the largest component.
        candidates = by_size[voxel_counts[by_size] >= _MIN_COMPONENT_VOXELS][:_MAX_EXAMINED_COMPONENTS]
        measured = (
            _compute_compact_diameter(components[boxes[i]] == i + 1, spacing, axes) for i in candidates
        )
        diameters[class_index] = list(filter(math.isfinite, measured))
    return diameters


def fill_unannotated(label: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """Return ``label`` with each ``IGNORE`` voxel set to the class of the nearest annotated voxel.

    This estimates the dense label behind sparse slices or scribbles. A large label is searched on a coarser
    grid, which bounds time and memory.
    """
    is_unannotated = label == IGNORE
    if not is_unannotated.any() or is_unannotated.all():
        return label
    factors = np.ones(3, dtype=int)
    while np.prod(coarse_shape := np.ceil(label.shape / factors)) > _MAX_FILL_VOXELS:
        factors[np.where(coarse_shape > 1, factors * spacing, np.inf).argmin()] += 1
    # Adding 1 wraps IGNORE to 0, so that the maximum of a block is an annotated voxel if it has one.
    coarse = block_reduce(label + np.uint8(1), tuple(factors), np.max)
    nearest = ndimage.distance_transform_edt(
        coarse == 0, sampling=factors * spacing, return_distances=False, return_indices=True
    )
    filled = coarse[tuple(nearest)] - np.uint8(1)
    block_indices = [np.arange(size) // factor for size, factor in zip(label.shape, factors, strict=True)]
    return np.where(is_unannotated, filled[np.ix_(*block_indices)], label)


def _iter_class_masks(label: np.ndarray) -> Iterator[tuple[int, Box, np.ndarray]]:
    """Yield each foreground class index, its bounding box with a margin of one voxel, and its mask there."""
    for class_index, box in iter_class_boxes(label):
        yield class_index, box, label[box] == class_index


def _compute_compact_diameter(component: np.ndarray, spacing: np.ndarray, axes: list[int]) -> float:
    """Return the diameter of the ball or disc with the size of ``component``; ``inf`` if it is irregular."""
    spatial_dims, spacing = len(axes), spacing[axes]
    indices = np.argwhere(component.any(axis=tuple({0, 1, 2} - {*axes})))
    unit_ball_size = 4 / 3 * math.pi if spatial_dims == 3 else math.pi
    radius = (len(indices) * np.prod(spacing) / unit_ball_size) ** (1 / spatial_dims)
    # A voxel has a variance of 1/12 along each axis, and a ball one of radius² / (spatial_dims + 2).
    variance = np.mean((indices.var(axis=0) + 1 / 12) * spacing**2)
    gyration_ratio = math.sqrt(variance * (spatial_dims + 2)) / radius
    return float(2 * radius) if gyration_ratio <= _MAX_GYRATION_RATIO else math.inf
