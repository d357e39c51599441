"""Uncertainty estimates and quality flags, none of which needs a reference label."""

import math

import numpy as np
import torch
from torch import Tensor

from monai_semiseg.dataset.class_statistics import get_voxel_size, touches_edge
from monai_semiseg.io import Scan
from monai_semiseg.runs import RunRecord
from monai_semiseg.transforms.top_k import Voxels, iter_chunks

_SIZE_MARGIN = 1.5
"""A size is flagged if it is outside the range of the training labels by this factor."""
_UNCERTAINTY_MARGIN = 1.3
"""A scan is flagged if its uncertainty exceeds the run's median by this factor."""


def compute_expected_dice(probabilities: Voxels) -> list[float]:
    """Return, by class index, the soft Dice between ``probabilities`` ``(K, *spatial)`` and their argmax.

    It is 0 for a class that is not predicted.
    """
    num_classes, *shape = probabilities.shape
    overlap, predicted_size, expected_size = torch.zeros(3, num_classes, dtype=torch.float64)
    for chunk in iter_chunks(shape):
        scores = probabilities[:, chunk].flatten(1)
        maxima, argmax = scores.max(0)
        overlap += torch.bincount(argmax, maxima.double(), num_classes)
        predicted_size += torch.bincount(argmax, minlength=num_classes)
        expected_size += scores.sum(1)
    return (2 * overlap / (predicted_size + expected_size).clamp_min(1)).tolist()


def summarize_uncertainty(expected_dice: list[float]) -> float:
    """Return 1 minus the mean ``expected_dice`` of the predicted foreground classes, or 1 without any."""
    predicted = [dice for dice in expected_dice[1:] if dice > 0]
    return 1 - sum(predicted) / len(predicted) if predicted else 1.0


def compute_uncertainty(probabilities: Voxels) -> float:
    """Return a scan's uncertainty: :func:`summarize_uncertainty` of :func:`compute_expected_dice`."""
    return summarize_uncertainty(compute_expected_dice(probabilities))


def compute_entropy(probabilities: Voxels) -> Tensor:
    """Return the normalized entropy ``(1, X, Y, Z)``: 0 for a certain class, 1 for a uniform distribution."""
    num_classes, *shape = probabilities.shape
    chunks = [torch.special.entr(probabilities[:, chunk]).sum(0) for chunk in iter_chunks(shape)]
    return torch.cat(chunks)[None].div_(math.log(num_classes))


def compute_quality_flags(
    record: RunRecord, class_index: int, mask: np.ndarray, scan: Scan, uncertainty: float
) -> list[str]:
    """Return the flags for the boolean ``mask`` of one class, given the whole scan's ``uncertainty``."""
    statistics = record.class_statistics.get(class_index)
    size = np.count_nonzero(mask) * get_voxel_size(scan.grid, scan.is_2d_image)
    if not size:
        return ["empty"]
    conditions = {
        "cut off by the edge": touches_edge(mask) and not (statistics and statistics.at_edge),
        "smaller than in training": statistics and size < statistics.smallest / _SIZE_MARGIN,
        "larger than in training": statistics and size > statistics.largest * _SIZE_MARGIN,
        "uncertain": record.median_uncertainty
        and uncertainty > _UNCERTAINTY_MARGIN * record.median_uncertainty,
    }
    return [flag for flag, applies in conditions.items() if applies]
