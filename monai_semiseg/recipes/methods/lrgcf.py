"""LR-GCF: the paper's recipe, and the form that the planner sizes."""

from typing import TYPE_CHECKING, Any, ClassVar

from monai_semiseg.recipes.backbones.pretrained import DINOv2Backbone, ResNet18Backbone, ResNet50Backbone
from monai_semiseg.recipes.budget import Choice, ComputeBudget
from monai_semiseg.recipes.components import MethodComponents, build_loss_components, make_component
from monai_semiseg.recipes.method import Method, set_phases
from monai_semiseg.recipes.methods.self_training import SelfTraining
from monai_semiseg.recipes.recipe import Arguments, Augment, Optimizer, Phase, Recipe

if TYPE_CHECKING:
    from monai_semiseg.dataset.fingerprint import Fingerprint

PAPER = Recipe(
    method="lrgcf",
    backbone=None,
    patch=(256, 256),
    phases=(Phase(labeled=4, unlabeled=4),),
    augment=Augment(prob=0.75, rotate=0.2, spin=0.5, mirror_axes=(0, 1), intensity=1.0),
    views={"patch_size": 32, "share": 1 / 16},
    network={
        "encoder": "resnet50",
        "pretrained": "timm/resnet50.a1_in1k",
        "encoder_blocks": None,
        "encoder_width": 64,
        "stem_stride": 4,
        "widths": [768, 384, 192, 96],
        "heads": [24, 12, 6, 3],
        "depths": 2,
        "window": 8,
        "mlp_ratio": 4.0,
        "detail_width": 0,
        "position": "ped",
    },
    terms={
        "cps": {"weight": 1.0, "ramp": [0.0, 1.0], "ramp_shape": "linear", "dice": True},
        "rotation": {"weight": 0.5},
        "attention": {"weight": 3.0, "temperature": 0.01, "ratio": 0.1, "aligned": True},
    },
    optimizer=Optimizer(name="sgd", lr=0.01, weight_decay=5e-4, warmup=0, ema=0),
)

_UNLABELED_START = 0.5
_SMALL_NETWORK = {
    "encoder": "resnet18",
    "pretrained": "timm/resnet18.a1_in1k",
    "encoder_blocks": 1,
    "widths": [64, 64, 32],
    "heads": [2, 2, 1],
    "window": 4,
    "mlp_ratio": 2.0,
    "detail_width": 32,
}
_LARGE_BUDGET_CHANGES = {
    "encoder_blocks": None,
    "widths": [256, 128, 64],
    "heads": [8, 4, 2],
    "window": 8,
}
_TRANSFORMER_DECODERS = {"widths": [64, 32], "heads": [2, 1], "window": 5, "detail_width": 24}
_TRANSFORMER_UNLABELED_START = 0.35
_TRANSFORMER_PSEUDO_LABELS = {"effort": 0.1, "latest": 64}
_LOSS_HANDLERS = {
    "cps": "handlers.CrossViewCPSLoss",
    "rotation": "handlers.RotationLoss",
    "attention": "handlers.AttentionConsistencyLoss",
}
# The paper's ablations add one part at a time.
_UP_TO_ATTENTION = {"network.position": "none"}
_UP_TO_ROTATION_HEAD = _UP_TO_ATTENTION | {"terms.attention.weight": 0}
_UP_TO_PATCH_ROTATION = _UP_TO_ROTATION_HEAD | {"terms.rotation.weight": 0}


