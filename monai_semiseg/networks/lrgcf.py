"""LR-GCF's network: a shared encoder, two Swin decoders, position embeddings and the rotation head."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, validate_call
from torch import Tensor, nn

from monai_semiseg.networks.blocks import (
    average_logits,
    make_pointwise_conv,
    make_resample_block,
)
from monai_semiseg.networks.decoder import CoarseHead, DetailHead, PyramidDecoder
from monai_semiseg.networks.encoders import EncoderName, make_encoder
from monai_semiseg.networks.ped import PED, PerScaleEmbedding
from monai_semiseg.networks.swin import AttentionRecord, SwinStage
from monai_semiseg.transforms.jigsaw import compute_patch_grid


def _make_rotation_head(channels: int, stride: int, patch_size: int) -> nn.Module:
    """Return a head with four logits for each patch, from features at ``stride``."""
    small, large = sorted((stride, patch_size))
    if large % small:
        raise ValueError(
            f"patch_size ({patch_size}) must be a multiple or a divisor of the deepest stride ({stride})."
        )
    width = min(channels, 256)
    return nn.Sequential(
        make_resample_block(2, channels, width, large // small, up=stride > patch_size),
        make_pointwise_conv(2, width, 4),
    )


class LRGCF(nn.Module):
    """The 2D network of LR-GCF. The defaults are the paper's.

    In eval mode it returns the decoders' mean prediction, as logits; in training mode, a dictionary:

    - ``decoder1``, ``decoder2``: logits ``(B, K, H, W)``;
    - ``rotation``, with ``rotation_head``: logits ``(B, 4, H / patch_size, W / patch_size)``;
    - ``attention``, with ``record_attention``: an `AttentionRecord` for each block of each decoder.

    Args:
        image_size: the only size it takes, since positions are learned. The deepest stride must divide it.
        encoder, encoder_blocks, encoder_width, stem_stride: see :func:`make_encoder`.
        pretrained: the Hugging Face model or the file that `load_pretrained` reads, or ``None``.
        widths: the decoders' channels at each stage, coarsest first. The encoder has as many stages.
        heads: attention heads at each stage.
        depths: Swin blocks in every stage, or in each.
        detail_width: the channels of a convolutional path to full resolution; 0 interpolates the logits.
        position: PED, an embedding for each scale, or none.
        patch_size: the size of the patches whose rotations the rotation head predicts.
    """

    @validate_call
    def __init__(
        self,
        in_channels: PositiveInt = 1,
        out_channels: PositiveInt = 2,
        image_size: PositiveInt | tuple[PositiveInt, PositiveInt] = 256,
        encoder: EncoderName = "resnet50",
        pretrained: str | None = "timm/resnet50.a1_in1k",
        encoder_blocks: PositiveInt | None = None,
        encoder_width: PositiveInt = 64,
        stem_stride: Literal[2, 4] = 4,
        widths: Annotated[Sequence[PositiveInt], Field(min_length=1, max_length=4)] = (768, 384, 192, 96),
        heads: Sequence[PositiveInt] = (24, 12, 6, 3),
        depths: PositiveInt | Sequence[PositiveInt] = 2,
        window: PositiveInt = 8,
        mlp_ratio: PositiveFloat = 4.0,
        detail_width: NonNegativeInt = 0,
        position: Literal["ped", "per_scale", "none"] = "ped",
        patch_size: PositiveInt = 32,
        rotation_head: bool = True,
        record_attention: bool = True,
    ) -> None:
        super().__init__()
        self.image_size = (image_size, image_size) if isinstance(image_size, int) else image_size
        self.pretrained, self.record_attention = pretrained, record_attention
        depths = [depths] * len(widths) if isinstance(depths, int) else depths
        if not len(widths) == len(heads) == len(depths):
            raise ValueError(
                f"widths {widths}, heads {heads} and depths {depths} need one entry for each stage."
            )
        self.encoder = make_encoder(
            encoder, in_channels, self.image_size, len(widths), encoder_blocks, encoder_width, stem_stride
        )
        finest, deepest = self.encoder.feature_maps[0], self.encoder.feature_maps[-1]
        self.decoders = nn.ModuleList(
            PyramidDecoder(
                self.encoder.feature_maps,
                widths,
                [
                    SwinStage(2, width, head_count, window, depth, mlp_ratio)
                    for width, head_count, depth in zip(widths, heads, depths, strict=True)
                ],
                DetailHead(widths[-1], out_channels, finest.stride, self.encoder.stem, detail_width)
                if detail_width
                else CoarseHead(widths[-1], out_channels, finest.stride),
            )
            for _ in range(2)
        )
        self.position: nn.Module | None = None
        if position != "none":
            embedding = PED if position == "ped" else PerScaleEmbedding
            self.position = embedding(widths, [size // deepest.stride for size in self.image_size])
        self.rotation_head: nn.Module | None = None
        if rotation_head:
            compute_patch_grid(self.image_size, patch_size)
            self.rotation_head = _make_rotation_head(deepest.channels, deepest.stride, patch_size)

    def load_pretrained(self) -> None:
        """Load the weights that ``pretrained`` names into the encoder. Call it once, before a new run."""
        if self.pretrained is not None:
            self.encoder.load_pretrained(self.pretrained)

    def forward(self, image: Tensor) -> Tensor | dict[str, Any]:
        if image.shape[2:] != self.image_size:
            raise ValueError(
                f"This network takes images of {self.image_size}, not {tuple(image.shape[2:])}. "
                "Resize them, or use a sliding window of that size."
            )
        feature_maps = self.encoder(image)
        positions = self.position() if self.position is not None else None
        records: list[AttentionRecord] | None = [] if self.training and self.record_attention else None
        first, second = (decoder(feature_maps, positions, records) for decoder in self.decoders)
        if not self.training:
            return average_logits(first, second)
        outputs = {"decoder1": first, "decoder2": second}
        if self.rotation_head is not None:
            outputs["rotation"] = self.rotation_head(feature_maps[-1])
        if records is not None:
            outputs["attention"] = records
        return outputs
