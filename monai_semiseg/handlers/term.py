"""The base class of the loss handlers, and the supervised loss that all methods use."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Literal

import torch
from monai.engines import IterationEvents, SupervisedTrainer
from pydantic import NonNegativeFloat, validate_call
from torch import Tensor

from monai_semiseg.engine.step import StepContext, attach_step_context
from monai_semiseg.losses.segmentation import dice_ce


def compute_gaussian_ramp(t: float) -> float:
    """Return ``exp(-5 (1 - t)²)``, with ``t`` clipped to 0..1."""
    return math.exp(-5 * (1 - min(max(t, 0.0), 1.0)) ** 2)


def zero_loss(prediction: Any, label: Tensor) -> Tensor:
    """The ``loss_function`` of a ``SupervisedTrainer`` whose loss comes entirely from handlers."""
    return torch.zeros((), device=label.device, requires_grad=True)


class LossTerm(ABC):
    """A handler that adds one weighted loss to ``state.output["loss"]`` of a MONAI ``SupervisedTrainer``.

    Subclasses implement :meth:`compute`. The unweighted value is stored in ``state.step_context.logged``.

    Args:
        name: the name of the loss in the log and the training curves.
        weight: the final weight λ.
        ramp: the interval of training progress, within 0..1, over which the weight rises to λ.
        ramp_shape: the shape of that ramp-up.
    """

    needs_unlabeled: ClassVar[bool] = False
    """Whether to skip the loss for batches without unlabeled items."""

    @validate_call
    def __init__(
        self,
        name: str,
        weight: NonNegativeFloat = 1.0,
        ramp: tuple[float, float] = (0.0, 0.0),
        ramp_shape: Literal["gaussian", "linear"] = "gaussian",
    ) -> None:
        self.name, self.weight, self.ramp, self.ramp_shape = name, weight, ramp, ramp_shape

    @abstractmethod
    def compute(self, step: StepContext) -> Tensor:
        """Return the unweighted loss as a scalar."""

    def get_weight(self, progress: float) -> float:
        """Return the weight when the fraction ``progress`` of training is complete."""
        start, end = self.ramp
        if progress >= end:
            return self.weight
        if progress < start:
            return 0.0
        t = (progress - start) / (end - start)
        return self.weight * (t if self.ramp_shape == "linear" else compute_gaussian_ramp(t))

    def attach(self, engine: SupervisedTrainer) -> None:
        attach_step_context(engine)
        engine.add_event_handler(IterationEvents.LOSS_COMPLETED, self)

    def __call__(self, engine: SupervisedTrainer) -> None:
        step = engine.state.step_context
        if self.needs_unlabeled and not step.has_unlabeled:
            return
        loss = self.compute(step)
        step.logged[self.name] = loss.detach()
        output = engine.state.output
        output["loss"] = output["loss"] + self.get_weight(step.progress) * loss


class SupervisedLoss(LossTerm):
    """Dice + cross-entropy on the labeled items, averaged over the network outputs named in ``heads``."""

    def __init__(self, heads: Sequence[str] = ("logits",), name: str = "supervised", **kwargs: Any) -> None:
        super().__init__(name, **kwargs)
        self.heads = heads

    def compute(self, step: StepContext) -> Tensor:
        losses = [dice_ce(step.get_output(head)[step.labeled], step.batch["label"]) for head in self.heads]
        return sum(losses[1:], losses[0]) / len(losses)
