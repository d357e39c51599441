"""The loss handlers of mean teacher, UA-MT, cross pseudo supervision (CPS) and BCP."""

import math
from typing import Any

import torch
from monai.transforms.utils import get_largest_connected_component_mask
from pydantic import NonNegativeFloat, PositiveInt, validate_call
from torch import Tensor
from torch.nn.modules.dropout import _DropoutNd

from monai_semiseg.dataset import IGNORE
from monai_semiseg.engine.step import StepContext
from monai_semiseg.handlers.teacher import TeacherLoss
from monai_semiseg.handlers.term import LossTerm, compute_gaussian_ramp
from monai_semiseg.losses.segmentation import compute_hard_label, compute_log_probabilities, dice_ce
from monai_semiseg.networks.blocks import set_layer_mode
from monai_semiseg.recipes import defaults

_INITIAL_ENTROPY_THRESHOLD = 0.75
"""UA-MT's entropy threshold at the start of training, as a fraction of the maximum entropy. It rises to 1."""


class MeanTeacherLoss(TeacherLoss):
    """The mean squared error against the teacher's probabilities for a noisy copy of the unlabeled items.

    Args:
        teacher: see :class:`TeacherLoss`.
        noise: the standard deviation of the Gaussian noise on the teacher's input.
    """

    @validate_call
    def __init__(
        self,
        teacher: Any,
        noise: NonNegativeFloat = defaults.TEACHER_NOISE,
        name: str = "teacher",
        **kwargs: Any,
    ) -> None:
        super().__init__(teacher, name, **kwargs)
        self.noise = noise

    @torch.no_grad()
    def _predict_with_teacher(self, step: StepContext) -> Tensor:
        image = step.batch["image"][step.unlabeled]
        noisy_image = image + self.noise * torch.randn_like(image).clamp_(-2, 2)
        return compute_log_probabilities(step.infer(noisy_image, self.teacher)["logits"]).exp()

    def _compute_squared_error(self, step: StepContext) -> Tensor:
        student = compute_log_probabilities(step.get_output("logits")[step.unlabeled]).exp()
        return (student - self._predict_with_teacher(step)).square().mean(1)

    def compute(self, step: StepContext) -> Tensor:
        return self._compute_squared_error(step).mean()


class UncertainTeacherLoss(MeanTeacherLoss):
    """Uncertainty-aware mean teacher (UA-MT): the error counts only where the teacher's entropy is low.

    Args:
        passes: the number of Monte Carlo dropout passes from which the entropy is estimated.
    """

    @validate_call
    def __init__(self, teacher: Any, passes: PositiveInt = defaults.DROPOUT_PASSES, **kwargs: Any) -> None:
        super().__init__(teacher, **kwargs)
        self.passes = passes

    def compute(self, step: StepContext) -> Tensor:
        with set_layer_mode(self.teacher, (_DropoutNd,), training=True):
            mean = torch.stack([self._predict_with_teacher(step) for _ in range(self.passes)]).mean(0)
        ramp = compute_gaussian_ramp(step.progress)
        max_entropy = math.log(mean.shape[1])
        threshold = (_INITIAL_ENTROPY_THRESHOLD + (1 - _INITIAL_ENTROPY_THRESHOLD) * ramp) * max_entropy
        confidence_mask = torch.special.entr(mean).sum(1) < threshold
        masked_error = self._compute_squared_error(step) * confidence_mask
        return masked_error.sum() / confidence_mask.sum().clamp_min(1)


class CPSLoss(LossTerm):
    """Cross pseudo supervision: on unlabeled items, each of two networks is trained on the other's argmax."""

    needs_unlabeled = True

    def __init__(self, name: str = "cps", **kwargs: Any) -> None:
        super().__init__(name, **kwargs)

    def compute(self, step: StepContext) -> Tensor:
        first, second = (step.get_output(head)[step.unlabeled] for head in ("first", "second"))
        return (dice_ce(first, compute_hard_label(second)) + dice_ce(second, compute_hard_label(first))) / 2


def keep_largest_components(label: Tensor) -> Tensor:
    """Keep the largest connected component of each class in each item of ``(B, 1, *spatial)``.

    This runs on the CPU, so it synchronizes with a GPU.
    """
    output = label.cpu().clone()
    for label_map in output[:, 0]:
        for class_index in label_map[label_map > 0].unique():
            class_mask = label_map == class_index
            label_map[class_mask & ~get_largest_connected_component_mask(class_mask)] = 0
    return output.to(label.device)


class CopyPasteLoss(TeacherLoss):
    """BCP's loss on the voxels of a ``CopyPasteViews`` batch that :class:`SupervisedLoss` does not cover.

    These are the labeled boxes in unlabeled patches, and all unlabeled voxels, with the teacher's argmax.

    Args:
        teacher: see :class:`TeacherLoss`.
        trust: the weight of the pseudo-labeled voxels, relative to the labeled ones.
    """

    @validate_call
    def __init__(
        self,
        teacher: Any,
        trust: NonNegativeFloat = defaults.PSEUDO_LABEL_WEIGHT,
        name: str = "paste",
        **kwargs: Any,
    ) -> None:
        super().__init__(teacher, name, **kwargs)
        self.pseudo_label_weight = trust

    def compute(self, step: StepContext) -> Tensor:
        logits, box = step.get_output("logits"), step.get_batch_entry("box", "CopyPasteViews")
        with torch.no_grad():
            teacher_logits = step.infer(step.batch["unmixed"], self.teacher)["logits"]
            pseudo_label = keep_largest_components(compute_hard_label(teacher_logits))
        pair_count = len(pseudo_label)
        inside_loss = dice_ce(logits[:pair_count], pseudo_label.masked_fill(~box, IGNORE))
        outside_loss = dice_ce(logits[step.unlabeled], pseudo_label.masked_fill(box, IGNORE))
        labeled_loss = dice_ce(logits[step.unlabeled], step.batch["pasted_label"])
        return labeled_loss + self.pseudo_label_weight * (inside_loss + outside_loss)
