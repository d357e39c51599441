import pytest
import torch
from monai.networks.nets import swin_unetr

from monai_semiseg.networks.swin import SwinStage, WindowAttention, partition_windows
from tests.networks import dense_swin

GRIDS = [(8, 8), (7, 10), (3, 9), (4, 4), (8, 4, 8), (5, 7, 3), (2, 2, 2)]


def make_random_attention(spatial_dims, shifted, window=4):
    torch.manual_seed(0)
    attention = WindowAttention(spatial_dims, 12, 3, window, shifted)
    torch.nn.init.normal_(attention.relative_position_bias_table)
    return attention


@pytest.mark.parametrize("cross", [False, True])
@pytest.mark.parametrize("shifted", [False, True])
@pytest.mark.parametrize("window", [3, 4])
@pytest.mark.parametrize("grid", GRIDS, ids=str)
@pytest.mark.parametrize("implementation", ["naive", "chunked", "fused"])
def test_windows_give_the_values_and_gradients_of_dense_attention(
    monkeypatch, grid, window, shifted, cross, implementation
):
    if implementation == "chunked":
        monkeypatch.setattr("monai_semiseg.networks.attention._MAX_SCORES_PER_CHUNK", 1)
    monkeypatch.setattr(torch.compiler, "is_exporting", lambda: implementation == "fused")
    attention = make_random_attention(len(grid), shifted, window)
    tokens = torch.randn(2, *grid, 12, requires_grad=True)
    context = torch.randn_like(tokens) if cross else None
    expected = dense_swin.compute_attention(attention, tokens, context if cross else tokens)
    actual = attention(tokens, context)
    torch.testing.assert_close(actual, expected)
    inputs, direction = [tokens, *attention.parameters()], torch.randn_like(tokens)
    gradients = [torch.autograd.grad(out, inputs, direction) for out in (actual, expected)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)
    with torch.no_grad():
        torch.testing.assert_close(attention(tokens, context), expected)


def test_shifted_attention_equals_swin_unetr_without_padding():
    attention = make_random_attention(2, shifted=True)
    block = swin_unetr.SwinTransformerBlock(12, 3, (4, 4), (2, 2))
    block.attn.load_state_dict({**block.attn.state_dict(), **attention.state_dict()})
    tokens = torch.randn(2, 8, 12, 12)
    mask = swin_unetr.compute_mask([8, 12], (4, 4), (2, 2), tokens.device)
    torch.testing.assert_close(attention(block.norm1(tokens)), block.forward_part1(tokens, mask))


def test_recording_changes_nothing_and_gives_one_record_per_block():
    stage, features, records = SwinStage(2, 8, 2, 4, depth=3), torch.randn(2, 8, 8, 6), []
    torch.testing.assert_close(stage(features, records), stage(features))
    assert [record.scores.shape for record in records] == [(2, 4, 16, 16)] * 3
    assert [block.attention.shifted for block in stage] == [False, True, False]


def test_windows_cached_in_inference_mode_work_in_training():
    partition_windows.cache_clear()
    stage, features = SwinStage(3, 8, 2, 4), torch.randn(1, 8, 5, 6, 7)
    with torch.inference_mode():
        stage(features)
    stage(features).sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in stage.parameters())


def test_heads_must_divide_the_width():
    with pytest.raises(ValueError, match="5 attention heads do not divide a width of 12"):
        WindowAttention(2, 12, 5, 4)
