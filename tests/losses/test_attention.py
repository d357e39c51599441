import math

import pytest
import torch

from monai_semiseg.losses.attention import attention_consistency, match_tokens, pair_scores
from monai_semiseg.networks.swin import WindowAttention
from monai_semiseg.transforms.jigsaw import turn_patches
from tests.networks import dense_swin


def compute_windowed_loss(attention, views, turns, temperature, ratio):
    """Return the loss for tokens ``(2, B, h, w, C)`` and their maps ``(2, B, P, Q)``."""
    records = []
    attention(views.flatten(0, 1), records=records)
    windows = records[0].windows
    images = torch.arange(2 * views.shape[1]).view(2, -1)
    matches = match_tokens(*turns, records[0].grid)
    pairs = pair_scores(images, matches, windows.tokens, windows.slots, windows.groups)
    return attention_consistency(records[0].scores, pairs, temperature, ratio)


def compute_dense_loss(attention, views, turns, temperature, ratio):
    """Return the same loss from T×T matrices whose rows and columns are the tokens' unrotated positions."""
    grid = views.shape[2:4]
    token_count = math.prod(grid)
    visible = dense_swin.compute_visibility(grid, attention.window, attention.shifted)
    losses = []
    for image in range(views.shape[1]):
        scores, shared = [], True
        for view in range(2):
            rotated_indices = turn_patches(
                torch.arange(token_count).view(1, 1, *grid), -turns[view, image, None]
            ).flatten()
            tokens = views[view, image].flatten(0, 1)[None, rotated_indices]
            scores.append(dense_swin.compute_scores(attention, tokens, tokens)[0].mean(0))
            shared = shared & visible[rotated_indices][:, rotated_indices]
        discrepancies = []
        for first, second, keys in zip(*scores, shared, strict=True):
            first, second = (first[keys] / temperature).softmax(0), (second[keys] / temperature).softmax(0)
            discrepancies.append((first - second).square().mean())
        losses.append(
            torch.stack(discrepancies).sort(descending=True).values[: max(1, int(ratio * token_count))].mean()
        )
    return torch.stack(losses).mean()


def make_inputs(grid, patches, window, shifted, images):
    torch.manual_seed(0)
    views = torch.randn(2, images, *grid, 8, requires_grad=True)
    return WindowAttention(2, 8, 2, window, shifted), views, torch.randint(4, (2, images, *patches))


@pytest.mark.parametrize("shifted", [False, True])
@pytest.mark.parametrize("stride", [32, 16, 8, 4])
@pytest.mark.parametrize(("size", "window"), [(256, 8), (224, 7)])
def test_the_papers_grids_match_the_dense_computation(size, window, stride, shifted):
    arguments = make_inputs((size // stride,) * 2, (size // 32,) * 2, window, shifted, images=1)
    with torch.no_grad():
        torch.testing.assert_close(
            compute_windowed_loss(*arguments, 0.01, 0.1),
            compute_dense_loss(*arguments, 0.01, 0.1),
            rtol=1e-4,
            atol=0,
        )


@pytest.mark.parametrize("shifted", [False, True])
@pytest.mark.parametrize("ratio", [0, 0.1, 0.5, 1])
def test_padded_grids_match_in_value_and_gradient(ratio, shifted):
    attention, views, turns = make_inputs((9, 6), (3, 2), 4, shifted, images=2)
    actual, expected = (
        loss(attention, views, turns, 0.5, ratio) for loss in (compute_windowed_loss, compute_dense_loss)
    )
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=0)
    gradients = [torch.autograd.grad(loss, views)[0] for loss in (actual, expected)]
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-7)
    assert gradients[0][0].any() and gradients[0][1].any()


@pytest.mark.parametrize("shifted", [False, True])
def test_features_that_follow_their_patch_have_zero_loss_only_when_aligned(shifted):
    attention, _, turns = make_inputs((12, 12), (3, 3), 5, shifted, images=2)
    features = torch.randn(2, 8, 12, 12)
    views = torch.stack([turn_patches(features, k) for k in turns]).movedim(2, -1)
    assert compute_windowed_loss(attention, views, turns, 1, 0.1) < 1e-10
    assert compute_windowed_loss(attention, views, torch.zeros_like(turns), 1, 0.1) > 1e-4


def test_the_gradient_reaches_queries_and_keys_only():
    attention, views, turns = make_inputs((8, 8), (2, 2), 4, True, images=2)
    compute_windowed_loss(attention, views, turns, 1, 0.1).backward()
    query, key, value = attention.qkv.weight.grad.chunk(3)
    assert query.all() and key.all() and not value.any()
    assert attention.relative_position_bias_table.grad is None
    assert attention.proj.weight.grad is None


@pytest.mark.parametrize("patches", [3, 6])
def test_tokens_that_cover_whole_patches_match_themselves(patches):
    turns = torch.randint(4, (2, 1, patches, patches))
    assert match_tokens(*turns, (3, 3)).tolist() == [list(range(9))]
