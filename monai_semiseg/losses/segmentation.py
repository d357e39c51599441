"""Losses between logits and hard labels."""

import torch
from torch import Tensor

_SMOOTH = 1e-5


def compute_log_probabilities(logits: Tensor) -> Tensor:
    """Return the float32 log-softmax over classes, in contiguous format, which is fastest on a CPU."""
    return logits.to(torch.float32, memory_format=torch.contiguous_format).contiguous().log_softmax(1)


def compute_hard_label(scores: Tensor) -> Tensor:
    """Return the argmax of ``(B, K, *spatial)`` as ``(B, 1, *spatial)``, without gradient."""
    return scores.detach().max(1, keepdim=True).indices  # Several times faster than `argmax` on a CPU.


def dice_ce(logits: Tensor, label: Tensor) -> Tensor:
    """Soft Dice loss over the batch, averaged over all classes, plus the mean cross-entropy.

    Args:
        logits: ``(B, K, *spatial)``.
        label: ``(B, 1, *spatial)`` class indices. Voxels with any other value are ignored.
    """
    log_p = compute_log_probabilities(logits).flatten(2)
    class_indices = torch.arange(logits.shape[1], device=logits.device).view(1, -1, 1)
    target = (label.flatten(2) == class_indices.to(label.dtype)).to(log_p.dtype)
    valid_mask = target.sum(1, keepdim=True)
    p = log_p.exp() * valid_mask
    class_voxel_counts = target.sum((0, 2))
    dice = (2 * (p * target).sum((0, 2)) + _SMOOTH) / (p.sum((0, 2)) + class_voxel_counts + _SMOOTH)
    return 1 - dice.mean() - (log_p * target).sum() / class_voxel_counts.sum().clamp_min(1)
