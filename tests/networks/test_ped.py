import itertools

import pytest
import torch

from monai_semiseg.networks.ped import PED, PerScaleEmbedding


def test_each_scale_is_the_anchor_averaged_over_channel_groups_and_repeated():
    ped = PED([12, 6, 3], (2, 3))
    assert [name for name, _ in ped.named_parameters()] == ["anchor"]
    for scale, embedding in enumerate(ped()):
        factor = 2**scale
        assert embedding.shape == (1, 2 * factor, 3 * factor, 12 // factor)
        for y, x, c in itertools.product(*map(range, embedding.shape[1:])):
            group = ped.anchor[0, y // factor, x // factor, c * factor : (c + 1) * factor]
            torch.testing.assert_close(embedding[0, y, x, c], group.mean())
        assert torch.autograd.grad(embedding.sum(), ped.anchor)[0].all()


def test_per_scale_embedding_has_the_same_shapes_as_ped():
    shapes = [embedding.shape for embedding in PED([8, 4], (2, 3))()]
    assert [parameter.shape for parameter in PerScaleEmbedding([8, 4], (2, 3)).parameters()] == shapes


def test_widths_must_divide_the_anchor_width():
    with pytest.raises(ValueError, match="must divide the first"):
        PED([12, 8], (2, 2))
