"""Attention within windows, with a learned bias.

``qkv`` is ``(3, B, W, heads, N, C)``, ``bias`` is ``(1, heads, N, N)``, and ``mask``, true where attention is
forbidden, is ``(W, 1, N, N)``. The output is ``(B, W, heads, N, C)``.
"""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

_MAX_SCORES_PER_CHUNK = 2_000_000


def _apply_mask(bias: Tensor, mask: Tensor | None) -> Tensor:
    return bias if mask is None else bias.masked_fill(mask, -math.inf)


def compute_naive_attention(qkv: Tensor, bias: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
    """Return the output, and the scores before bias and mask."""
    query, key, value = qkv.unbind()
    scores = (query * query.shape[-1] ** -0.5) @ key.mT
    return (scores + _apply_mask(bias.to(qkv.dtype), mask)).softmax(-1) @ value, scores


def compute_attention(qkv: Tensor, bias: Tensor, mask: Tensor | None) -> Tensor:
    """Return the output, from the fastest implementation for the device."""
    _, batch_size, window_count, _, window_tokens, _ = qkv.shape
    if qkv.is_cpu and not torch.compiler.is_exporting():
        # On a CPU the fused kernel cannot differentiate its bias, and is slow in bfloat16.
        if batch_size * window_count * bias.numel() <= _MAX_SCORES_PER_CHUNK:
            return compute_naive_attention(qkv, bias, mask)[0]
        return _ChunkedAttention.apply(qkv, bias, mask)
    bias = _apply_mask(bias.to(qkv.dtype).expand(window_count, -1, -1, -1), mask)
    bias = bias.reshape(1, -1, window_tokens, window_tokens)
    query, key, value = qkv.flatten(2, 3)
    return F.scaled_dot_product_attention(query, key, value, bias).unflatten(1, (window_count, -1))


def _iter_chunks(qkv: Tensor, bias: Tensor, mask: Tensor | None) -> Iterator[tuple[slice, Tensor, Tensor]]:
    """Yield a slice of the windows, their ``qkv`` with scaled queries, and their attention weights."""
    _, batch_size, window_count, _, _, head_width = qkv.shape
    chunk_size = max(1, _MAX_SCORES_PER_CHUNK // (batch_size * bias.numel()))
    bias = bias.to(qkv.dtype)
    for start in range(0, window_count, chunk_size):
        windows = slice(start, start + chunk_size)
        chunk = qkv[:, :, windows].clone(memory_format=torch.contiguous_format)
        scores = chunk[0].mul_(head_width**-0.5) @ chunk[1].mT
        chunk_mask = mask[windows] if mask is not None and mask[windows].view(torch.uint8).max() else None
        yield windows, chunk, scores.add_(_apply_mask(bias, chunk_mask)).softmax(-1)


class _ChunkedAttention(torch.autograd.Function):
    """Recomputes the scores in the backward pass instead of saving them, in chunks that fit the CPU cache."""

    @staticmethod
    def forward(ctx: Any, qkv: Tensor, bias: Tensor, mask: Tensor | None) -> Tensor:
        ctx.save_for_backward(qkv, bias, mask)
        output = torch.empty_like(qkv[0])
        for windows, chunk, weights in _iter_chunks(qkv, bias, mask):
            output[:, windows] = weights @ chunk[2]
        return output

    @staticmethod
    def backward(ctx: Any, output_grad: Tensor) -> tuple[Tensor, Tensor, None]:  # type: ignore[override]
        qkv_grad, bias_grad = (torch.zeros_like(saved) for saved in ctx.saved_tensors[:2])
        for windows, (query, key, value), weights in _iter_chunks(*ctx.saved_tensors):
            chunk_grad = output_grad[:, windows].contiguous()
            scores_grad = torch._softmax_backward_data(chunk_grad @ value.mT, weights, -1, weights.dtype)
            # A CPU is faster when the large matrix is not the transposed operand.
            qkv_grad[0, :, windows] = (scores_grad @ key).mul_(key.shape[-1] ** -0.5)
            qkv_grad[1, :, windows] = (query.mT.contiguous() @ scores_grad).mT
            qkv_grad[2, :, windows] = (chunk_grad.mT.contiguous() @ weights).mT
            rows = scores_grad.view(-1, bias_grad.numel())
            bias_grad += (rows.new_ones(1, len(rows)) @ rows).view_as(bias_grad)
        return qkv_grad, bias_grad, None
