"""Optimizer parameter groups for fine-tuning a pretrained transformer."""

from typing import Any

from torch import nn

from monai_semiseg.networks.dinov2 import DINOv2Encoder

_LAYER_DECAY = 0.8
"""The learning rate of each transformer block, relative to that of the block after it."""


def group_parameters(network: nn.Module, encoder_lr: float) -> list[dict[str, Any]]:
    """Return a parameter group for each trainable transformer block, after one for all other parameters.

    The last block has the learning rate ``encoder_lr``. Muon does not orthogonalize the blocks' updates.
    """
    block_groups: list[dict[str, Any]] = [
        {"params": list(block.parameters()), "lr": encoder_lr * _LAYER_DECAY**index, "orthogonalize": False}
        for module in network.modules()
        if isinstance(module, DINOv2Encoder)
        for index, block in enumerate(reversed(module.trainable_blocks))
    ]
    grouped = {parameter for group in block_groups for parameter in group["params"]}
    others = [parameter for parameter in network.parameters() if parameter not in grouped]
    return [{"params": others}, *block_groups]
