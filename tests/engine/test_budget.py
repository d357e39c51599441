from types import SimpleNamespace

import pytest

from monai_semiseg.engine import Budget


def test_minutes_include_startup_and_interrupted_attempts(monkeypatch):
    clock = SimpleNamespace(now=100.0, monotonic=lambda: clock.now, time=lambda: clock.now)
    monkeypatch.setattr("monai_semiseg.engine.budget.time", clock)

    def run_step(budget, seconds):
        budget.start()
        clock.now += seconds
        budget.advance()
        return budget.progress

    interrupted = Budget(None, minutes=1, started_at=90)
    assert run_step(interrupted, 25) == pytest.approx(0.5)
    state = interrupted.state_dict()
    clock.now += 1000
    resumed = Budget(None, minutes=1, started_at=clock.now - 5)
    resumed.load_state_dict(state)
    assert [run_step(resumed, 10), run_step(resumed, 10)] == pytest.approx([0.75, 1])
