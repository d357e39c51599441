"""Training curves, TensorBoard events and the progress bar."""

import math
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from ignite.engine import Events
from monai.utils import optional_import
from torch import Tensor

from monai_semiseg.console import format_duration, log, show_progress
from monai_semiseg.engine.trainer import SemiSupervisedTrainer
from monai_semiseg.errors import UserError

_STEPS_PER_POINT = 10
_STEPS_BEFORE_ESTIMATE = 3


class History:
    """Records the mean of each logged value over ten steps, and stops training if the loss is not finite.

    Values stay on the device between points, so that the other steps do not synchronize with it.

    Args:
        tensorboard_dir: the directory for TensorBoard events, which are written if it is installed.
    """

    def __init__(self, tensorboard_dir: Path | None = None) -> None:
        self.curves: dict[str, list[tuple[int, float]]] = {}
        self._pending_values: dict[str, list[Tensor]] = defaultdict(list)
        self._tensorboard_dir = tensorboard_dir
        self._writer: Any = None
        self._step_count = 0

    def attach(self, engine: SemiSupervisedTrainer) -> None:
        engine.add_event_handler(Events.STARTED, self._open_writer)
        engine.add_event_handler(Events.ITERATION_COMPLETED, self)

    def _open_writer(self, engine: SemiSupervisedTrainer) -> None:
        writer_class, is_installed = optional_import("torch.utils.tensorboard", name="SummaryWriter")
        if is_installed and self._tensorboard_dir:
            self._writer = writer_class(self._tensorboard_dir, purge_step=engine.budget.steps_done + 1)

    def close(self) -> None:
        if self._writer:
            self._writer.close()

    def __call__(self, engine: SemiSupervisedTrainer) -> None:
        self._step_count = engine.budget.steps_done
        for name, value in engine.state.step_context.logged.items():
            self._pending_values[name].append(value)
        if self._step_count % _STEPS_PER_POINT == 0 or self._step_count <= _STEPS_BEFORE_ESTIMATE:
            self.flush()

    def flush(self) -> None:
        """Append the mean of the pending values to each curve."""
        pending = {name: torch.stack(values).float().cpu() for name, values in self._pending_values.items()}
        self._pending_values.clear()
        if "loss" in pending and not pending["loss"].isfinite().all():
            raise make_divergence_error(self._step_count)
        for name, values in pending.items():
            mean = float(values.nanmean())  # A metric is NaN in steps for which it is undefined.
            if math.isfinite(mean):
                self.curves.setdefault(name, []).append((self._step_count, mean))
                if self._writer:
                    self._writer.add_scalar(name, mean, self._step_count)

    def state_dict(self) -> dict[str, Any]:
        self.flush()
        return self.curves

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.curves = state


def make_divergence_error(step: int) -> UserError:
    return UserError(
        f"Training diverged: the loss or the weights were no longer finite by step {step}. The last finite "
        "checkpoint, if any, is kept.\n"
        "Train into a new directory with a lower learning rate (--set optimizer.lr=...)."
    )


class TrainingProgress(ExitStack):
    """Shows a progress bar, and logs the estimated duration after the first steps. Use it in ``with``."""

    def __init__(self, history: History) -> None:
        super().__init__()
        self._history = history

    def attach(self, engine: SemiSupervisedTrainer) -> None:
        engine.add_event_handler(Events.STARTED, self._open_progress_bar)
        engine.add_event_handler(Events.ITERATION_COMPLETED, self)

    def _open_progress_bar(self, engine: SemiSupervisedTrainer) -> None:
        self._update_progress = self.enter_context(show_progress("Training", engine.budget.progress))

    def __call__(self, engine: SemiSupervisedTrainer) -> None:
        budget, now = engine.budget, time.monotonic()
        if engine.state.iteration == 1:  # The first step includes warm-up, so it is not timed.
            self._first_step_end = now
        elif engine.state.iteration == _STEPS_BEFORE_ESTIMATE and budget.minutes is None and budget.steps:
            seconds_per_step = (now - self._first_step_end) / (_STEPS_BEFORE_ESTIMATE - 1)
            remaining = format_duration(seconds_per_step * (budget.steps - budget.steps_done))
            log.info("A step takes %.2f s, so training will take about %s.", seconds_per_step, remaining)
        detail = f"step {budget.steps_done}"
        if loss_curve := self._history.curves.get("loss"):
            detail += f", loss {loss_curve[-1][1]:.3f}"
        self._update_progress(budget.progress, detail)
