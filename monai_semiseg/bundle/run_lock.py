"""Exclusive write access to a run's directory."""

from collections.abc import Iterator
from contextlib import contextmanager

from filelock import FileLock, Timeout

from monai_semiseg.dataset.manifest import MANIFEST
from monai_semiseg.errors import UserError
from monai_semiseg.files import PARTIAL_PREFIX
from monai_semiseg.runs import Run

_OUTPUT_NAMES = ("configs", "models", "docs", "tensorboard", "report.html", "curves.csv", "train.log")


@contextmanager
def lock_run_directory(run: Run) -> Iterator[None]:
    """Lock the directory. The operating system releases the lock if the process is killed."""
    existing_names = [name for name in (*_OUTPUT_NAMES, MANIFEST) if (run.root / name).exists()]
    if existing_names and not run.record_file.exists():
        raise UserError(
            f"{run.root} is not a run, and already contains {existing_names[0]}.\n"
            "Choose another output directory."
        )
    run.root.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(run.root / ".lock").acquire(timeout=0)
    except Timeout:
        raise UserError(
            f"Another process is training in {run.root}.\nWait for it, or choose another output directory."
        ) from None
    with lock:
        for partial_file in run.checkpoint.parent.glob(f"{PARTIAL_PREFIX}*"):  # Left by a killed process.
            partial_file.unlink()
        yield
