"""Pretrained 2D encoders as backbones: DINOv2 and ImageNet's ResNets."""

from typing import TYPE_CHECKING, ClassVar

from monai_semiseg.recipes.backbone import Backbone, FeatureMap, get_level_values
from monai_semiseg.recipes.budget import Choice, ComputeBudget
from monai_semiseg.recipes.components import make_component
from monai_semiseg.recipes.recipe import Arguments, Recipe

if TYPE_CHECKING:
    from monai_semiseg.dataset.fingerprint import Fingerprint

_DEEPEST_STRIDE = 16
DINOV2_IMAGE_SIZE = 160
_DINOV2_LARGE_IMAGE_SIZE = 240
_DINOV2_MIN_LARGE_SCALE = 2.0


class EncoderBackbone(Backbone):
    """A pretrained encoder with a light decoder. LR-GCF uses the encoder with its own decoders."""

    network_class = "networks.EncoderDecoder"
    spatial_dims = (2,)
    supports_dropout = True
    pretrained: ClassVar[str]
    """The Hugging Face model. All of these have the Apache-2.0 license."""
    decoder_widths: ClassVar[list[int]] = [64, 64, 32]

    def plan_network(self, fingerprint: Fingerprint, budget: ComputeBudget) -> Choice[Arguments]:
        network = {
            "pretrained": self.pretrained,
            "encoder_blocks": None,
            "widths": self.decoder_widths,
            "detail_width": 24,
            "dropout": 0.0,
        }
        return Choice(network, f"The encoder {self.pretrained} (Apache-2.0) with a light decoder.")

    def get_size_divisor(self, network: Arguments) -> int:
        return self.list_feature_maps(network)[-1].stride

    def list_feature_maps(self, network: Arguments) -> list[FeatureMap]:
        widths = get_level_values(network, "widths", min_length=1)
        finest_stride = _DEEPEST_STRIDE // 2 ** (len(self.decoder_widths) - 1)
        return [
            FeatureMap(f"decoder.stages.{len(widths) - 1 - level}", width, finest_stride * 2**level)
            for level, width in enumerate(reversed(widths))
        ]

    def build_component(self, recipe: Recipe) -> Arguments:
        arguments = make_component(self.network_class, encoder=self.name, image_size="@patch")
        return arguments | super().build_component(recipe)


class ResNet18Backbone(EncoderBackbone):
    name = "resnet18"
    pretrained = "timm/resnet18.a1_in1k"
    cost = 1.5


class ResNet50Backbone(EncoderBackbone):
    name = "resnet50"
    pretrained = "timm/resnet50.a1_in1k"
    cost = 4.0


class DINOv2Backbone(EncoderBackbone):
    name = "dinov2"
    pretrained = "facebook/dinov2-small"
    decoder_widths: ClassVar = [64, 32]
    supports_any_size = False  # Its position embeddings are resampled for the patch.

    def adapt_recipe(self, recipe: Recipe, fingerprint: Fingerprint, budget: ComputeBudget) -> Recipe:
        is_large = budget.scale >= _DINOV2_MIN_LARGE_SCALE
        size = _DINOV2_LARGE_IMAGE_SIZE if is_large else DINOV2_IMAGE_SIZE
        grid: Arguments
        if fingerprint.is_2d_image:
            grid = {"grid.size": [size, size]}
        else:
            spacing = float(f"{fingerprint.extent[:2].max() / size:.4g}")
            grid = {"grid.spacing": [spacing, spacing, None]}
        recipe = recipe.with_overrides(
            {"patch": [size, size]}, f"A patch of {size}×{size} holds a whole image."
        ).with_reasons({"grid": "The transformer sees whole images, as in its pretraining."})
        recipe = recipe.with_overrides(grid).with_overrides(
            {"augment.foreground": 0.0}, "No foreground oversampling, because a patch is a whole image."
        )
        batch_size = 8 if is_large else 4
        recipe = recipe.with_overrides(
            {"phases.0.labeled": batch_size}, f"Batch size {batch_size}, because a transformer step is slow."
        )
        recipe = recipe.with_overrides(
            {"optimizer": {"lr": 1.5e-3, "encoder_lr": 1e-4}},
            "Muon for the decoder. AdamW fine-tunes the last half of the transformer at a low learning rate.",
        )
        if recipe.inference.turns:
            return recipe.with_overrides({"inference.zooms": False})
        return recipe.with_overrides(
            {"inference": {"shifts": False, "mirror_axes": recipe.augment.mirror_axes}},
            "Test-time augmentation by mirroring along the axes that training mirrors.",
        )
