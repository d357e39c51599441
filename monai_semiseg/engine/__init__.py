"""The trainer, its data pipeline and its optimizer."""

from monai_semiseg.engine.batches import PatchBatches
from monai_semiseg.engine.budget import Budget
from monai_semiseg.engine.cache import CachedDataset
from monai_semiseg.engine.device import resolve_device
from monai_semiseg.engine.loader import SemiSupervisedLoader
from monai_semiseg.engine.muon import Muon
from monai_semiseg.engine.parameter_groups import group_parameters
from monai_semiseg.engine.precision import MixedPrecisionInferer, place
from monai_semiseg.engine.step import StepContext
from monai_semiseg.engine.trainer import SemiSupervisedTrainer

__all__ = [
    "Budget",
    "CachedDataset",
    "MixedPrecisionInferer",
    "Muon",
    "PatchBatches",
    "SemiSupervisedLoader",
    "SemiSupervisedTrainer",
    "StepContext",
    "group_parameters",
    "place",
    "resolve_device",
]
