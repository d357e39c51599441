"""Layers and helper functions that the networks share."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from monai.networks.blocks import Convolution
from monai.networks.layers import Conv
from monai.networks.utils import pixelshuffle
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.utils import fuse_conv_bn_eval

_MAX_THIN_SIZE = 2
"""On a CPU, oneDNN's bfloat16 weight gradient of a 3×3×3 convolution is wrong up to this input size."""


class _ThinSafeConvolution(Convolution):
    """Computes in float32 on a CPU if the first spatial axis of a 3D input is thinner than the kernel."""

    def forward(self, input: Tensor) -> Tensor:
        if input.ndim < 5 or input.shape[2] > _MAX_THIN_SIZE or not input.is_cpu:
            return super().forward(input)
        with torch.autocast("cpu", enabled=False):
            return super().forward(input.float()).to(input.dtype)


class _ThinSafeConv3d(nn.Conv3d):
    """The same for a plain layer. With a stride, the gradient is wrong if any axis is thin."""

    def forward(self, input: Tensor) -> Tensor:
        if min(input.shape[-3:]) > _MAX_THIN_SIZE or not input.is_cpu:
            return super().forward(input)
        with torch.autocast("cpu", enabled=False):
            return super().forward(input.float()).to(input.dtype)


def protect_thin_convolutions(network: nn.Module) -> None:
    """Make the 3D convolutions of ``network`` compute in float32 on CPU inputs thinner than their kernel."""
    for layer in network.modules():
        if type(layer) is nn.Conv3d and max(layer.kernel_size) > _MAX_THIN_SIZE:
            layer.__class__ = _ThinSafeConv3d  # Keeps the parameters and their state_dict keys.


def make_conv_block(spatial_dims: int, in_channels: int, out_channels: int, act: bool = True) -> nn.Module:
    """Return a convolution of kernel size 3, with batch norm and, if ``act``, ReLU."""
    relu = ("relu", {"inplace": True}) if act else None
    return _ThinSafeConvolution(spatial_dims, in_channels, out_channels, norm="batch", act=relu, bias=False)


def make_resample_block(
    spatial_dims: int, in_channels: int, out_channels: int, factor: int | Sequence[int] = 2, up: bool = False
) -> nn.Module:
    """Return a strided convolution, or a transposed one if ``up``, with batch norm and ReLU."""
    return Convolution(
        spatial_dims,
        in_channels,
        out_channels,
        strides=factor,
        kernel_size=factor,
        padding=0,
        output_padding=0,
        is_transposed=up,
        bias=False,
        norm="batch",
        act=("relu", {"inplace": True}),
    )


def fuse_batch_norms(network: nn.Module) -> nn.Module:
    """Fuse each batch norm that directly follows the convolution of a MONAI ``Convolution`` block into it.

    Other layers stay unchanged, so this accepts any network. It is returned in eval mode, for inference only.
    """
    blocks: list[Any] = [block for block in network.eval().modules() if _has_fusable_batch_norm(block)]
    for block in blocks:
        block.conv = fuse_conv_bn_eval(block.conv, block.adn.N, block.is_transposed)
        del block.adn.N
    return network


def _has_fusable_batch_norm(block: Any) -> bool:
    if not isinstance(block, Convolution) or not hasattr(block, "adn"):
        return False
    first_layer = next(block.get_submodule("adn").children(), None)
    if not isinstance(first_layer, _BatchNorm) or first_layer.running_mean is None:
        return False
    # The weight of a grouped transposed convolution has no axis of output channels to scale.
    return bool(not block.is_transposed or block.get_submodule("conv").groups == 1)


def make_pointwise_conv(spatial_dims: int, in_channels: int, out_channels: int) -> nn.Module:
    """Return a 1×1(×1) convolution."""
    return Conv[Conv.CONV, spatial_dims](in_channels, out_channels, kernel_size=1)


class PixelShuffleHead(nn.Module):
    """Computes logits ``scale_factor`` times finer than the features, by a pixel shuffle."""

    def __init__(self, spatial_dims: int, width: int, out_channels: int, scale_factor: int) -> None:
        super().__init__()
        self.spatial_dims, self.scale_factor = spatial_dims, scale_factor
        self.classify = make_pointwise_conv(spatial_dims, width, out_channels * scale_factor**spatial_dims)

    def forward(self, features: Tensor) -> Tensor:
        logits = self.classify(features)
        return pixelshuffle(logits, self.spatial_dims, self.scale_factor) if self.scale_factor > 1 else logits


@contextmanager
def set_layer_mode(network: nn.Module, layer_types: tuple[type, ...], training: bool) -> Iterator[None]:
    """Temporarily put the layers of ``layer_types``, and no others, in training or eval mode."""
    layers = [
        layer for layer in network.modules() if isinstance(layer, layer_types) and layer.training != training
    ]
    for layer in layers:
        layer.train(training)
    try:
        yield
    finally:
        for layer in layers:
            layer.train(not training)


def average_logits(*logits: Tensor) -> Tensor:
    """Return logits whose softmax is the mean of the softmax of each of ``logits``."""
    probabilities = torch.stack([head.float().contiguous().softmax(1) for head in logits]).mean(0)
    return probabilities.clamp_min(1e-12).log()
