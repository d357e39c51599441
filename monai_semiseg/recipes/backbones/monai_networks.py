"""MONAI's SegResNet, DynUNet and SwinUNETR as backbones. The ``network`` keys are MONAI's argument names."""

from typing import TYPE_CHECKING

from monai_semiseg.recipes.backbone import Backbone, FeatureMap, get_level_values
from monai_semiseg.recipes.budget import Choice, ComputeBudget
from monai_semiseg.recipes.recipe import Arguments

if TYPE_CHECKING:
    from monai_semiseg.dataset.fingerprint import Fingerprint


def _describe_size(network_name: str, budget: ComputeBudget) -> str:
    size = "full-size" if budget.is_large else "small"
    return f"A {size} {network_name}, for {budget.describe_size()}."


class SegResNetBackbone(Backbone):
    name = "segresnet"
    network_class = "networks.SegResNetAdapter"
    cost = 3.0
    supports_dropout = True

    def plan_network(self, fingerprint: Fingerprint, budget: ComputeBudget) -> Choice[Arguments]:
        small_filters = 16 if budget.spatial_dims == 2 else 8
        network = {
            "init_filters": 2 * small_filters if budget.is_large else small_filters,
            "blocks_down": [1, 2, 2, 4] if budget.is_large else [1, 2, 2, 2],
            # Unlike group norm, batch norm gives the same output on a whole scan as on a patch.
            "norm": "batch",
            "upsample_mode": "deconv",
            "dropout": 0.0,
        }
        return Choice(network, _describe_size("SegResNet", budget))

    def get_size_divisor(self, network: Arguments) -> int:
        return 2 ** (len(get_level_values(network, "blocks_down")) - 1)

    def list_feature_maps(self, network: Arguments) -> list[FeatureMap]:
        bottleneck = len(get_level_values(network, "blocks_down")) - 1
        modules = [f"up_layers.{index}" for index in reversed(range(bottleneck))]
        return [
            FeatureMap(module, network["init_filters"] * 2**level, 2**level)
            for level, module in enumerate([*modules, f"down_layers.{bottleneck}"])
        ]


class DynUNetBackbone(Backbone):
    name = "dynunet"
    network_class = "networks.DynUNetAdapter"
    cost = 3.0
    supports_dropout = True

    def plan_network(self, fingerprint: Fingerprint, budget: ComputeBudget) -> Choice[Arguments]:
        if budget.is_large:
            filters = [32, 64, 128, 256, 320]
        else:
            filters = [16, 32, 64, 128, 192] if budget.spatial_dims == 2 else [16, 32, 64, 128]
        # Unlike instance norm, batch norm gives the same output on a whole scan as on a patch.
        network = {"filters": filters, "res_block": False, "norm_name": "batch", "dropout": 0.0}
        return Choice(network, _describe_size("DynUNet", budget))

    def get_size_divisor(self, network: Arguments) -> int:
        return self.list_feature_maps(network)[-1].stride

    def list_feature_maps(self, network: Arguments) -> list[FeatureMap]:
        filters = get_level_values(network, "filters", min_length=3)
        modules = [f"upsamples.{index}" for index in reversed(range(len(filters) - 1))]
        return [
            FeatureMap(module, filters[level], 2**level)
            for level, module in enumerate([*modules, "bottleneck"])
        ]


class SwinUNETRBackbone(Backbone):
    name = "swinunetr"
    network_class = "networks.SwinUNETRAdapter"
    cost = 6.0
    supports_dropout = True
    supports_any_size = False  # Its attention windows and its group norm depend on the input size.

    def plan_network(self, fingerprint: Fingerprint, budget: ComputeBudget) -> Choice[Arguments]:
        network = {
            "feature_size": 24 if budget.is_large else 12,
            "depths": [2, 2, 2, 2],
            "num_heads": [3, 6, 12, 24] if budget.is_large else [1, 2, 4, 8],
            "window_size": 7 if budget.is_large else 4,
            # MONAI's default, instance norm, fails on the 1×1×1 bottleneck of a 32³ patch.
            "norm_name": ["group", {"num_groups": 4}],
            "dropout": 0.0,
        }
        return Choice(network, _describe_size("SwinUNETR", budget))

    def get_size_divisor(self, network: Arguments) -> int:
        return 32

    def list_feature_maps(self, network: Arguments) -> list[FeatureMap]:
        width = network["feature_size"]
        modules = ("decoder2", "decoder3", "decoder4", "decoder5", "encoder10")
        return [
            FeatureMap("decoder1", width, 1),
            *(FeatureMap(module, width * 2**level, 2 ** (level + 1)) for level, module in enumerate(modules)),
        ]
