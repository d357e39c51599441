"""Adaptive Feature Integration: the variants that fuse the two streams at one decoder scale."""

from typing import Literal

import torch
from torch import Tensor, nn

from monai_semiseg.networks.blocks import make_pointwise_conv
from monai_semiseg.networks.swin import WindowAttention

Fusion = Literal["gate", "concat", "sum", "cross_attention"]

_CROSS_WINDOW = 4  # Small, because fusion also runs at full resolution.


def fuse_gated(structural: Tensor, contextual: Tensor, gate_logits: Tensor) -> Tensor:
    """Blend two ``(B, C, *spatial)`` feature maps; a gate of 1 keeps ``structural`` (Eq. 6)."""
    return contextual + gate_logits.sigmoid() * (structural - contextual)


class AFI(nn.Module):
    """Projects the structural features to the contextual stream's ``width`` and fuses the two."""

    def __init__(self, spatial_dims: int, structural_width: int, width: int, fusion: Fusion = "gate") -> None:
        super().__init__()
        self.fusion = fusion
        has_equal_width = structural_width == width
        self.project = (
            nn.Identity() if has_equal_width else make_pointwise_conv(spatial_dims, structural_width, width)
        )
        if fusion in ("gate", "concat"):
            self.mix = make_pointwise_conv(spatial_dims, 2 * width, width)
        elif fusion == "cross_attention":
            self.norm = nn.LayerNorm(width)
            self.mix = WindowAttention(spatial_dims, width, heads=1, window=_CROSS_WINDOW)

    def forward(self, structural: Tensor, contextual: Tensor) -> tuple[Tensor, Tensor]:
        """Return the fused feature map, and the structural one at the same width."""
        structural = self.project(structural)
        if self.fusion == "sum":
            return structural + contextual, structural
        if self.fusion == "cross_attention":
            queries, context = (self.norm(features.movedim(1, -1)) for features in (contextual, structural))
            return contextual + self.mix(queries, context).movedim(-1, 1), structural
        mixed = self.mix(torch.cat([structural, contextual], 1))
        return fuse_gated(structural, contextual, mixed) if self.fusion == "gate" else mixed, structural
