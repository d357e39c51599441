"""The decoder of a 2D encoder's feature pyramid, and its segmentation heads."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional as F

from monai_semiseg.networks.blocks import make_conv_block, make_pointwise_conv, make_resample_block
from monai_semiseg.networks.swin import AttentionRecord
from monai_semiseg.recipes.backbone import FeatureMap


class CoarseHead(nn.Module):
    """Logits on the finest tokens, interpolated to the image."""

    def __init__(self, width: int, out_channels: int, stride: int) -> None:
        super().__init__()
        self.stride = stride
        self.norm = nn.LayerNorm(width)
        self.classify = nn.Linear(width, out_channels)

    def forward(self, features: Tensor, stem: Tensor) -> Tensor:
        logits = self.classify(self.norm(features.movedim(1, -1))).movedim(-1, 1)
        return F.interpolate(logits.float().contiguous(), scale_factor=self.stride, mode="bilinear")


class DetailHead(nn.Module):
    """Adds the finest tokens to the stem's features, and computes logits at twice their resolution."""

    def __init__(
        self, width: int, out_channels: int, stride: int, stem: FeatureMap, detail_width: int
    ) -> None:
        super().__init__()
        self.up = make_resample_block(2, width, detail_width, stride // stem.stride, up=True)
        self.skip = make_pointwise_conv(2, stem.channels, detail_width)
        self.mix = make_conv_block(2, detail_width, detail_width)
        self.classify = make_pointwise_conv(2, detail_width, 4 * out_channels)
        self.scale_factor = stem.stride // 2

    def forward(self, features: Tensor, stem: Tensor) -> Tensor:
        logits = self.classify(self.mix(self.up(features) + self.skip(stem)))
        logits = F.pixel_shuffle(logits.contiguous(), 2)
        if self.scale_factor == 1:
            return logits
        return F.interpolate(logits.float(), scale_factor=self.scale_factor, mode="bilinear")


class PyramidDecoder(nn.Module):
    """Stages from the coarsest scale to the finest, each fed by the encoder and the stage before."""

    def __init__(
        self,
        feature_maps: Sequence[FeatureMap],
        widths: Sequence[int],
        stages: Sequence[nn.Module],
        head: nn.Module,
    ) -> None:
        super().__init__()
        self.skips = nn.ModuleList(
            make_resample_block(2, feature_map.channels, width, 1)
            for feature_map, width in zip(reversed(feature_maps), widths, strict=True)
        )
        self.up = nn.ModuleList(
            make_resample_block(2, coarse, fine, up=True) for coarse, fine in pairwise(widths)
        )
        self.stages = nn.ModuleList(stages)
        self.head = head

    def forward(
        self,
        feature_maps: list[Tensor],
        positions: list[Tensor] | None = None,
        records: list[AttentionRecord] | None = None,
    ) -> Tensor:
        features = feature_maps[-1]
        for scale, stage in enumerate(self.stages):
            merged = self.skips[scale](feature_maps[-1 - scale])
            if scale:
                merged = merged + self.up[scale - 1](features)
            if positions:
                merged = merged + positions[scale].to(merged.dtype).movedim(-1, 1)
            features = stage(merged) if records is None else stage(merged, records)
        return self.head(features, feature_maps[0])
