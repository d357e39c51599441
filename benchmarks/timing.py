"""Timing of calls and subprocesses, for all benchmarks."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median

SEMISEG = ("-m", "monai_semiseg.cli.main")


@dataclass(frozen=True)
class ProcessResult:
    seconds: float
    peak_gb: float
    output: str


def run_python(*arguments: object, **environment: str) -> ProcessResult:
    """Run this interpreter in a subprocess, and exit with its output if it fails."""
    start = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=os.environ | environment,
    ) as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{process.args!r} failed with status {status}:\n{output}")
    return ProcessResult(time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9, output)


def time_alternately(round_count: int, **jobs: Callable[[], object]) -> dict[str, float]:
    """Return each job's median seconds. The jobs alternate, so that varying machine load affects all."""
    seconds: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(round_count):
        for name, job in jobs.items():
            start = time.perf_counter()
            job()
            seconds[name].append(time.perf_counter() - start)
    return {name: median(times) for name, times in seconds.items()}


def format_ratio(title: str, seconds: float, baseline_seconds: float) -> str:
    speedup = baseline_seconds / seconds
    return f"{title}: {seconds:.3g} s against {baseline_seconds:.3g} s, {speedup:.1f}× faster"
