"""Swin blocks for any grid, in 2D and 3D, derived from SwinUNETR's parts.

Tokens are ``(B, *spatial, C)``: the same memory as a channels-last feature map.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import torch
from monai.networks.blocks import MLPBlock
from monai.networks.nets import swin_unetr
from torch import Tensor, nn

from monai_semiseg.networks.attention import compute_attention, compute_naive_attention


@dataclass(frozen=True)
class Windows:
    """How a grid of T tokens is partitioned into W windows of N slots."""

    tokens: Tensor
    """``(W, N)``: the token in each slot. Padding slots repeat token 0 and are never attended to."""
    slots: Tensor
    """``(T,)``: the index of each token in the flattened ``(W, N)``."""
    groups: Tensor
    """``(W, N)``: slots attend to each other if their groups are equal. Padding is -1."""
    offsets: Tensor
    """``(N, N)``: each pair's row in the table of relative position biases."""
    mask: Tensor | None
    """``(W, 1, N, N)``, true where attention is forbidden; ``None`` when nothing is."""


@dataclass(frozen=True)
class AttentionRecord:
    """One block's attention, for a loss to read."""

    scores: Tensor
    """``(B, W, N, N)``: scaled query · key in each window, averaged over heads, before any bias or mask."""
    grid: tuple[int, ...]
    windows: Windows


@lru_cache(maxsize=64)
def partition_windows(grid: tuple[int, ...], window: int, shifted: bool, device: torch.device) -> Windows:
    """Partition ``grid`` into windows. An axis no longer than ``window`` is one window and does not shift."""
    spatial_dims = len(grid)
    size, shift = swin_unetr.get_window_size(
        grid, (window,) * spatial_dims, (window // 2 * shifted,) * spatial_dims
    )
    # Built outside inference mode, because the cached tensors also serve training.
    with torch.inference_mode(False), torch.device("cpu"):
        # Pad the grid to whole windows, and find the coordinates in each slot after the cyclic shift.
        padded = [
            math.ceil(length / window_length) * window_length
            for length, window_length in zip(grid, size, strict=True)
        ]
        axes = torch.meshgrid(*(torch.arange(length) for length in padded), indexing="ij")
        unwrapped = swin_unetr.window_partition(torch.stack(axes, -1)[None], size) + torch.tensor(shift)
        position = unwrapped % torch.tensor(padded)
        is_token = (position < torch.tensor(grid)).all(-1)
        # Tokens that wrapped around different axes are not neighbors, so they form separate groups.
        wrapped = ((unwrapped != position) * 2 ** torch.arange(spatial_dims)).sum(-1)
        groups = torch.where(is_token, wrapped, -1)
        strides = torch.tensor([math.prod(grid[axis + 1 :]) for axis in range(spatial_dims)])
        tokens = (position * strides).sum(-1) * is_token
        slots = is_token.flatten().nonzero()[:, 0][tokens[is_token].argsort()]
        # Flatten each pair's relative position to a row index of the bias table.
        relative = unwrapped[0, :, None] - unwrapped[0, None, :] + window - 1
        offsets = (relative * (2 * window - 1) ** torch.arange(spatial_dims - 1, -1, -1)).sum(-1)
        mask = groups[:, None, :, None] != groups[:, None, None, :]
        return Windows(
            tokens.to(device),
            slots.to(device),
            groups.to(device),
            offsets.to(device),
            mask.to(device) if mask.any() else None,
        )


class WindowAttention(swin_unetr.WindowAttention):
    """SwinUNETR's attention, over whole token grids, with padding masked."""

    def __init__(self, spatial_dims: int, width: int, heads: int, window: int, shifted: bool = False) -> None:
        if width % heads:
            raise ValueError(f"{heads} attention heads do not divide a width of {width}.")
        super().__init__(width, heads, (window,) * spatial_dims, qkv_bias=True)
        del self.relative_position_index  # Only right for full windows; `Windows.offsets` replaces it.
        self.window, self.shifted = window, shifted

    def forward(
        self, tokens: Tensor, context: Tensor | None = None, records: list[AttentionRecord] | None = None
    ) -> Tensor:
        """Compute the attention of ``tokens`` to ``context``, of the same shape, or else to themselves.

        If ``records`` is given, this block's scores are appended to it.
        """
        batch_size, *grid, width = tokens.shape
        windows = partition_windows(tuple(grid), self.window, self.shifted, tokens.device)
        window_count, size = windows.tokens.shape
        qkv = self.qkv(tokens)
        if context is not None:
            qkv = torch.cat([qkv[..., :width], self.qkv(context)[..., width:]], -1)
        qkv = qkv.flatten(1, -2).index_select(1, windows.tokens.flatten())
        qkv = qkv.view(batch_size, window_count, size, 3, self.num_heads, -1).permute(3, 0, 1, 4, 2, 5)
        bias = self.relative_position_bias_table.T.index_select(1, windows.offsets.flatten())
        bias = bias.view(1, -1, size, size)
        if records is None:
            output = compute_attention(qkv, bias, windows.mask)
        else:
            output, scores = compute_naive_attention(qkv, bias, windows.mask)
            records.append(AttentionRecord(scores.mean(2), tuple(grid), windows))
        output = output.transpose(2, 3).reshape(batch_size, window_count * size, width)
        return self.proj(output.index_select(1, windows.slots)).view(tokens.shape)


class SwinBlock(nn.Module):
    """W-MSA, or SW-MSA when ``shifted``, then an MLP; each normalized first and added to its input."""

    def __init__(
        self, spatial_dims: int, width: int, heads: int, window: int, shifted: bool, mlp_ratio: float = 4.0
    ) -> None:
        super().__init__()
        self.norm1 = nn.LayerNorm(width)
        self.attention = WindowAttention(spatial_dims, width, heads, window, shifted)
        self.norm2 = nn.LayerNorm(width)
        self.mlp = MLPBlock(width, int(width * mlp_ratio), dropout_mode="swin")

    def forward(self, tokens: Tensor, records: list[AttentionRecord] | None = None) -> Tensor:
        tokens = tokens + self.attention(self.norm1(tokens), records=records)
        return tokens + self.mlp(self.norm2(tokens))


class SwinStage(nn.Sequential):
    """``depth`` blocks, alternately regular and shifted, on a ``(B, C, *spatial)`` feature map."""

    def __init__(
        self, spatial_dims: int, width: int, heads: int, window: int, depth: int = 2, mlp_ratio: float = 4.0
    ) -> None:
        super().__init__(
            *(SwinBlock(spatial_dims, width, heads, window, i % 2 == 1, mlp_ratio) for i in range(depth))
        )

    def forward(self, input: Tensor, records: list[AttentionRecord] | None = None) -> Tensor:
        tokens = input.movedim(1, -1)
        for block in self:
            tokens = block(tokens, records)
        return tokens.movedim(-1, 1)
