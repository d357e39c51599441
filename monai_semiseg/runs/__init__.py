"""A run's directory and its record. Nothing here imports torch or executes anything from a run."""

from monai_semiseg.runs.directory import Run, validate_archive
from monai_semiseg.runs.record import RunRecord

__all__ = ["Run", "RunRecord", "validate_archive"]
