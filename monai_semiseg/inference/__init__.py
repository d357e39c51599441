"""From a finished run and a scan to a mask on that scan's grid."""

from monai_semiseg.inference.evaluator import ScanEvaluator
from monai_semiseg.inference.inferer import WorkingGridInferer
from monai_semiseg.inference.inputs import find_inputs
from monai_semiseg.inference.model import TrainedModel
from monai_semiseg.inference.postprocessing import DropStraysd
from monai_semiseg.inference.predictor import Predictor
from monai_semiseg.inference.saving import SaveMaskd
from monai_semiseg.inference.scoring import CaseScorer

__all__ = [
    "CaseScorer",
    "DropStraysd",
    "Predictor",
    "SaveMaskd",
    "ScanEvaluator",
    "TrainedModel",
    "WorkingGridInferer",
    "find_inputs",
]
