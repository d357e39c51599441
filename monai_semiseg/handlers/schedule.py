"""The learning-rate schedule and the exponential moving average (EMA) of the weights."""

import copy
from typing import Annotated, Any, Literal

import torch
from ignite.engine import Events
from monai.engines import IterationEvents, SupervisedTrainer
from pydantic import Field, NonNegativeFloat, validate_call
from torch import Tensor, nn

from monai_semiseg.engine.step import get_completed_steps, get_progress
from monai_semiseg.handlers.term import compute_gaussian_ramp
from monai_semiseg.recipes.recipe import Optimizer

_DEFAULTS = Optimizer()
_MIN_WARMUP_FACTOR = 0.01


class RateSchedule:
    """Sets the learning rate at each step: a warm-up, then polynomial decay to zero.

    Args:
        warmup: the fraction of training over which the learning rate rises to the optimizer's value.
        warmup_shape: the shape of the warm-up.
        power: the exponent of the decay.
    """

    @validate_call
    def __init__(
        self,
        warmup: Annotated[float, Field(ge=0, lt=1)] = _DEFAULTS.warmup,
        warmup_shape: Literal["gaussian", "linear"] = _DEFAULTS.warmup_shape,
        power: NonNegativeFloat = _DEFAULTS.power,
    ) -> None:
        self.warmup, self.warmup_shape, self.power = warmup, warmup_shape, power
        self._initial_rates: list[float] = []

    def compute_factor(self, progress: float) -> float:
        """Return the multiplier of the initial learning rate."""
        if progress >= self.warmup:
            return ((1 - progress) / (1 - self.warmup)) ** self.power
        t = progress / self.warmup
        return compute_gaussian_ramp(t) if self.warmup_shape == "gaussian" else max(t, _MIN_WARMUP_FACTOR)

    def attach(self, engine: SupervisedTrainer) -> None:
        # Read the rates before a checkpoint replaces them. SupervisedTrainer attaches its train_handlers
        # before it has an optimizer; its checkpoints then provide `initial_lr`.
        self._initial_rates = _get_initial_rates(engine.optimizer) if hasattr(engine, "optimizer") else []
        engine.add_event_handler(Events.ITERATION_STARTED, self)

    def __call__(self, engine: SupervisedTrainer) -> None:
        initial_rates = self._initial_rates or _get_initial_rates(engine.optimizer)
        factor = self.compute_factor(get_progress(engine))
        for group, initial_rate in zip(engine.optimizer.param_groups, initial_rates, strict=True):
            group["lr"] = initial_rate * factor


def _get_initial_rates(optimizer: torch.optim.Optimizer) -> list[float]:
    """Return each group's ``initial_lr``, which is set on first use, as torch's schedulers do."""
    return [group.setdefault("initial_lr", group["lr"]) for group in optimizer.param_groups]


class WeightAverage:
    """Maintains ``average``, a copy of ``network`` in eval mode, as an EMA of its parameters and buffers.

    The EMA is the model that a run saves, and the teacher of the teacher-student losses.

    Args:
        network: the network, already on its training device.
        decay: the weight of the previous average at each step. 0 copies the network.
    """

    def __init__(self, network: nn.Module, decay: float = _DEFAULTS.ema) -> None:
        if not 0 <= decay < 1:
            raise ValueError(f"decay must be at least 0 and below 1, not {decay}.")
        self.decay = decay
        self.average = copy.deepcopy(network).requires_grad_(False).eval()
        self._ema_tensors = _list_float_tensors(self.average)
        self._network_tensors = _list_float_tensors(network)

    def attach(self, engine: SupervisedTrainer) -> None:
        engine.add_event_handler(IterationEvents.MODEL_COMPLETED, self)

    @torch.no_grad()
    def __call__(self, engine: SupervisedTrainer) -> None:
        step_count = get_completed_steps(engine)
        decay = min(self.decay, step_count / (step_count + 10))  # The warm-up discards the initial weights.
        torch._foreach_lerp_(self._ema_tensors, self._network_tensors, 1 - decay)

    def state_dict(self) -> dict[str, Any]:
        return self.average.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.average.load_state_dict(state)


def _list_float_tensors(network: nn.Module) -> list[Tensor]:
    return [tensor for tensor in (*network.parameters(), *network.buffers()) if tensor.is_floating_point()]
