"""The V-Net of the semi-supervised literature. (MONAI's ``VNet`` is another, far larger network.)"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from monai.networks.layers import Dropout
from monai.networks.utils import pixelunshuffle
from pydantic import PositiveInt, validate_call
from torch import Tensor, nn

from monai_semiseg.networks.blocks import (
    PixelShuffleHead,
    average_logits,
    make_conv_block,
    make_resample_block,
)


class _Level(nn.Module):
    """The convolutions at one resolution."""

    def __init__(self, spatial_dims: int, in_channels: int, width: int, depth: int, residual: bool) -> None:
        super().__init__()
        # A single input channel is broadcast, as in the original V-Net.
        self.residual = residual and in_channels in (1, width)
        self.convs = nn.Sequential(
            *(
                make_conv_block(
                    spatial_dims, width if i else in_channels, width, not self.residual or i < depth - 1
                )
                for i in range(depth)
            )
        )

    def forward(self, features: Tensor) -> Tensor:
        output = self.convs(features)
        return (output + features.to(output.dtype)).relu_() if self.residual else output


class VNet(nn.Module):
    """A U-shaped network with batch norm, strided down and transposed up convolutions and additive skips.

    The input size along each axis must be divisible by ``fold * 2 ** (len(widths) - 1)``.

    Args:
        widths: channels at each level, finest first.
        depths: convolutions at each level, in the encoder and in the decoder.
        residual: add each level's input to its output.
        fold: the factor of a pixel unshuffle (space-to-depth) of the input, and of a pixel shuffle of the
            logits. With 2, no layer runs at full resolution, where a CPU spends half of its time.
        dropout: channel dropout at the bottleneck and before the head.
        decoder_depth: at most this many convolutions at each level of the decoder.
    """

    @validate_call
    def __init__(
        self,
        spatial_dims: int = 3,
        in_channels: PositiveInt = 1,
        out_channels: PositiveInt = 2,
        widths: Sequence[PositiveInt] = (16, 32, 64, 128, 256),
        depths: Sequence[PositiveInt] = (1, 2, 3, 3, 3),
        residual: bool = False,
        fold: PositiveInt = 1,
        dropout: float = 0.0,
        decoder_depth: PositiveInt | None = None,
    ) -> None:
        super().__init__()
        self.spatial_dims, self.unshuffle_factor = spatial_dims, fold
        self.encoder = nn.ModuleList(
            _Level(spatial_dims, width if level else in_channels * fold**spatial_dims, width, depth, residual)
            for level, (width, depth) in enumerate(zip(widths, depths, strict=True))
        )
        self.down = nn.ModuleList(
            make_resample_block(spatial_dims, fine, coarse) for fine, coarse in pairwise(widths)
        )
        self.up = nn.ModuleList(
            make_resample_block(spatial_dims, coarse, fine, up=True) for fine, coarse in pairwise(widths)
        )
        self.decoder = nn.ModuleList(
            _Level(spatial_dims, width, width, min(depth, decoder_depth or depth), residual)
            for width, depth in zip(widths[:-1], depths[:-1], strict=True)
        )
        self.dropout = Dropout[Dropout.DROPOUT, spatial_dims](dropout)
        self.head = PixelShuffleHead(spatial_dims, widths[0], out_channels, fold)

    def compute_features(self, image: Tensor) -> list[Tensor]:
        """Return the decoder's feature map at each level, finest first; the last is the bottleneck."""
        if self.unshuffle_factor > 1:
            unshuffled = pixelunshuffle(image, self.spatial_dims, self.unshuffle_factor)
            image = unshuffled.movedim(1, -1).contiguous().movedim(-1, 1)  # Channels last again.
        feature_maps = [self.encoder[0](image)]
        for down, level in zip(self.down, self.encoder[1:], strict=True):  # type: ignore[call-overload]
            feature_maps.append(level(down(feature_maps[-1])))
        feature_maps[-1] = self.dropout(feature_maps[-1])
        for i in reversed(range(len(self.decoder))):
            feature_maps[i] = self.decoder[i](self.up[i](feature_maps[i + 1]) + feature_maps[i])
        return feature_maps

    def forward(self, image: Tensor) -> Tensor:
        """Map ``(B, C, *spatial)`` to logits ``(B, K, *spatial)``."""
        return self.head(self.dropout(self.compute_features(image)[0]))


class TwinVNets(nn.Module):
    """Two separately initialized V-Nets. Returns both outputs in training mode, else their mean."""

    def __init__(self, **arguments: Any) -> None:
        super().__init__()
        self.first, self.second = VNet(**arguments), VNet(**arguments)

    def forward(self, image: Tensor) -> Tensor | dict[str, Tensor]:
        logits = {"first": self.first(image), "second": self.second(image)}
        return logits if self.training else average_logits(*logits.values())
