"""The papers' recipes on their benchmarks. The shipped bundles are written from these."""

from dataclasses import dataclass

from monai_semiseg.errors import UserError
from monai_semiseg.recipes.methods import lrgcf, scdseg
from monai_semiseg.recipes.recipe import Recipe, suggest_close_matches


@dataclass(frozen=True)
class Preset:
    recipe: Recipe
    steps: int
    converter: str
    """The ``semiseg-prep`` command that makes its dataset, which is also that folder's name."""
    labeled: int
    description: str
    modality: str
    classes: tuple[str, ...]
    channels: int = 1


_TUMOUR = ("background", "whole tumour")
_RESIZED = {"grid.size": [256, 256]}

PRESETS = {
    "scdseg_la": Preset(
        scdseg.PAPER.with_overrides({"patch": [112, 112, 80], "inference.stride": [18, 18, 4]}),
        *(15_000, "la", 8, "SCD-Seg on the left atrium in LGE MRI (LA 2018)", "MR"),
        ("background", "left atrium"),
    ),
    "scdseg_brats": Preset(
        scdseg.PAPER.with_overrides({"intensity.skip_background": True}),
        *(15_000, "brats", 25, "SCD-Seg on brain tumours in FLAIR MRI (BraTS 2019)", "MR"),
        _TUMOUR,
    ),
    "scdseg_pancreas": Preset(
        scdseg.PAPER.with_overrides({"inference.stride": [16, 16, 16]}),
        *(15_000, "pancreas", 6, "SCD-Seg on the pancreas in CT (NIH Pancreas-CT)", "CT"),
        ("background", "pancreas"),
    ),
    "lrgcf_acdc": Preset(
        lrgcf.PAPER.with_overrides(_RESIZED),
        *(10_000, "acdc", 7, "LR-GCF on the heart in cine MRI (ACDC)", "MR"),
        ("background", "right ventricle", "myocardium", "left ventricle"),
    ),
    "lrgcf_isic": Preset(
        lrgcf.PAPER.with_overrides(_RESIZED),
        *(10_000, "isic", 259, "LR-GCF on skin lesions in dermoscopy (ISIC 2018)", "RGB"),
        ("background", "lesion"),
        channels=3,
    ),
    "lrgcf_brats": Preset(
        lrgcf.PAPER.with_overrides(
            {
                "patch": [224, 224],
                "grid.size": [224, 224],
                "network.window": 7,
                "intensity.skip_background": True,
            }
        ),
        *(10_000, "brats", 25, "LR-GCF on brain tumours in FLAIR MRI slices (BraTS 2019)", "MR"),
        _TUMOUR,
    ),
}


def get_preset(name: str) -> Preset:
    if name not in PRESETS:
        raise UserError(f"There is no preset {name!r}. {suggest_close_matches(name, list(PRESETS))}")
    return PRESETS[name]
