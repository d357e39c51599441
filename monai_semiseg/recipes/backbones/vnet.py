"""The V-Net backbone, which is the default."""

import math
from typing import TYPE_CHECKING

from monai_semiseg.errors import UserError
from monai_semiseg.recipes.backbone import Backbone, FeatureMap, get_level_values
from monai_semiseg.recipes.budget import Choice, ComputeBudget
from monai_semiseg.recipes.recipe import Arguments, Recipe

if TYPE_CHECKING:
    from monai_semiseg.dataset.fingerprint import Fingerprint

_SHORT_RUN_LEARNING_RATE = 8e-3


class VNetBackbone(Backbone):
    name = "vnet"
    network_class = "networks.VNet"
    supports_dropout = True

    def plan_network(self, fingerprint: Fingerprint, budget: ComputeBudget) -> Choice[Arguments]:
        if budget.spatial_dims == 3 and budget.is_large:
            widths, depths, size = [16, 32, 64, 128, 256], [1, 2, 3, 3, 3], "A full-size V-Net"
        elif budget.spatial_dims == 3:
            widths, depths, size = [16, 32, 64, 128], [1, 2, 2, 2], "A small V-Net"
        elif budget.is_large:
            widths, depths, size = [32, 64, 128, 256, 384], [2] * 5, "A full-size V-Net"
        elif budget.is_short:
            widths, depths, size = [16, 32, 48, 64, 96], [2] * 5, "A V-Net with narrow coarse levels"
        else:
            widths, depths, size = [16, 32, 64, 128, 192], [2] * 5, "A small V-Net"
        network = {"widths": widths, "depths": depths, "residual": False, "fold": 1, "decoder_depth": None}
        return Choice(network, f"{size}, for {budget.describe_size()}.")

    def adapt_recipe(self, recipe: Recipe, fingerprint: Fingerprint, budget: ComputeBudget) -> Recipe:
        is_narrow = budget.is_short and budget.spatial_dims == 2
        if not budget.is_large and not budget.has_spare_time(math.prod(recipe.patch)):
            recipe = _replace_finest_level(recipe)
            # 16 channels hold an unshuffled 2×2×2 block of one input channel and two classes, but no more.
            is_binary = fingerprint.in_channels == 1 and fingerprint.num_classes == 2
            if budget.is_short and budget.spatial_dims == 3 and is_binary:
                is_narrow = True
                recipe = recipe.with_overrides({"network.decoder_depth": 1}).with_overrides(
                    {"network.widths": [16, 48, 64]},
                    "Half the width and one convolution per decoder level suffice for one channel and class.",
                )
        if is_narrow:
            reason = f"Learning rate {_SHORT_RUN_LEARNING_RATE:g}, for a narrow V-Net in a short run."
            return recipe.with_overrides({"optimizer.lr": _SHORT_RUN_LEARNING_RATE}, reason)
        return recipe

    def get_size_divisor(self, network: Arguments) -> int:
        return self.list_feature_maps(network)[-1].stride

    def list_feature_maps(self, network: Arguments) -> list[FeatureMap]:
        widths, depths = get_level_values(network, "widths"), get_level_values(network, "depths")
        if len(widths) != len(depths):
            raise UserError(
                f"network.widths {widths} and network.depths {depths} must be lists of one length."
            )
        if (unshuffle_factor := network.get("fold")) not in (1, 2, 4):
            raise UserError(f"network.fold must be 1, 2 or 4, not {unshuffle_factor!r}.")
        bottleneck = len(widths) - 1
        return [
            FeatureMap(
                f"encoder.{level}" if level == bottleneck else f"decoder.{level}",
                width,
                unshuffle_factor * 2**level,
            )
            for level, width in enumerate(widths)
        ]


def _replace_finest_level(recipe: Recipe) -> Recipe:
    """Replace the V-Net's finest level by a pixel unshuffle, which keeps the size divisor."""
    levels = {f"network.{key}": recipe.network[key][1:] for key in ("widths", "depths")}
    reason = "A pixel unshuffle of 2 replaces the finest level, which halves the step time."
    return recipe.with_overrides(levels).with_overrides({"network.fold": 2}, reason)
