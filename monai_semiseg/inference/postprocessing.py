"""Post-processing: removing small connected components that are unlikely to be true objects."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from monai.transforms import Transform
from pydantic import SkipValidation, validate_call
from scipy import ndimage
from torch import Tensor

from monai_semiseg.dataset.class_statistics import SMALL_COMPONENT_FRACTION, ClassStatistics, get_voxel_size
from monai_semiseg.dataset.components import (
    ALL_FOREGROUND,
    count_pairs,
    iter_class_boxes,
    label_components,
    merge_small_components,
)
from monai_semiseg.transforms.grid import get_resampling_plan
from monai_semiseg.transforms.top_k import Voxels, iter_chunks

_CONFIDENCE_THRESHOLD = 0.75
"""The model is confident of a component if one of its voxels has at least this probability."""
_MIN_EVIDENCE_LABELS = 5
_MIN_EVIDENCE_OBSERVATIONS = 18
"""Minimum number of single-component observations (labels × connected classes) to overrule the model."""
_FRAGMENT_FRACTION = 0.2
"""Maximum size of a fragment, as a fraction of the smallest foreground in the training labels."""
_ANY_FOREGROUND = 255
"""In a map of confident classes: confidently foreground, but of an uncertain class."""


@dataclass(frozen=True)
class Removal:
    """What post-processing removed from one class."""

    voxel_count: int = 0
    component_count: int = 0
    was_confident: bool = False


class DropStraysd(Transform):
    """Remove small components from ``pred`` in classes that were single-component in every training label.

    A class with a variable location, such as a lesion, is never changed. In the others, a component that the
    model is confident of is kept, except in :func:`find_single_component_classes`.
    ``pred`` must be on the source grid and ``probabilities`` on the grid of ``image``. The added key
    ``removed`` maps class indices to their :class:`Removal`.
    """

    @validate_call
    def __init__(self, model: SkipValidation[Any], enabled: bool = True) -> None:
        self.statistics = model.record.class_statistics if enabled else {}
        label_count = len(model.record.cases["labelled"])
        self.single_component_classes = find_single_component_classes(self.statistics, label_count)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        item = {**data, "removed": {}}
        if not any(entry.is_single_organ for entry in self.statistics.values()):
            return item
        scan, label_map = data["scan"], data["pred"][0].numpy()
        voxel_size = get_voxel_size(scan.grid, scan.is_2d_image)
        cleaned = remove_small_components(label_map, voxel_size, self.statistics)
        is_changed = cleaned != label_map
        if not is_changed.any():
            return item
        confident_classes = compute_confident_classes(data["probabilities"])
        confident_classes = get_resampling_plan(data["image"]).resample_to_source(confident_classes)
        [box] = ndimage.find_objects(is_changed.view(np.uint8))
        item["removed"] = self._restore_confident_components(
            label_map[box], cleaned[box], confident_classes[0].numpy()[box]
        )
        item["pred"] = torch.from_numpy(cleaned)[None]
        return item

    def _restore_confident_components(
        self, original: np.ndarray, cleaned: np.ndarray, confident_classes: np.ndarray
    ) -> dict[int, Removal]:
        """Undo, in ``cleaned``, each removal that lacks evidence, and return the others by class."""
        is_changed = cleaned != original
        is_confident = (confident_classes == original) | ((cleaned == 0) & (confident_classes != 0))
        is_confident &= is_changed
        is_protected = is_confident & ~np.isin(original, list(self.single_component_classes))
        if is_protected.any():
            regions, _ = label_components(is_changed)
            is_restored = np.isin(regions, np.unique(regions[is_protected]))
            cleaned[is_restored] = original[is_restored]
            is_changed &= ~is_restored
        removed_classes, removals = original * is_changed, {}
        for class_index, box in iter_class_boxes(removed_classes):
            mask = removed_classes[box] == class_index
            _, sizes = label_components(mask)
            removals[class_index] = Removal(int(sizes.sum()), len(sizes), bool(is_confident[box][mask].any()))
        return removals


def find_single_component_classes(statistics: Mapping[int, ClassStatistics], label_count: int) -> set[int]:
    """Return the classes whose labels are enough evidence of a single component to overrule the model.

    Each label is one observation. Where several single organs always form one connected structure, as the
    chambers of a heart do, each label is one observation per organ.

    Args:
        label_count: the number of training labels. It stands in for the ``single_component_count`` of a
            format-1 run. Those statistics ignore small satellites, so only connected structures qualify.
    """
    organs = {class_index: entry for class_index, entry in statistics.items() if entry.is_single_organ}
    is_connected_structure = organs.pop(ALL_FOREGROUND, None) is not None and len(organs) > 1
    observations_per_label = len(organs) if is_connected_structure else 1
    min_labels = max(_MIN_EVIDENCE_LABELS, _MIN_EVIDENCE_OBSERVATIONS / observations_per_label)
    default_count = label_count if is_connected_structure else 0
    return {
        class_index
        for class_index, entry in organs.items()
        if (default_count if entry.single_component_count is None else entry.single_component_count)
        >= min_labels
    }


def compute_confident_classes(probabilities: Voxels) -> Tensor:
    """Return ``(1, X, Y, Z)`` uint8: each voxel's confident class, or else ``_ANY_FOREGROUND``, or else 0."""
    shape = probabilities.shape[1:]
    confident_classes = torch.empty((1, *shape), dtype=torch.uint8)
    for chunk in iter_chunks(shape):
        scores = probabilities[:, chunk]
        maxima, argmax = scores.max(0)
        fallback = (1 - scores[0] >= _CONFIDENCE_THRESHOLD) * _ANY_FOREGROUND
        confident_classes[0, chunk] = torch.where(maxima >= _CONFIDENCE_THRESHOLD, argmax, fallback)
    return confident_classes


