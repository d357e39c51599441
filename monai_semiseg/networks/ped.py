"""Absolute position embeddings for the scales of a decoder: PED, and its ablation."""

from collections.abc import Sequence

import torch
from einops import reduce, repeat
from torch import Tensor, nn


def _make_embedding(width: int, grid: Sequence[int]) -> nn.Parameter:
    return nn.Parameter(nn.init.trunc_normal_(torch.empty(1, *grid, width), std=0.02))


def duplicate(anchor: Tensor, width: int, factor: int) -> Tensor:
    """Average ``(1, h, w, C)`` down to ``width`` channels, and repeat each token ``factor``² times."""
    averaged = reduce(anchor, "b h w (c group) -> b h w c", "mean", c=width)
    return repeat(averaged, "b h w c -> b (h y) (w x) c", y=factor, x=factor)


class PED(nn.Module):
    """Positional encoding duplicating: every scale's embedding comes from one learned anchor.

    Args:
        widths: channels at each scale, coarsest first. Each must divide the first.
        grid: the coarsest token grid. Each further scale doubles it.
    """

    def __init__(self, widths: Sequence[int], grid: Sequence[int]) -> None:
        super().__init__()
        if any(widths[0] % width for width in widths):
            raise ValueError(
                f"PED averages groups of channels, so each of {list(widths)} must divide the first."
            )
        self.widths = widths
        self.anchor = _make_embedding(widths[0], grid)

    def forward(self) -> list[Tensor]:
        """Return a ``(1, h, w, C)`` embedding for each scale."""
        return [duplicate(self.anchor, width, 2**scale) for scale, width in enumerate(self.widths)]


class PerScaleEmbedding(nn.Module):
    """An independent learned embedding at each scale, with the arguments and the output of `PED`."""

    def __init__(self, widths: Sequence[int], grid: Sequence[int]) -> None:
        super().__init__()
        self.embeddings = nn.ParameterList(
            _make_embedding(width, [size * 2**scale for size in grid]) for scale, width in enumerate(widths)
        )

    def forward(self) -> list[Tensor]:
        return list(self.embeddings)
