"""Reading and adapting the pretrained weights of an encoder."""

from pickle import UnpicklingError

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from monai_semiseg.errors import UserError
from monai_semiseg.pretrained import WEIGHTS_HINT, fetch_weights


def read_weights(source: str) -> dict[str, Tensor]:
    """Return the tensors of a local file or a Hugging Face model."""
    path = fetch_weights(source)
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        return dict(torch.load(path, map_location="cpu", weights_only=True))
    except (
        OSError,
        EOFError,
        LookupError,
        RuntimeError,
        TypeError,
        ValueError,
        UnpicklingError,
        SafetensorError,
    ) as error:
        raise UserError(f"{path} cannot be read as a file of weights. {WEIGHTS_HINT}") from error


def adapt_input_kernel(rgb_kernel: Tensor, in_channels: int) -> Tensor:
    """Return a first convolution's kernel for ``in_channels``. Equal channels act as a grayscale image."""
    if in_channels == 3:
        return rgb_kernel
    return rgb_kernel.sum(1, keepdim=True).expand(-1, in_channels, -1, -1) / in_channels