def remove_small_components(
    label_map: np.ndarray, voxel_size: float, statistics: Mapping[int, ClassStatistics]
) -> np.ndarray:
    """Return ``label_map`` without fragments and small components, whatever the model's confidence."""
    min_voxels = {
        class_index: entry.min_component_size / voxel_size
        for class_index, entry in statistics.items()
        if entry.is_single_organ
    }
    if ALL_FOREGROUND in min_voxels:
        label_map = _remove_fragments(label_map, voxel_size, statistics)
    return merge_small_components(label_map, min_voxels)


def _remove_fragments(
    label_map: np.ndarray, voxel_size: float, statistics: Mapping[int, ClassStatistics]
) -> np.ndarray:
    """Remove foreground components that cannot be a second instance of a structure of several classes.

    Such a fragment is much smaller than any training foreground, has only some of the main component's
    classes, and has less of each than any training label.
    """
    components, sizes = label_components(label_map > 0)
    if len(sizes) < 2:
        return label_map
    main_classes = np.unique(label_map[components == sizes.argmax() + 1]).tolist()
    max_class_sizes = np.zeros(int(label_map.max()) + 1)
    for class_index in main_classes:
        if class_index in statistics and statistics[class_index].min_component_size:
            max_class_sizes[class_index] = statistics[class_index].smallest
    smallest_foreground = statistics[ALL_FOREGROUND].min_component_size / SMALL_COMPONENT_FRACTION
    is_fragment = np.r_[False, sizes * voxel_size < _FRAGMENT_FRACTION * smallest_foreground]

    in_candidate = is_fragment[components]
    pair_components, pair_classes, pair_voxels = count_pairs(
        components[in_candidate], label_map[in_candidate]
    )
    class_counts = np.bincount(pair_components, minlength=len(is_fragment))
    is_fragment &= class_counts < len(main_classes)
    is_fragment[pair_components[pair_voxels * voxel_size >= max_class_sizes[pair_classes]]] = False
    return label_map * ~is_fragment[components]
