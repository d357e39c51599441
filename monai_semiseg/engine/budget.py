"""The training budget. Its ``progress`` drives every schedule."""

import time

_MIN_TRAINING_SECONDS = 1.0


class Budget:
    """A limit in steps, or in wall-clock minutes for the whole command. With both, the first one applies.

    Args:
        started_at: the start of the command, as ``time.time()``. Defaults to the current time.
    """

    def __init__(
        self, steps: int | None, minutes: float | None = None, started_at: float | None = None
    ) -> None:
        self.steps, self.minutes = steps, minutes
        self._start_time = time.monotonic() - (time.time() - started_at if started_at else 0.0)
        self.steps_done = 0
        self.progress = 0.0
        """The fraction of training that is complete."""
        self.reserved_seconds = 0.0
        """Seconds reserved for the work that follows training."""
        self._progress_per_second = 0.0
        self._seconds_at_last_step = 0.0

    @property
    def seconds_used(self) -> float:
        """Elapsed wall time, including that of interrupted attempts up to their last checkpoint."""
        return time.monotonic() - self._start_time

    def is_exhausted(self, fraction: float) -> bool:
        """Return whether ``fraction`` of ``minutes`` has elapsed. Always false without ``minutes``."""
        return self.minutes is not None and self.seconds_used > fraction * 60 * self.minutes

    def start(self) -> None:
        """Distribute the remaining progress over the remaining time."""
        self._seconds_at_last_step = self.seconds_used
        if self.minutes is not None:
            remaining_seconds = 60 * self.minutes - self.reserved_seconds - self._seconds_at_last_step
            self._progress_per_second = (1 - self.progress) / max(remaining_seconds, _MIN_TRAINING_SECONDS)

    def advance(self) -> None:
        """Record one completed step."""
        self.steps_done += 1
        seconds = self.seconds_used
        step_progress = self.steps_done / self.steps if self.steps else 0.0
        time_progress = self.progress + self._progress_per_second * (seconds - self._seconds_at_last_step)
        self.progress = min(1.0, max(step_progress, time_progress))
        self._seconds_at_last_step = seconds

    def state_dict(self) -> dict[str, float]:
        return {"steps_done": self.steps_done, "progress": self.progress, "seconds_used": self.seconds_used}

    def load_state_dict(self, state: dict[str, float]) -> None:
        self.steps_done, self.progress = int(state["steps_done"]), state["progress"]
        self._start_time -= state["seconds_used"]
