"""Mixed precision and the channels-last memory format."""

from typing import Any, Literal

import torch
from monai.inferers import Inferer
from pydantic import validate_call
from torch import Tensor, nn


def get_autocast_dtype(device: torch.device) -> torch.dtype:
    """Return bfloat16 if the hardware supports it natively, else float16 on a GPU and float32 on a CPU."""
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16
    has_native_bfloat16 = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if has_native_bfloat16 else torch.float32


def _get_channels_last_format(tensor: Tensor) -> torch.memory_format:
    return {4: torch.channels_last, 5: torch.channels_last_3d}.get(tensor.ndim, torch.preserve_format)


def place(network: nn.Module, device: torch.device) -> nn.Module:
    """Move ``network`` to ``device``, and convert its convolution weights to channels-last format."""
    for layer in network.to(device).modules():
        if isinstance(layer, nn.modules.conv._ConvNd):
            layer.weight.data = layer.weight.data.clone(memory_format=_get_channels_last_format(layer.weight))
    return network


class MixedPrecisionInferer(Inferer):
    """Calls a network on channels-last input under autocast, on a GPU or a CPU.

    Args:
        precision: ``auto`` for :func:`get_autocast_dtype`, or ``float32``.
    """

    @validate_call
    def __init__(self, precision: Literal["auto", "float32"] = "auto") -> None:
        self.precision = precision

    def get_dtype(self, device: torch.device) -> torch.dtype:
        return get_autocast_dtype(device) if self.precision == "auto" else torch.float32

    def __call__(self, inputs: Tensor, network: Any, *args: Any, **kwargs: Any) -> Any:
        dtype, memory_format = self.get_dtype(inputs.device), _get_channels_last_format(inputs)
        # An explicit copy: with one channel, `Tensor.to` leaves strides that are read as channels-first.
        inputs = torch.empty_like(inputs, dtype=dtype, memory_format=memory_format).copy_(inputs)
        if dtype == torch.float32:
            return network(inputs, *args, **kwargs)
        with torch.autocast(inputs.device.type, dtype):
            return network(inputs, *args, **kwargs)
