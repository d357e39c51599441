"""Rotation-aligned attention consistency, computed window by window."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from monai_semiseg.transforms.jigsaw import turn_patches

_MASK_PENALTY = 1e30
"""Subtracted from the score of a masked key, so that its softmax probability is 0."""


def match_tokens(turns1: Tensor, turns2: Tensor, grid: tuple[int, ...]) -> Tensor:
    """Return ``(B, T)``: for each token of view 1, the token of view 2 with the same image content."""
    tokens = torch.arange(math.prod(grid), device=turns1.device).view(grid).expand(len(turns1), 1, -1, -1)
    if turns1.shape[1] % grid[0]:
        tokens = turn_patches(tokens, turns1 - turns2)
    # Otherwise a token covers whole patches, and rotations stay within it.
    return tokens.flatten(1)


@dataclass(frozen=True)
class ScorePairs:
    """The scores to compare, for the T queries of B images and the N keys of their windows in view 1."""

    index: Tensor
    """``(2, B, T, N)``: the index of that score in each view, into the flattened scores of the batch."""
    shared_mask: Tensor
    """``(B, T, N)``: 1 where the query attends to the key in both views, else 0."""


def pair_scores(images: Tensor, matches: Tensor, tokens: Tensor, slots: Tensor, groups: Tensor) -> ScorePairs:
    """Align two views' windowed scores. Blocks with the same windows can reuse the result.

    Args:
        images: ``(2, B)``: the batch indices of each image's two views.
        matches: from `match_tokens`.
        tokens, slots, groups: the fields of the block's ``Windows``.
    """
    window_count, window_size = tokens.shape
    window_index = slots // window_size
    queries = torch.stack([slots.expand_as(matches), slots[matches]])
    # Two slots attend to each other exactly when their regions, a window and a group in it, are the same.
    regions = (groups * window_count + torch.arange(window_count, device=groups.device)[:, None]).flatten()
    visible1 = regions.view(window_count, window_size)[window_index] == regions[slots, None]
    regions2 = regions[queries[1]]
    visible2 = regions2[:, tokens].index_select(1, window_index) == regions2[..., None]
    keys = (queries % window_size)[:, :, tokens].index_select(2, window_index)
    rows = images[..., None] * window_count * window_size + queries
    return ScorePairs(keys.add_(rows[..., None] * window_size), (visible1 & visible2).float())


def _compute_discrepancy(scores: Tensor, index: Tensor, shared_mask: Tensor, temperature: float) -> Tensor:
    """Return each query's mean squared difference between the views' distributions over shared keys."""
    aligned = scores.flatten().gather(0, index.flatten()).view(index.shape).float()
    first, second = torch.add((shared_mask - 1) * _MASK_PENALTY, aligned, alpha=1 / temperature).softmax(-1)
    return (first - second).square().sum(-1) / shared_mask.sum(-1)


def attention_consistency(scores: Tensor, pairs: ScorePairs, temperature: float, ratio: float) -> Tensor:
    """One block's loss: the mean discrepancy of each image's ``max(1, ⌊ratio T⌋)`` most discrepant queries.

    Args:
        scores: ``(2B, W, N, N)``: both views' head-averaged scores in each window.
    """
    discrepancy = _compute_discrepancy(scores.detach(), pairs.index, pairs.shared_mask, temperature)
    query_count = max(1, math.floor(ratio * discrepancy.shape[1]))
    selected = discrepancy.topk(query_count, sorted=False).indices
    # Only the selected queries need a gradient, so only they are recomputed with autograd.
    image_index = torch.arange(len(selected), device=selected.device)[:, None]
    index, shared_mask = pairs.index[:, image_index, selected], pairs.shared_mask[image_index, selected]
    return _compute_discrepancy(scores, index, shared_mask, temperature).mean()
