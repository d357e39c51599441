"""Self-training on pseudo-labels of whole scans."""

from typing import TYPE_CHECKING, ClassVar

from monai_semiseg.recipes import defaults
from monai_semiseg.recipes.budget import Choice, ComputeBudget
from monai_semiseg.recipes.method import SemiSupervisedMethod
from monai_semiseg.recipes.recipe import Phase, Recipe

if TYPE_CHECKING:
    from monai_semiseg.dataset.fingerprint import Fingerprint

_SUPERVISED_FINISH_START = 0.75
"""A final supervised phase reverts the drift of boundaries that pseudo-labels cause."""
_THICK_CLASS_FOREGROUND_ODDS = 2.3
_MIN_THICK_CLASS_VOXELS = 4.0


class SelfTraining(SemiSupervisedMethod):
    name = "self-training"
    cost = 1.0
    loss_name = "drafts"
    loss_handler = "handlers.SelfTrainingLoss"
    loss_settings: ClassVar = {
        "weight": 1.0,
        "effort": defaults.PSEUDO_LABEL_EFFORT,
        "latest": defaults.PSEUDO_LABEL_CACHE_SIZE,
        "confidence": defaults.CONFIDENCE_THRESHOLD,
        "caution": defaults.MIN_FOREGROUND_ODDS,
    }
    loss_dependencies: ClassVar = {"teacher": "@average", "inferer": "@predict::inferer", "job": "@job"}
    batch_transform = "transforms.StrongViews"
    batch_transform_settings: ClassVar = {"intensity": defaults.STRONG_INTENSITY, "mix": defaults.CUTMIX_PROB}

    def plan_phases(self, batch_size: int) -> list[Phase]:
        half_size = max(batch_size // 2, 1)  # A step then costs as much as a supervised one.
        return [
            Phase(labeled=batch_size),
            Phase(start=self.unlabeled_start, labeled=half_size, unlabeled=half_size),
            Phase(start=_SUPERVISED_FINISH_START, labeled=batch_size),
        ]

    def adapt_recipe(self, recipe: Recipe, fingerprint: Fingerprint, budget: ComputeBudget) -> Recipe:
        recipe = super().adapt_recipe(recipe, fingerprint, budget)
        odds = choose_min_foreground_odds(recipe, fingerprint)
        return recipe.with_overrides({"terms.drafts.caution": odds.value}, odds.reason)


def choose_min_foreground_odds(recipe: Recipe, fingerprint: Fingerprint) -> Choice[float]:
    """Choose ``terms.drafts.caution``. A value above 1 removes the uncertain boundary of pseudo-labels."""
    if recipe.spatial_dims == 2:
        reason = "No minimum foreground odds in 2D, where they suppress the slices that the teacher misses."
        return Choice(defaults.MIN_FOREGROUND_ODDS, reason)
    target_spacing = recipe.grid.spacing or (None, None, None)
    finest_spacing = min(
        target or original for target, original in zip(target_spacing, fingerprint.spacing, strict=True)
    )
    if fingerprint.thickness < _MIN_THICK_CLASS_VOXELS * finest_spacing:
        reason = (
            f"No minimum foreground odds: the thinnest class is {fingerprint.thickness / finest_spacing:.2g} "
            f"voxels thick (threshold {_MIN_THICK_CLASS_VOXELS:g}), so its boundary is much of its volume."
        )
        return Choice(defaults.MIN_FOREGROUND_ODDS, reason)
    reason = f"Minimum foreground odds of {_THICK_CLASS_FOREGROUND_ODDS} keep pseudo-labels from growing."
    return Choice(_THICK_CLASS_FOREGROUND_ODDS, reason)
