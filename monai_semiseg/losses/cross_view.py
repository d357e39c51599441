"""LR-GCF's cross pseudo supervision, across views and decoders."""

import torch
from torch import Tensor

from monai_semiseg.losses.segmentation import compute_hard_label, compute_log_probabilities, dice_ce
from monai_semiseg.transforms.jigsaw import turn_patches


def _compute_cross_entropy(logits: Tensor, label: Tensor) -> Tensor:
    return -compute_log_probabilities(logits).gather(1, label).mean()


def cross_view_cps(first: Tensor, second: Tensor, turns: Tensor, dice: bool = True) -> Tensor:
    """The mean Dice + cross-entropy of each decoder and view against the other decoder on the other view.

    The paper applies the inverse rotation to all logits. Rotating each pseudo-label into its student's view
    pairs the same pixels, so the loss is equal, and no gradient has to pass through a rotation.

    Args:
        first, second: the decoders' logits, ``(2U, K, H, W)``: U images in view 1, then in view 2.
        turns: the views' rotation maps, ``(2U, P, Q)``.
        dice: whether to add the Dice loss. If a class is absent from a batch, Dice rewards enlarging any
            false positive of it.
    """
    image_count = len(turns) // 2
    relative_turns = turns - turns.roll(image_count, 0)
    loss_function = dice_ce if dice else _compute_cross_entropy
    losses: list[Tensor] = []
    for student, teacher in ((first, second), (second, first)):
        label = turn_patches(compute_hard_label(teacher).roll(image_count, 0), relative_turns)
        losses += map(loss_function, student.chunk(2), label.chunk(2), strict=True)
    return torch.stack(losses).mean()
