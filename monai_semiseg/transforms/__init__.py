"""MONAI transforms for loading, resampling, normalization, augmentation and patch rotation."""

from monai_semiseg.transforms.augment import RandAffinePatchd, RandIntensityBatch
from monai_semiseg.transforms.grid import ToSourceGridd, ToWorkingGridd
from monai_semiseg.transforms.jigsaw import JigsawViews, PatchRotate90, RandPatchRotate90, RandPatchRotate90d
from monai_semiseg.transforms.load import LoadScand
from monai_semiseg.transforms.normalize import ZScored
from monai_semiseg.transforms.views import CopyPasteViews, StrongViews

__all__ = [
    "CopyPasteViews",
    "JigsawViews",
    "LoadScand",
    "PatchRotate90",
    "RandAffinePatchd",
    "RandIntensityBatch",
    "RandPatchRotate90",
    "RandPatchRotate90d",
    "StrongViews",
    "ToSourceGridd",
    "ToWorkingGridd",
    "ZScored",
]
