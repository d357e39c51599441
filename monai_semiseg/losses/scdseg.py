"""The equations of SCD-Seg's losses. The paper sums over voxels; these average, to keep them comparable."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional as F

from monai_semiseg.losses.segmentation import compute_hard_label, compute_log_probabilities, dice_ce


def cross_consistency(structural: Tensor, contextual: Tensor, form: Literal["l2", "kl"] = "l2") -> Tensor:
    """Eq. 3, CCS: the mean squared L2 distance, or symmetric KL divergence, between the streams' softmaxes.

    Both streams receive gradients.
    """
    log_p, log_q = compute_log_probabilities(structural), compute_log_probabilities(contextual)
    difference = log_p.exp() - log_q.exp()
    per_class = difference.square() if form == "l2" else difference * (log_p - log_q) / 2
    return per_class.sum(1).mean()


def compute_variance_uncertainty(probabilities: Tensor) -> Tensor:
    """Return the variance over V passes, ``(V, B, K, *spatial)``, summed over classes, scaled to 0..1."""
    pass_count, _, class_count = probabilities.shape[:3]
    variance = (probabilities - probabilities.mean(0)).square().mean(0)
    return variance.sum(1, keepdim=True) / (1 - 1 / min(pass_count, class_count))


def compute_confidence_uncertainty(probabilities: Tensor) -> Tensor:
    """Return 1 minus the highest probability of ``(B, K, *spatial)``, scaled to 0..1."""
    return (1 - probabilities.amax(1, keepdim=True)) / (1 - 1 / probabilities.shape[1])


def refined_pseudo_label_loss(structural: Tensor, contextual: Tensor, voxel_weights: Tensor) -> Tensor:
    """Eq. 5 of SCD-Seg, the UGPR loss: uncertainty-weighted cross-entropy against pseudo-labels.

    Args:
        structural: the student's logits, ``(B, K, *spatial)``. Only these receive gradients.
        contextual: the teacher's logits, whose argmax is the pseudo-label.
        voxel_weights: ``(B, 1, *spatial)``, derived from the uncertainty by Eq. 4.
    """
    pseudo_label = compute_hard_label(compute_log_probabilities(contextual.detach()))
    return -(voxel_weights.detach() * compute_log_probabilities(structural).gather(1, pseudo_label)).mean()


def auxiliary_loss(logits: Sequence[Tensor], label: Tensor) -> Tensor:
    """Deep supervision: the mean Dice + cross-entropy of each scale's ``logits`` against the label."""
    label = label if label.dtype == torch.uint8 else label.float()  # interpolate has no other integer kernel.
    losses = [dice_ce(scale, F.interpolate(label, scale.shape[2:], mode="nearest-exact")) for scale in logits]
    return torch.stack(losses).mean()


def feature_matching_loss(fused: Sequence[Tensor], structural: Sequence[Tensor]) -> Tensor:
    """Eq. 10, AFI: the MSE of ``fused`` against detached ``structural``, averaged over scales."""
    pairs = zip(fused, structural, strict=True)
    losses = [F.mse_loss(features.float(), target.detach().float()) for features, target in pairs]
    return torch.stack(losses).mean()
