"""ImageNet's ResNets as feature pyramids."""

from typing import Literal

import torch
from monai.networks.nets import ResNet
from torch import Tensor, nn

from monai_semiseg.errors import UserError
from monai_semiseg.networks.weights import adapt_input_kernel, read_weights
from monai_semiseg.pretrained import WEIGHTS_HINT
from monai_semiseg.recipes.backbone import FeatureMap

ResNetName = Literal["resnet18", "resnet34", "resnet50"]

_ARCHITECTURES = {
    "resnet18": ("basic", (2, 2, 2, 2)),
    "resnet34": ("basic", (3, 4, 6, 3)),
    "resnet50": ("bottleneck", (3, 4, 6, 3)),
}
IMAGENET_WIDTH = 64


def _make_resnet(
    name: ResNetName, channels: int = 3, width: int = IMAGENET_WIDTH, blocks: int | None = None
) -> ResNet:
    block, depths = _ARCHITECTURES[name]
    return ResNet(
        block,
        [min(depth, blocks or depth) for depth in depths],
        [width * 2**stage for stage in range(4)],
        spatial_dims=2,
        n_input_channels=channels,
        conv1_t_stride=2,
        feed_forward=False,
        bias_downsample=False,
    )


def _list_shapes(weights: dict[str, Tensor]) -> set[tuple[str, torch.Size | None]]:
    """Return each key and shape, except the classifier and the batch counters that older files lack."""
    return {
        (key, getattr(value, "shape", None))
        for key, value in weights.items()
        if not key.startswith("fc.") and not key.endswith("num_batches_tracked")
    }


class ResNetEncoder(nn.Module):
    """The stem and first ``stages`` of a 2D ResNet, under the parameter names of ImageNet checkpoints.

    Args:
        in_channels: one channel is repeated to three; any other count is passed unchanged.
        stem_stride: 4, or 2 to omit the max pooling.
        blocks: keep at most this many residual blocks in each stage.
        width: the stem's channels. ImageNet weights need 64.
    """

    def __init__(
        self,
        name: ResNetName,
        in_channels: int,
        stages: int = 4,
        stem_stride: Literal[2, 4] = 4,
        blocks: int | None = None,
        width: int = IMAGENET_WIDTH,
    ) -> None:
        super().__init__()
        resnet = _make_resnet(name, 3 if in_channels == 1 else in_channels, width, blocks)
        self.name, self.width = name, width
        self.conv1, self.bn1 = resnet.conv1, resnet.bn1
        self.pool = resnet.maxpool if stem_stride == 4 else nn.Identity()
        self.stages = [f"layer{stage + 1}" for stage in range(stages)]
        for stage in self.stages:
            self.add_module(stage, resnet.get_submodule(stage))
        self.stem = FeatureMap("bn1", width, 2)
        self.feature_maps = [
            FeatureMap(stage, resnet.in_planes // 8 * 2**index, stem_stride * 2**index)
            for index, stage in enumerate(self.stages)
        ]

    def forward(self, image: Tensor) -> list[Tensor]:
        """Return the stem's features, at stride 2, then each stage's."""
        # One channel has no layout of its own; repeated, it can be channels-last like the rest.
        image = image.expand(-1, self.conv1.in_channels, -1, -1).contiguous(memory_format=torch.channels_last)
        feature_maps = [self.bn1(self.conv1(image)).relu_()]
        features = self.pool(feature_maps[0])
        for stage in self.stages:
            features = self.get_submodule(stage)(features)
            feature_maps.append(features)
        return feature_maps

    def load_pretrained(self, source: str) -> None:
        """Load all weights from ``source``, a Hugging Face model or a file of the complete ResNet."""
        if self.width != IMAGENET_WIDTH:
            raise UserError(
                f"Pretrained weights need an encoder of width {IMAGENET_WIDTH}, not {self.width}. "
                "Use that width, or train from random weights with --set network.pretrained=null."
            )
        weights = read_weights(source)
        with torch.device("meta"):
            mismatches = _list_shapes(weights) ^ _list_shapes(_make_resnet(self.name).state_dict())
        if mismatches:
            example = min(key for key, _ in mismatches)
            raise UserError(
                f"{source} does not hold the weights of a {self.name} (they differ at {example}); "
                f"timm/{self.name}.a1_in1k does. {WEIGHTS_HINT}"
            )
        weights["conv1.weight"] = adapt_input_kernel(weights["conv1.weight"], self.conv1.in_channels)
        self.load_state_dict({key: weights.get(key, value) for key, value in self.state_dict().items()})
