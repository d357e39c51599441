"""The base classes of training methods. A method is a network, a batch transform and loss handlers."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

from monai_semiseg.errors import UserError
from monai_semiseg.recipes.backbones import Backbone, get_backbone
from monai_semiseg.recipes.budget import ComputeBudget
from monai_semiseg.recipes.components import MethodComponents, Target, build_loss_components, make_component
from monai_semiseg.recipes.recipe import Arguments, Phase, Recipe, suggest_close_matches

if TYPE_CHECKING:
    from monai_semiseg.dataset.fingerprint import Fingerprint


class Method(ABC):
    """Adapts the planner's supervised recipe, and builds the config entries that a recipe describes."""

    name: ClassVar[str]
    cost: ClassVar[float] = 1.0
    """The time of a planned step, relative to a supervised step on the same patch."""
    spatial_dims: ClassVar[tuple[int, ...]] = (2, 3)
    backbones: ClassVar[tuple[str, ...] | None] = None
    """The names of the supported backbones. ``None`` is all; an empty tuple is a network of its own."""
    contains_backbone: ClassVar[bool] = True
    """Whether the network includes the whole backbone, so that a run of that alone can initialize it."""
    requires_dropout: ClassVar[bool] = False
    uses_unlabeled: ClassVar[bool] = True
    ablations: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    """Named sets of overrides, selected by the ``ablation`` setting."""

    @abstractmethod
    def adapt_recipe(self, recipe: Recipe, fingerprint: Fingerprint, budget: ComputeBudget) -> Recipe:
        """Return the planner's supervised ``recipe`` with this method's losses, phases and settings."""

    @abstractmethod
    def build_components(self, recipe: Recipe) -> MethodComponents:
        """Return the config entries that ``recipe`` describes."""

    def apply_ablation(self, recipe: Recipe) -> Recipe:
        """Return ``recipe`` with the overrides of its ``ablation``."""
        if recipe.ablation is None:
            return recipe
        if recipe.ablation not in self.ablations:
            names = list(self.ablations)
            hint = suggest_close_matches(recipe.ablation, names) if names else "Leave it unset."
            raise UserError(f"{self.name} has no ablation {recipe.ablation!r}. {hint}")
        return recipe.with_overrides(self.ablations[recipe.ablation])

    def supports_backbone(self, name: str) -> bool:
        return self.backbones is None or name in self.backbones

    def validate_backbone(self, name: str | None) -> Backbone:
        """Return the backbone called ``name``. Raise ``UserError`` if this method cannot train it."""
        if name is None:
            raise UserError(f"The method {self.name} needs a backbone, and the recipe has none.")
        backbone = get_backbone(name)
        if not self.supports_backbone(name):
            supported = f"only {', '.join(self.backbones)}" if self.backbones else "no --backbone"
            raise UserError(
                f"The method {self.name} has its own network architecture and takes {supported}, "
                f"not --backbone {name}.\nOmit --backbone, or choose a --method that trains a single network."
            )
        if self.requires_dropout and not backbone.supports_dropout:
            raise UserError(
                f"The method {self.name} needs dropout, which the backbone {name} does not support.\n"
                "Choose another --backbone or --method."
            )
        return backbone


class SingleNetworkMethod(Method):
    """Trains any backbone with Dice + cross-entropy on the labeled patches."""

    def adapt_recipe(self, recipe: Recipe, fingerprint: Fingerprint, budget: ComputeBudget) -> Recipe:
        return recipe

    def build_components(self, recipe: Recipe) -> MethodComponents:
        backbone = self.validate_backbone(recipe.backbone)
        return MethodComponents(
            network=backbone.build_component(recipe),
            losses={"supervised": make_component("handlers.SupervisedLoss")},
            size_divisor=backbone.get_size_divisor(recipe.network) if backbone.supports_any_size else None,
        )


class SemiSupervisedMethod(SingleNetworkMethod):
    """Starts supervised, then adds as many unlabeled patches as labeled ones and one more loss.

    A subclass needs only ``name``, ``loss_name`` and ``loss_handler``.
    """

    cost = 2.0
    unlabeled_start: ClassVar[float] = 0.3
    """The fraction of the budget after which batches include unlabeled patches."""
    loss_name: ClassVar[str]
    loss_handler: ClassVar[Target]
    loss_settings: ClassVar[Arguments] = {"weight": 1.0}
    """The handler's arguments that ``--set terms.LOSS_NAME.KEY=VALUE`` can change."""
    loss_dependencies: ClassVar[Arguments] = {}
    """The handler's arguments that refer to other config entries, such as ``{"teacher": "@average"}``."""
    batch_transform: ClassVar[Target | None] = None
    batch_transform_settings: ClassVar[Arguments] = {}
    """The transform's arguments, which ``--set views.KEY=VALUE`` can change."""
    supervised_heads: ClassVar[tuple[str, ...]] = ("logits",)
    overrides: ClassVar[Mapping[str, Any]] = {}
    """Changes to the planned settings, by dotted key."""

    def plan_phases(self, batch_size: int) -> list[Phase]:
        """Return the phases, given the ``batch_size`` of a supervised step."""
        return [
            Phase(labeled=batch_size),
            Phase(start=self.unlabeled_start, labeled=batch_size, unlabeled=batch_size),
        ]

    def adapt_recipe(self, recipe: Recipe, fingerprint: Fingerprint, budget: ComputeBudget) -> Recipe:
        settings = {"terms": {self.loss_name: self.loss_settings}, "views": self.batch_transform_settings}
        recipe = recipe.with_overrides(settings | dict(self.overrides))
        return set_phases(recipe, self.plan_phases(recipe.phases[0].labeled))

    def build_components(self, recipe: Recipe) -> MethodComponents:
        supervised_loss = make_component("handlers.SupervisedLoss", heads=list(self.supervised_heads))
        unlabeled_losses = self.build_unlabeled_losses(recipe)
        return replace(
            super().build_components(recipe),
            losses={"supervised": supervised_loss} | unlabeled_losses,
            batch_transform=make_component(self.batch_transform, **recipe.views)
            if self.batch_transform
            else None,
            uses_unlabeled=bool(unlabeled_losses),
        )

    def build_unlabeled_losses(self, recipe: Recipe) -> dict[str, Arguments]:
        """Return the config entry of the method's loss by its name, or nothing if its weight is 0."""
        losses = build_loss_components(recipe, {self.loss_name: self.loss_handler})
        return {name: loss | self.loss_dependencies for name, loss in losses.items()}


def set_phases(recipe: Recipe, phases: list[Phase]) -> Recipe:
    """Return ``recipe`` with ``phases``, of which the first is supervised and the second is not."""
    reason = (
        f"Unlabeled patches start at {phases[1].start:.0%} of the budget, "
        "because earlier predictions are too poor to learn from."
    )
    return recipe.with_overrides({"phases": phases}, reason)
