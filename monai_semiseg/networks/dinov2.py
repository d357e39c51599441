"""DINOv2-small, a self-supervised vision transformer, as a feature pyramid."""

import re
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from monai_semiseg.errors import UserError
from monai_semiseg.networks.blocks import make_conv_block, make_resample_block
from monai_semiseg.networks.weights import adapt_input_kernel, read_weights
from monai_semiseg.pretrained import WEIGHTS_HINT
from monai_semiseg.recipes.backbone import FeatureMap

_DEPTH = 12
_TOKEN_SIZE = 14
_TOKEN_STRIDE = 16
"""The transformer sees the image resized by 14/16, so that its tokens line up with strides of 4 and 8."""
_STEM_WIDTH, _DETAIL_WIDTH = 24, 32
_TIMM_KEYS = {
    r"^embeddings\.patch_embeddings\.projection": "patch_embed.proj",
    r"^embeddings\.position_embeddings": "pos_embed",
    r"^embeddings\.": "",
    r"^encoder\.layer": "blocks",
    r"attention\.output\.dense": "attn.proj",
    r"layer_scale(\d)\.lambda1": r"ls\1.gamma",
    r"^layernorm": "norm",
}
"""Replacements that turn a parameter name of the ``transformers`` format into timm's."""


def _convert_to_timm(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return ``weights`` under timm's names, which has one projection for query, key and value."""
    converted = {}
    for key, tensor in weights.items():
        for pattern, replacement in _TIMM_KEYS.items():
            key = re.sub(pattern, replacement, key)
        converted[key] = tensor
    for key in [key for key in converted if "attention.attention.query" in key]:
        parts = [converted.pop(key.replace("query", part)) for part in ("query", "key", "value")]
        converted[key.replace("attention.attention.query", "attn.qkv")] = torch.cat(parts)
    return converted


class DINOv2Encoder(nn.Module):
    """timm's ViT-S/14 at stride 16, beside a small convolutional path for detail at strides 4 and 8.

    The first half of the blocks is frozen, and needs no backward pass.

    Args:
        in_channels: one channel is repeated to three; any other count is passed unchanged.
        image_size: the input size, for which the position embeddings are resampled.
        blocks: keep only this many of the 12 blocks.
    """

    def __init__(self, in_channels: int, image_size: tuple[int, int], blocks: int | None = None) -> None:
        from timm import create_model  # Slow to import, and no other network needs it.

        super().__init__()
        depth = min(blocks or _DEPTH, _DEPTH)
        self.input_size = [size // _TOKEN_STRIDE * _TOKEN_SIZE for size in image_size]
        self.input_channels = 3 if in_channels == 1 else in_channels
        self.transformer: Any = create_model(
            "vit_small_patch14_dinov2", img_size=self.input_size, in_chans=self.input_channels, depth=depth
        )
        self.transformer.requires_grad_(False)
        self.trainable_blocks = list(self.transformer.blocks)[depth // 2 :]
        for block in self.trainable_blocks:
            block.requires_grad_(True)
        self.output_blocks = sorted({max(depth * quarters // 4 - 1, 0) for quarters in (2, 3, 4)})
        self.stride4 = nn.Sequential(
            make_resample_block(2, in_channels, _STEM_WIDTH, 4), make_conv_block(2, _STEM_WIDTH, _STEM_WIDTH)
        )
        self.stride8 = nn.Sequential(
            make_resample_block(2, _STEM_WIDTH, _DETAIL_WIDTH),
            make_conv_block(2, _DETAIL_WIDTH, _DETAIL_WIDTH),
        )
        token_width = len(self.output_blocks) * self.transformer.embed_dim
        self.stem = FeatureMap("stride4", _STEM_WIDTH, 4)
        self.feature_maps = [
            FeatureMap("stride8", _DETAIL_WIDTH, 8),
            FeatureMap("transformer", token_width, _TOKEN_STRIDE),
        ]

    def forward(self, image: Tensor) -> list[Tensor]:
        """Return the features at strides 4, 8 and 16. The last concatenates the tokens of three blocks."""
        for block in self.transformer.blocks:
            block.attn.fused_attn = not image.is_cpu  # On a CPU the fused kernel is slower.
        resized = F.interpolate(image.float(), self.input_size, mode="bilinear")
        tokens = self.transformer.forward_intermediates(
            resized.expand(-1, self.input_channels, -1, -1),
            self.output_blocks,
            norm=True,
            intermediates_only=True,
        )
        stem = self.stride4(image)
        return [stem, self.stride8(stem), torch.cat(tokens, 1).contiguous(memory_format=torch.channels_last)]

    def load_pretrained(self, source: str) -> None:
        """Load the transformer from a Hugging Face model or a file, in timm's or ``transformers``' format."""
        from timm.layers import resample_abs_pos_embed

        try:
            weights = _convert_to_timm(read_weights(source))
            weights["pos_embed"] = resample_abs_pos_embed(
                weights["pos_embed"], list(self.transformer.patch_embed.grid_size)
            )
            kernel_key = "patch_embed.proj.weight"
            weights[kernel_key] = adapt_input_kernel(weights[kernel_key], self.input_channels)
            self.transformer.load_state_dict({key: weights[key] for key in self.transformer.state_dict()})
        except (KeyError, RuntimeError) as error:
            raise UserError(
                f"{source} does not hold the weights of DINOv2-small; facebook/dinov2-small does. "
                f"{WEIGHTS_HINT}"
            ) from error
