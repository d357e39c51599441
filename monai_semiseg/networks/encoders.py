"""The pretrained 2D encoders, by name."""

from typing import Literal

from monai_semiseg.networks.dinov2 import DINOv2Encoder
from monai_semiseg.networks.resnet import IMAGENET_WIDTH, ResNetEncoder, ResNetName

EncoderName = ResNetName | Literal["dinov2"]


def make_encoder(
    name: EncoderName,
    in_channels: int,
    image_size: tuple[int, int],
    stage_count: int,
    blocks: int | None = None,
    width: int = IMAGENET_WIDTH,
    stem_stride: Literal[2, 4] = 4,
) -> ResNetEncoder | DINOv2Encoder:
    """Return an encoder whose output is its ``stem``'s features and then each of its ``feature_maps``.

    Args:
        image_size: the input size. The deepest stride must divide it.
        stage_count: the number of feature maps after the stem. DINOv2 has two.
        blocks: keep at most this many blocks in each stage of a ResNet, or in the transformer.
        width: the channels of a ResNet's stem. Pretrained weights need 64.
        stem_stride: the stride of a ResNet's first stage. Each further stage doubles it.
    """
    encoder = (
        DINOv2Encoder(in_channels, image_size, blocks)
        if name == "dinov2"
        else ResNetEncoder(name, in_channels, stage_count, stem_stride, blocks, width)
    )
    if len(encoder.feature_maps) != stage_count:
        raise ValueError(f"widths needs {len(encoder.feature_maps)} entries for {name}, not {stage_count}.")
    stride = encoder.feature_maps[-1].stride
    if any(size % stride for size in image_size):
        raise ValueError(f"image_size {image_size} must be a multiple of the deepest stride, {stride}.")
    return encoder
