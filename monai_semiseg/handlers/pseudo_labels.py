"""Generation of pseudo-labels for whole unlabeled scans."""

import copy
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor, nn

from monai_semiseg.dataset import IGNORE
from monai_semiseg.dataset.class_statistics import ClassStatistics
from monai_semiseg.dataset.components import keep_largest_components
from monai_semiseg.transforms.augment import sample_foreground_locations
from monai_semiseg.transforms.top_k import Voxels, iter_chunks

_MAX_TRIMMED_FRACTION = 0.1
"""``min_foreground_odds`` is not applied if it would remove this fraction of the foreground or more."""
_MIN_FALSE_POSITIVE_FRACTION = 0.005
"""Removed components are oversampled if they exceed this fraction of the remaining foreground."""
_FALSE_POSITIVE_CLASS = np.uint8(IGNORE - 1)
_REFINEMENT_MARGIN = 12
_MAX_TTA_TRANSFORMS = 4


class PseudoLabel(NamedTuple):
    label: np.ndarray
    """The class indices, with ``IGNORE`` where the teacher's confidence is too low."""
    foreground_locations: np.ndarray
    """The locations at which patches are oversampled."""
    cost: int
    """The number of voxels that were predicted, over all passes."""


class PseudoLabelRule(NamedTuple):
    """The conversion of a teacher's probabilities to class indices."""

    confidence_threshold: float
    """Voxels whose highest probability is below this are excluded from the loss."""
    min_foreground_odds: float
    """A foreground voxel becomes background if its class is less than this many times as probable."""

    def classify_voxels(self, probabilities: Voxels) -> tuple[np.ndarray, np.ndarray]:
        """Return the label map and the low-confidence mask for ``(K, *spatial)`` probabilities."""
        shape = tuple(probabilities.shape[1:])
        label = np.empty(shape, np.uint8)
        low_confidence, low_odds = np.empty(shape, bool), np.empty(shape, bool)
        for rows in iter_chunks(shape):
            chunk = probabilities[:, rows]
            max_probability, class_index = chunk.max(0)
            label[rows] = class_index.cpu().numpy()
            low_confidence[rows] = (max_probability < self.confidence_threshold).cpu().numpy()
            low_odds[rows] = (max_probability < self.min_foreground_odds * chunk[0]).cpu().numpy()
        if np.count_nonzero(label[low_odds]) < _MAX_TRIMMED_FRACTION * np.count_nonzero(label):
            label[low_odds] = 0
        return label, low_confidence


class PseudoLabelGenerator:
    """Predicts a whole scan with the teacher, then refines the foreground with test-time augmentation (TTA).

    Args:
        teacher: a network in eval mode.
        inferer: a ``WorkingGridInferer``.
        rule: converts the probabilities to class indices.
        class_statistics: identifies the classes that are a single connected component.
        device: the device of ``teacher``.
    """

    def __init__(
        self,
        teacher: nn.Module,
        inferer: Any,
        rule: PseudoLabelRule,
        class_statistics: Mapping[int, ClassStatistics],
        device: torch.device,
    ) -> None:
        self.teacher, self.rule, self.class_statistics, self.device = teacher, rule, class_statistics, device
        self._single_pass_inferer = _limit_tta_transforms(inferer, 1)
        self._tta_inferer = _limit_tta_transforms(inferer, _MAX_TTA_TRANSFORMS)

    def __call__(self, case: Mapping[str, Any]) -> PseudoLabel:
        image = torch.asarray(case["image"], dtype=torch.float32, device=self.device, copy=True)
        prediction, low_confidence = self._predict_classes(image, self._single_pass_inferer)
        cost = prediction.size
        # Stricter than post-processing at inference, because training would reinforce a false positive.
        label = keep_largest_components(prediction, self.class_statistics)

        tta_count = len(self._tta_inferer.views)
        if tta_count > 1 and label.any() and not self._needs_whole_image(image):
            box = _compute_refinement_box(label)
            prediction[box], low_confidence[box] = self._predict_classes(image[:, *box], self._tta_inferer)
            label = keep_largest_components(prediction, self.class_statistics)
            cost += tta_count * prediction[box].size

        false_positives = label != prediction
        locations = _sample_training_locations(label, false_positives)
        label[low_confidence & ~false_positives] = IGNORE
        return PseudoLabel(label, locations, cost)

    def _needs_whole_image(self, image: Tensor) -> bool:
        """Return whether the network takes only the size of ``image``, so that a crop only loses context."""
        patch = tuple(self._tta_inferer.patch)
        return self._tta_inferer.size_divisor is None and image.shape[1 : 1 + len(patch)] == patch

    @torch.no_grad()
    def _predict_classes(self, image: Tensor, inferer: Any) -> tuple[np.ndarray, np.ndarray]:
        [probabilities] = inferer(image[None], self.teacher)
        return self.rule.classify_voxels(probabilities)


def _limit_tta_transforms(inferer: Any, max_count: int) -> Any:
    limited = copy.copy(inferer)
    limited.views = inferer.views[:max_count]
    return limited


def _compute_refinement_box(label: np.ndarray) -> tuple[slice, ...]:
    """Return the bounding box of the foreground, with a margin."""
    [box] = ndimage.find_objects(label.clip(0, 1))
    return tuple(
        slice(max(axis.start - _REFINEMENT_MARGIN, 0), axis.stop + _REFINEMENT_MARGIN) for axis in box
    )


def _sample_training_locations(label: np.ndarray, false_positives: np.ndarray) -> np.ndarray:
    """Sample foreground locations, with the false positives as one more class (hard negative mining)."""
    if np.count_nonzero(false_positives) > _MIN_FALSE_POSITIVE_FRACTION * np.count_nonzero(label):
        label = np.where(false_positives, _FALSE_POSITIVE_CLASS, label)
    return sample_foreground_locations(label)
