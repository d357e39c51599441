"""SCD-Seg: the paper's recipe, and the form that the planner sizes."""

from typing import TYPE_CHECKING, Any, ClassVar

from monai_semiseg.recipes.backbones.vnet import VNetBackbone
from monai_semiseg.recipes.budget import ComputeBudget
from monai_semiseg.recipes.components import MethodComponents, build_loss_components, make_component
from monai_semiseg.recipes.method import Method, set_phases
from monai_semiseg.recipes.methods.supervised import Supervised
from monai_semiseg.recipes.recipe import Augment, Inference, Optimizer, Phase, Recipe

if TYPE_CHECKING:
    from monai_semiseg.dataset.fingerprint import Fingerprint

PAPER = Recipe(
    method="scdseg",
    backbone=VNetBackbone.name,
    patch=(96, 96, 96),
    phases=(Phase(labeled=2, unlabeled=2),),
    augment=Augment(prob=0.5, rotate=0.2, mirror_axes=(0, 1, 2)),
    network={
        "widths": [16, 32, 64, 128, 256],
        "depths": [1, 2, 3, 3, 3],
        "residual": True,
        "fold": 1,
        "context_width": 48,
        "context_stages": 4,
        "context_depths": [2, 2],
        "window": 7,
        "mlp_ratio": 4.0,
        "dropout": 0.1,
        "fusion": "gate",
        "predict": "mean",
    },
    terms={
        "ccs": {"weight": 0.5, "ramp": [0.0, 0.4], "form": "l2"},
        "ugpr": {
            "weight": 1.0,
            "ramp": [0.0, 0.4],
            "estimator": "ensemble",
            "use": "weight",
            "views": 4,
            "alpha": 5.0,
            "threshold": 0.1,
        },
        "afi": {"weight": 0.2, "form": "aux_head"},
    },
    optimizer=Optimizer(name="sgd", lr=0.01, weight_decay=3e-5, warmup=0.03, warmup_shape="gaussian", ema=0),
    inference=Inference(stride=(64, 64, 64)),
)

_UNLABELED_START = 0.6
_SMALL_CONTEXTUAL_STREAM = {
    "context_width": 32,
    "context_stages": 2,
    "context_depths": [2, 1],
    "window": 4,
    "mlp_ratio": 2.0,
}
_STRUCTURAL_STREAM_KEYS = ("widths", "depths", "residual", "fold", "decoder_depth")
_LOSS_HANDLERS = {"ccs": "handlers.CCSLoss", "ugpr": "handlers.UGPRLoss", "afi": "handlers.AFILoss"}
_NO_AFI = {"network.fusion": "concat", "terms.afi.weight": 0}


class SCDSeg(Method):
    name = "scdseg"
    cost = 2.0
    backbones = (VNetBackbone.name,)  # The structural stream.
    ablations: ClassVar[dict[str, dict[str, Any]]] = {
        "structural_only": {},
        "supervised_streams": {"terms.ccs.weight": 0, "terms.ugpr.weight": 0, **_NO_AFI},
        "no_ccs": {"terms.ccs.weight": 0},
        "no_ugpr": {"terms.ugpr.weight": 0},
        "no_afi": _NO_AFI,
    }

    def adapt_recipe(self, recipe: Recipe, fingerprint: Fingerprint, budget: ComputeBudget) -> Recipe:
        network = PAPER.network | recipe.network | ({} if budget.is_large else _SMALL_CONTEXTUAL_STREAM)
        ramp = [_UNLABELED_START, _UNLABELED_START + 0.15]
        recipe = recipe.model_copy(update={"network": network, "terms": PAPER.terms}).with_overrides(
            {"terms.ccs.ramp": ramp, "terms.ugpr.ramp": ramp, "terms.ugpr.views": 4 if budget.is_large else 2}
        )
        batch_size = recipe.phases[0].labeled
        unlabeled_size = batch_size if budget.is_large else batch_size // 2
        semi_supervised = Phase(start=_UNLABELED_START, labeled=batch_size, unlabeled=unlabeled_size)
        return set_phases(recipe, [Phase(labeled=batch_size), semi_supervised])

    def build_components(self, recipe: Recipe) -> MethodComponents:
        backbone = self.validate_backbone(recipe.backbone)
        if recipe.ablation == "structural_only":
            network = {key: value for key, value in recipe.network.items() if key in _STRUCTURAL_STREAM_KEYS}
            return Supervised().build_components(recipe.model_copy(update={"network": network}))
        losses = build_loss_components(recipe, _LOSS_HANDLERS)
        if recipe.network.get("fusion") == "none":
            losses.pop("afi", None)
        if "ugpr" in losses:
            losses["ugpr"]["mirror_axes"] = list(recipe.augment.mirror_axes)
        aux_heads = losses.get("afi", {}).get("form") == "aux_head"
        supervised_losses = {
            stream: make_component("handlers.SupervisedLoss", heads=[stream], name=stream)
            for stream in ("structural", "contextual")
        }
        return MethodComponents(
            network=backbone.build_component(recipe) | make_component("networks.SCDSeg", aux_heads=aux_heads),
            losses=supervised_losses | losses,
            size_divisor=backbone.get_size_divisor(recipe.network),
            uses_unlabeled="ccs" in losses or "ugpr" in losses,
        )