class LRGCF(Method):
    name = "lrgcf"
    cost = 3.0
    spatial_dims = (2,)
    backbones = (DINOv2Backbone.name, ResNet18Backbone.name, ResNet50Backbone.name)  # The shared encoder.
    contains_backbone = False
    ablations: ClassVar[dict[str, dict[str, Any]]] = {
        "baseline": _UP_TO_PATCH_ROTATION | {"views.share": 0},
        "patch_rotation": _UP_TO_PATCH_ROTATION,
        "rotation_head": _UP_TO_ROTATION_HEAD,
        "attention": _UP_TO_ATTENTION,
        "labeled_only": {"terms.cps.weight": 0},
    }

    def adapt_recipe(self, recipe: Recipe, fingerprint: Fingerprint, budget: ComputeBudget) -> Recipe:
        # Half of the variance is shared by the two views, and half is drawn per view.
        intensity = 0.7 * recipe.augment.intensity
        network = _choose_network(recipe, budget)
        recipe = recipe.model_copy(update={"network": network.value}).with_reasons(
            {"network": network.reason}
        )
        recipe = recipe.with_overrides(
            {
                "views": PAPER.views | {"patch_size": 16, "intensity": intensity},
                "terms": PAPER.terms | {"drafts": SelfTraining.loss_settings | {"effort": 0.3}},
                "augment.intensity": intensity,
            }
        ).with_overrides(
            {"terms.cps.dice": False, "terms.rotation.weight": 0.2, "terms.attention.temperature": 1.0}
        )
        if recipe.backbone == DINOv2Backbone.name:
            return _adapt_to_transformer(recipe)
        return _adapt_to_resnet(recipe, fingerprint)

    def build_components(self, recipe: Recipe) -> MethodComponents:
        heads = ["decoder1", "decoder2"]
        uses_unlabeled = recipe.ablation != "labeled_only"
        losses = build_loss_components(recipe, _LOSS_HANDLERS)
        if uses_unlabeled:
            pseudo_label_losses = SelfTraining().build_unlabeled_losses(recipe)
            losses |= {name: loss | {"heads": heads} for name, loss in pseudo_label_losses.items()}
        derived_arguments = {
            "patch_size": recipe.views["patch_size"],
            "rotation_head": "rotation" in losses,
            "record_attention": "attention" in losses,
        }
        return MethodComponents(
            network=make_component("networks.LRGCF", image_size="@patch")
            | recipe.network
            | derived_arguments,
            losses={"supervised": make_component("handlers.SupervisedLoss", heads=heads)} | losses,
            batch_transform=make_component("transforms.JigsawViews", **recipe.views),
            uses_unlabeled=uses_unlabeled,
        )


def _choose_network(recipe: Recipe, budget: ComputeBudget) -> Choice[Arguments]:
    """Choose the encoder and the decoders. Without a backbone, the encoder is a truncated ResNet-18."""
    network = PAPER.network | _SMALL_NETWORK | (_LARGE_BUDGET_CHANGES if budget.is_large else {})
    if recipe.backbone is not None:
        network |= {
            "encoder": recipe.backbone,
            "pretrained": recipe.network["pretrained"],
            "encoder_blocks": None,
        }
    if recipe.backbone == DINOv2Backbone.name:
        network |= _TRANSFORMER_DECODERS
    reason = f"The encoder {network['pretrained']} (Apache-2.0) and two Swin decoders."
    return Choice(network, reason)


def _adapt_to_transformer(recipe: Recipe) -> Recipe:
    half_size = recipe.phases[0].labeled // 2  # Each image has two views.
    start = _TRANSFORMER_UNLABELED_START
    recipe = recipe.with_overrides(
        {"terms.cps.ramp": [start, start + 0.2], "terms.drafts": _TRANSFORMER_PSEUDO_LABELS}
    )
    return set_phases(
        recipe, [Phase(labeled=half_size), Phase(start=start, labeled=half_size, unlabeled=half_size)]
    )


def _adapt_to_resnet(recipe: Recipe, fingerprint: Fingerprint) -> Recipe:
    recipe = recipe.with_overrides({"terms.cps.ramp": [_UNLABELED_START, 0.8]})
    if recipe.inference.zooms:
        reason = "No zooms, because the overlapping sliding windows are already slow."
        recipe = recipe.with_overrides({"inference.zooms": False}, reason)
    if fingerprint.variable_location_classes:
        reason = "No pseudo-labels of whole scans, because a class has a variable location."
        recipe = recipe.with_overrides({"terms.drafts.weight": 0}, reason)
    return set_phases(recipe, [Phase(labeled=4), Phase(start=_UNLABELED_START, labeled=4, unlabeled=4)])
