"""Atomic checkpoints, and graceful shutdown on SIGINT and SIGTERM."""

import io
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from ignite.engine import Events

from monai_semiseg.console import log
from monai_semiseg.engine import distributed
from monai_semiseg.engine.trainer import SemiSupervisedTrainer
from monai_semiseg.files import write_atomically
from monai_semiseg.handlers.history import make_divergence_error

_MAX_PROGRESS_INTERVAL = 0.1
_MAX_INTERVAL_SECONDS = 300.0


def save_tensors(state: Any, path: Path) -> None:
    """Call ``torch.save`` atomically. It writes to a buffer, so that a full disk raises ``OSError``."""
    buffer = io.BytesIO()
    torch.save(state, buffer)
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(buffer.getbuffer())


class Checkpointer:
    """Saves a checkpoint at least every 10% of training and every five minutes, at the end, and on a stop.

    Args:
        path: the checkpoint file. With ``None``, as on ranks other than 0, it only handles stop requests.
    """

    def __init__(self, path: Path | None) -> None:
        self.path = path

    def attach(self, engine: SemiSupervisedTrainer) -> None:
        engine.add_event_handler(Events.STARTED, self._reset_interval)
        engine.add_event_handler(Events.ITERATION_COMPLETED, self)

    def _reset_interval(self, engine: SemiSupervisedTrainer) -> None:
        self._saved_progress = self._previous_progress = engine.budget.progress
        self._saved_time = self._previous_time = time.monotonic()

    def __call__(self, engine: SemiSupervisedTrainer) -> None:
        progress, now = engine.budget.progress, time.monotonic()
        # Save now if the next step, assuming that it takes as long as this one, would exceed an interval.
        next_progress, next_time = 2 * progress - self._previous_progress, 2 * now - self._previous_time
        self._previous_progress, self._previous_time = progress, now
        is_due = (
            progress >= 1
            or next_progress - self._saved_progress > _MAX_PROGRESS_INTERVAL + 1e-9
            or next_time - self._saved_time > _MAX_INTERVAL_SECONDS
        )
        if self.path and (is_due or engine.is_stopping):
            self._save_checkpoint(engine, self.path)
        if engine.is_stopping:
            raise KeyboardInterrupt

    def _save_checkpoint(self, engine: SemiSupervisedTrainer, path: Path) -> None:
        checkpoint = engine.make_checkpoint()
        if not all(tensor.isfinite().all() for tensor in checkpoint["network"].values()):
            raise make_divergence_error(engine.budget.steps_done)
        save_tensors(checkpoint, path)
        self._reset_interval(engine)
        logged = engine.state.step_context.logged
        summary = ", ".join(f"{name} {float(value):.4f}" for name, value in logged.items())
        log.debug("Saved step %d: %s", engine.budget.steps_done, summary)

    @contextmanager
    def save_on_interrupt(self, engine: SemiSupervisedTrainer) -> Iterator[None]:
        """Make SIGINT or SIGTERM finish the step and save a checkpoint. A second signal stops immediately."""

        def request_stop(*_: Any) -> None:
            if engine.stop_requested and distributed.get_world_size() == 1:  # torchrun repeats the signal.
                raise KeyboardInterrupt
            engine.stop_requested = True

        previous_handlers = {}
        if threading.current_thread() is threading.main_thread():
            for signal_number in (signal.SIGINT, signal.SIGTERM):
                if signal.getsignal(signal_number) is not None:  # Python cannot restore a handler set in C.
                    previous_handlers[signal_number] = signal.signal(signal_number, request_stop)
        try:
            yield
        finally:
            for signal_number, handler in previous_handlers.items():
                signal.signal(signal_number, handler)
