"""Entries of a MONAI config, as methods and backbones return them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from monai_semiseg.recipes.recipe import Arguments, Recipe

Target = str | type
"""A class or, to defer its import, its path below ``monai_semiseg``, such as ``networks.VNet``."""


@dataclass(frozen=True)
class MethodComponents:
    """The config entries of a method. The caller adds ``in_channels`` and ``out_channels`` to ``network``."""

    network: Arguments
    losses: dict[str, Arguments]
    batch_transform: Arguments | None = None
    size_divisor: int | None = None
    """The network takes any size that is a multiple of this; ``None`` if it takes only the patch size."""
    uses_unlabeled: bool = False


def make_component(target: Target, /, **arguments: Any) -> Arguments:
    """Return the config entry that calls ``target`` with ``arguments``."""
    if isinstance(target, str):
        return {"_target_": f"monai_semiseg.{target}", **arguments}
    return {"_target_": f"{target.__module__}.{target.__qualname__}", **arguments}


def build_loss_components(recipe: Recipe, handlers: Mapping[str, Target]) -> dict[str, Arguments]:
    """Return a config entry for each loss in ``handlers`` that ``recipe`` has with a non-zero weight."""
    return {
        name: make_component(handler, **recipe.terms[name])
        for name, handler in handlers.items()
        if name in recipe.terms and recipe.terms[name].get("weight") != 0
    }
