"""SCD-Seg: a V-Net and a Swin U-Net, fused in the Swin decoder."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Literal

from monai.networks.blocks import PatchEmbed
from monai.networks.layers import Dropout
from monai.networks.nets.swin_unetr import PatchMergingV2
from pydantic import NonNegativeInt, PositiveInt, validate_call
from torch import Tensor, nn

from monai_semiseg.networks.afi import AFI, Fusion
from monai_semiseg.networks.blocks import (
    PixelShuffleHead,
    average_logits,
    make_pointwise_conv,
    make_resample_block,
)
from monai_semiseg.networks.swin import SwinStage
from monai_semiseg.networks.vnet import VNet

_HEAD_WIDTH = 16


class SCDSeg(nn.Module):
    """The structural stream (SS), the contextual stream (CS) and AFI between their decoders.

    The input size must be a multiple of the SS's size divisor. In training mode the output is a
    dict: the logits ``structural`` and ``contextual``, and per decoder scale, finest first, ``fused``,
    ``projected`` (the SS's features at the fused width) and ``aux`` logits. In eval mode it is one tensor,
    whose softmax is the prediction.

    Args:
        widths, depths, residual, fold, decoder_depth: the SS; see :class:`VNet`.
        context_width: channels of the CS's first Swin stage. Each later stage doubles them.
        context_stages: how many of the coarsest levels have Swin stages. Above them the CS only expands
            and fuses.
        context_depths: Swin blocks per stage in the encoder and in the decoder.
        dropout: channel dropout after each encoder stage of the CS.
        fusion: the AFI variant, or ``none`` for separate streams.
        aux_heads: put a segmentation head on each fused scale.
        predict: the mean of both streams, or the SS alone, which is faster.
    """

    @validate_call
    def __init__(
        self,
        spatial_dims: int = 3,
        in_channels: PositiveInt = 1,
        out_channels: PositiveInt = 2,
        widths: Sequence[PositiveInt] = (16, 32, 64, 128, 256),
        depths: Sequence[PositiveInt] = (1, 2, 3, 3, 3),
        residual: bool = True,
        fold: PositiveInt = 1,
        context_width: PositiveInt = 48,
        context_stages: PositiveInt = 4,
        context_depths: tuple[PositiveInt, NonNegativeInt] = (2, 2),
        window: PositiveInt = 7,
        mlp_ratio: float = 4.0,
        dropout: float = 0.1,
        fusion: Fusion | Literal["none"] = "gate",
        aux_heads: bool = True,
        predict: Literal["mean", "structural"] = "mean",
        decoder_depth: PositiveInt | None = None,
    ) -> None:
        super().__init__()
        self.predict = predict
        self.first_swin_level = len(widths) - context_stages
        if self.first_swin_level < 0 or context_width % _HEAD_WIDTH:
            raise ValueError(
                f"context_stages must be at most {len(widths)} and context_width a multiple of "
                f"{_HEAD_WIDTH}, not {context_stages} and {context_width}."
            )
        swin_widths = [context_width * 2**stage for stage in range(context_stages)]
        context_widths = [*widths[: self.first_swin_level], *swin_widths]

        def make_stage(width: int, depth: int) -> SwinStage:
            return SwinStage(spatial_dims, width, width // _HEAD_WIDTH, window, depth, mlp_ratio)

        self.structural = VNet(
            spatial_dims,
            in_channels,
            out_channels,
            widths,
            depths,
            residual,
            fold,
            decoder_depth=decoder_depth,
        )
        token_size = fold * 2**self.first_swin_level
        self.embed = PatchEmbed(token_size, in_channels, context_width, None, spatial_dims)  # type: ignore[arg-type]
        self.encoder = nn.ModuleList(make_stage(width, context_depths[0]) for width in swin_widths)
        self.merge = nn.ModuleList(
            PatchMergingV2(width, spatial_dims=spatial_dims) for width in swin_widths[:-1]
        )
        self.dropout = Dropout[Dropout.DROPOUT, spatial_dims](dropout)
        self.up = nn.ModuleList(
            make_resample_block(spatial_dims, coarse, fine, up=True)
            for fine, coarse in pairwise(context_widths)
        )
        self.decoder = nn.ModuleList(make_stage(width, context_depths[1]) for width in swin_widths[:-1])
        self.head = PixelShuffleHead(spatial_dims, context_widths[0], out_channels, fold)
        self.afi, self.aux = nn.ModuleList(), nn.ModuleList()
        if fusion != "none":
            self.afi.extend(
                AFI(spatial_dims, structural_width, width, fusion)
                for structural_width, width in zip(widths, context_widths[:-1], strict=False)
            )
            if aux_heads:
                self.aux.extend(
                    make_pointwise_conv(spatial_dims, width, out_channels) for width in context_widths[:-1]
                )

    def _encode_context(self, image: Tensor) -> list[Tensor]:
        feature_maps = [self.dropout(self.encoder[0](self.embed(image)))]
        for i, merge in enumerate(self.merge, start=1):
            feature_maps.append(
                self.dropout(self.encoder[i](merge(feature_maps[-1].movedim(1, -1)).movedim(-1, 1)))
            )
        return feature_maps

    def forward(self, image: Tensor) -> Tensor | dict[str, Any]:
        if not self.training and self.predict == "structural":
            return self.structural(image)
        structural = self.structural.compute_features(image)
        *skips, features = self._encode_context(image)
        fused: list[Tensor] = []
        projected: list[Tensor] = []
        for level in reversed(range(len(self.up))):
            stage = level - self.first_swin_level
            features = self.up[level](features)
            if stage >= 0:
                features = features + skips[stage].to(features.dtype)
            if self.afi:
                features, projected_map = self.afi[level](structural[level], features)
                fused.insert(0, features)
                projected.insert(0, projected_map)
            if stage >= 0:
                features = self.decoder[stage](features)
        logits = {"structural": self.structural.head(structural[0]), "contextual": self.head(features)}
        if not self.training:
            return average_logits(*logits.values())
        aux = [head(features) for head, features in zip(self.aux, fused, strict=False)]
        return {**logits, "fused": fused, "projected": projected, "aux": aux}
