"""A pretrained 2D encoder with a light convolutional decoder."""

from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field, PositiveInt, validate_call
from torch import Tensor, nn

from monai_semiseg.networks.blocks import make_conv_block
from monai_semiseg.networks.decoder import DetailHead, PyramidDecoder
from monai_semiseg.networks.encoders import EncoderName, make_encoder
from monai_semiseg.recipes.recipe import Fraction


class EncoderDecoder(nn.Module):
    """Maps ``(B, in_channels, *image_size)`` to logits ``(B, out_channels, *image_size)``.

    Args:
        image_size, encoder, encoder_blocks: see :func:`make_encoder`.
        pretrained: the Hugging Face model or the file that `load_pretrained` reads, or ``None``.
        widths: the decoder's channels at each stage, coarsest first. The encoder has as many stages.
        detail_width: the channels of the head, which adds the features of the encoder's stem.
        dropout: the probability of channel dropout on the encoder's features.
    """

    @validate_call
    def __init__(
        self,
        spatial_dims: Literal[2] = 2,
        in_channels: PositiveInt = 1,
        out_channels: PositiveInt = 2,
        image_size: tuple[PositiveInt, PositiveInt] = (160, 160),
        encoder: EncoderName = "dinov2",
        pretrained: str | None = None,
        encoder_blocks: PositiveInt | None = None,
        widths: Annotated[Sequence[PositiveInt], Field(min_length=1, max_length=4)] = (64, 32),
        detail_width: PositiveInt = 24,
        dropout: Fraction = 0.0,
    ) -> None:
        super().__init__()
        self.pretrained = pretrained
        self.encoder = make_encoder(encoder, in_channels, image_size, len(widths), encoder_blocks)
        feature_maps = self.encoder.feature_maps
        self.dropout = nn.Dropout2d(dropout)
        self.decoder = PyramidDecoder(
            feature_maps,
            widths,
            [make_conv_block(spatial_dims, width, width) for width in widths],
            DetailHead(widths[-1], out_channels, feature_maps[0].stride, self.encoder.stem, detail_width),
        )

    def load_pretrained(self) -> None:
        """Load the weights that ``pretrained`` names into the encoder. Call it once, before a new run."""
        if self.pretrained is not None:
            self.encoder.load_pretrained(self.pretrained)

    def forward(self, image: Tensor) -> Tensor:
        return self.decoder([self.dropout(features) for features in self.encoder(image)])
