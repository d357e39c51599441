"""From a recipe to a MONAI bundle's configs, and what those configs call."""

from monai_semiseg.bundle.adapter import build, bundle_root, locate_dataset, locate_init, run_evaluator
from monai_semiseg.bundle.job import TrainingJob

__all__ = ["TrainingJob", "build", "bundle_root", "locate_dataset", "locate_init", "run_evaluator"]
