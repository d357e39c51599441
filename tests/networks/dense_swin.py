"""Swin attention written out over all T×T pairs of tokens, as a reference for the windowed code."""

import torch


def list_coordinates(grid):
    return torch.cartesian_prod(*(torch.arange(size) for size in grid))


def compute_visibility(grid, window, shifted):
    """``(T, T)``: whether two tokens are in the same window. A shift moves the windows by half their size."""
    is_visible = torch.ones(1, 1, dtype=torch.bool)
    for size, position in zip(grid, list_coordinates(grid).T, strict=True):
        shift = window // 2 if shifted and size > window else 0
        cell = (position - shift) // window
        is_visible = is_visible & (cell[:, None] == cell[None, :])
    return is_visible


def project_tokens(attention, tokens):
    """Queries, keys and values, each ``(B, H, T, D)``."""
    qkv = attention.qkv(tokens.flatten(1, -2))
    return qkv.unflatten(-1, (3, attention.num_heads, -1)).permute(2, 0, 3, 1, 4)


def compute_scores(attention, tokens, context):
    """``(B, H, T, T)``: scaled query · key."""
    query, key = project_tokens(attention, tokens)[0], project_tokens(attention, context)[1]
    return query / query.shape[-1] ** 0.5 @ key.mT


def compute_attention(attention, tokens, context):
    grid, window = tokens.shape[1:-1], attention.window
    position = list_coordinates(grid)
    offsets = (position[:, None] - position[None, :]).clamp(1 - window, window - 1) + window - 1
    table = attention.relative_position_bias_table.unflatten(0, (2 * window - 1,) * len(grid))
    logits = compute_scores(attention, tokens, context) + table[offsets.unbind(-1)].movedim(-1, 0)
    weights = logits.masked_fill(~compute_visibility(grid, window, attention.shifted), -torch.inf).softmax(-1)
    output = weights @ project_tokens(attention, context)[2]
    return attention.proj(output.transpose(1, 2).flatten(2)).view(tokens.shape)
