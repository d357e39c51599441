"""The input of a loss handler, read from ``engine.state`` of any MONAI ``SupervisedTrainer``."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from monai.data import MetaTensor
from monai.engines import IterationEvents, SupervisedTrainer
from torch import Tensor, nn


@dataclass
class StepContext:
    """One training batch and the network's outputs for it, as plain tensors. Labeled items come first."""

    batch: dict[str, Tensor]
    """``image`` is ``(B, C, *spatial)`` and ``label`` is ``(L, 1, *spatial)``, with ``L <= B``."""
    outputs: dict[str, Any]
    """The network's outputs in training mode. A single tensor is stored under ``logits``."""
    network: nn.Module
    """The network, without a data-parallel wrapper."""
    infer: Callable[[Tensor, nn.Module], dict[str, Any]]
    """Runs an additional forward pass through the trainer's inferer."""
    progress: float = 0.0
    """The fraction of training that is complete."""
    logged: dict[str, Tensor] = field(default_factory=dict)
    """Scalars for the log and the training curves, by name."""

    @property
    def labeled(self) -> slice:
        """The slice of a batch-first tensor that holds the labeled items."""
        return slice(0, len(self.batch["label"]))

    @property
    def unlabeled(self) -> slice:
        """The slice of a batch-first tensor that holds the unlabeled items."""
        return slice(len(self.batch["label"]), None)

    @property
    def has_unlabeled(self) -> bool:
        return len(self.batch["image"]) > len(self.batch["label"])

    def get_output(self, name: str) -> Any:
        """Return ``outputs[name]``, or raise an error that lists the available outputs."""
        if name not in self.outputs:
            raise ValueError(
                f"A loss handler needs the network output {name!r}, but the network returns "
                f"{list(self.outputs)}. Set the handler's heads, or use a network with that output."
            )
        return self.outputs[name]

    def get_batch_entry(self, key: str, transform_name: str) -> Tensor:
        """Return ``batch[key]``, or raise an error that names the batch transform that adds it."""
        if key not in self.batch:
            raise ValueError(
                f"A loss handler needs {key!r} in the batch. Apply {transform_name} to the batch."
            )
        return self.batch[key]


def get_completed_steps(engine: SupervisedTrainer) -> int:
    """Return the number of steps before the current one."""
    budget = getattr(engine.state, "budget", None)
    return budget.steps_done if budget else engine.state.iteration - 1


def get_progress(engine: SupervisedTrainer) -> float:
    """Return the completed fraction of ``engine.state.budget`` if there is one, else of all iterations."""
    state = engine.state
    if budget := getattr(state, "budget", None):
        return budget.progress
    if state.epoch_length is None:
        raise ValueError(
            "The data loader has no length, so the training progress is unknown. "
            "Pass epoch_length to the trainer."
        )
    return get_completed_steps(engine) / (state.max_epochs * state.epoch_length)


def attach_step_context(engine: SupervisedTrainer) -> None:
    """Make ``engine`` set ``state.step_context`` after each forward pass. Repeated calls have no effect."""
    if not engine.has_event_handler(_set_step_context):
        engine.add_event_handler(IterationEvents.FORWARD_COMPLETED, _set_step_context)
        engine.add_event_handler(IterationEvents.BACKWARD_COMPLETED, _drop_auxiliary_outputs)


def _set_step_context(engine: SupervisedTrainer) -> None:
    state = engine.state
    image, label = state.output["image"], state.output["label"]
    _validate_label(image, label)
    items = dict(state.batch) if isinstance(state.batch, Mapping) else {}
    items |= {"image": image, "label": label}
    batch = {
        key: _strip_metadata(value).to(image.device) if isinstance(value, Tensor) else value
        for key, value in items.items()
    }

    def infer(image: Tensor, network: nn.Module) -> dict[str, Any]:
        return _convert_outputs(engine.inferer(image, network))

    is_wrapped = isinstance(engine.network, nn.parallel.DistributedDataParallel | nn.DataParallel)
    network: Any = engine.network.module if is_wrapped else engine.network
    outputs = _convert_outputs(state.output["pred"])
    state.step_context = StepContext(batch, outputs, network, infer, get_progress(engine))


def _validate_label(image: Tensor, label: Tensor | None) -> None:
    if label is None or label.ndim != image.ndim or label.shape[1] != 1 or len(label) > len(image):
        actual = "no label" if label is None else f"a label of shape {tuple(label.shape)}"
        raise ValueError(
            f"The batch has an image of shape {tuple(image.shape)} and {actual}. Loss handlers need class "
            "indices of shape (L, 1, *spatial), not one-hot, for the first L images."
        )


def _drop_auxiliary_outputs(engine: SupervisedTrainer) -> None:
    """Keep only the tensors of a dictionary output. MONAI cannot decollate attention records."""
    prediction = engine.state.output["pred"]
    if isinstance(prediction, Mapping):
        tensors = {name: value for name, value in prediction.items() if isinstance(value, Tensor)}
        engine.state.output["pred"] = tensors


def _convert_outputs(prediction: Any) -> dict[str, Any]:
    outputs = prediction if isinstance(prediction, Mapping) else {"logits": prediction}
    return {name: _strip_metadata(value) for name, value in outputs.items()}


def _strip_metadata(value: Any) -> Any:
    if isinstance(value, list):
        return [_strip_metadata(element) for element in value]
    return value.as_tensor() if isinstance(value, MetaTensor) else value
