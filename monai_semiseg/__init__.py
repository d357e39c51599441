"""Semi-supervised medical image segmentation as MONAI bundles.

The commands' functions are imported on first use, because importing torch takes seconds.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from monai_semiseg.errors import UserError

if TYPE_CHECKING:
    from monai_semiseg.active_learning import suggest
    from monai_semiseg.comparison import compare
    from monai_semiseg.evaluation.evaluate import evaluate
    from monai_semiseg.onnx_export import export
    from monai_semiseg.prediction import load_predictor, predict
    from monai_semiseg.training import train

__version__ = "0.1.0"
__all__ = ["UserError", "compare", "evaluate", "export", "load_predictor", "predict", "suggest", "train"]

_MODULES = {
    "compare": "comparison",
    "suggest": "active_learning",
    "evaluate": "evaluation.evaluate",
    "export": "onnx_export",
    "load_predictor": "prediction",
    "predict": "prediction",
    "train": "training",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
