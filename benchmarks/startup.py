"""Startup latencies: ``python -m benchmarks.startup DATASET_TO_CHECK DATASET_TO_TRAIN``."""

import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.timing import SEMISEG, run_python, time_alternately


def run_until_first_step() -> None:
    """Run ``semiseg`` and exit the process after the first training step."""
    from unittest import mock

    from monai_semiseg.cli.main import main
    from monai_semiseg.engine import Budget

    with mock.patch.object(Budget, "advance", lambda _: os._exit(0)):
        main()


def measure_latencies(check_dataset_dir: str, train_dataset_dir: str) -> None:
    latencies = time_alternately(
        3,
        help=lambda: run_python(*SEMISEG, "--help"),
        check=lambda: run_python("-c", "from data_prep.cli import main; main()", "check", check_dataset_dir),
    )
    for method in ("auto", "scdseg"):
        with TemporaryDirectory() as directory:
            for cache in ("cold", "warm"):
                options = ("--method", method, "--out", Path(directory, cache))
                process_result = run_python(
                    "-m", "benchmarks.startup", "train", train_dataset_dir, *options, SEMISEG_CACHE=directory
                )
                latencies[f"first step of {method}, {cache} cache"] = process_result.seconds
    for title, seconds in latencies.items():
        print(f"{title}: {seconds:.2f} s")


if __name__ == "__main__":
    if sys.argv[1] == "train":
        run_until_first_step()
    else:
        measure_latencies(*sys.argv[1:])
