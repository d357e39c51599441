from functools import partial

import pytest
import torch

from monai_semiseg.engine import MixedPrecisionInferer, place
from monai_semiseg.networks import VNet
from monai_semiseg.networks.blocks import make_conv_block, make_resample_block


def test_mixed_precision_agrees_with_float32():
    torch.manual_seed(0)
    network, image = VNet(3, 1, 2, (8, 16), (1, 2)).eval(), torch.randn(2, 1, 8, 8, 8)
    expected = network(image)
    place(network, torch.device("cpu"))
    assert torch.allclose(MixedPrecisionInferer("float32")(image, network), expected, atol=1e-5)
    assert torch.allclose(MixedPrecisionInferer()(image, network).float(), expected, atol=0.02)


@pytest.mark.parametrize("shape", [(1, 4, 4), (2, 2, 2), (2, 4, 4), (3, 4, 2), (4, 2, 2), (4, 4, 4)], ids=str)
@pytest.mark.parametrize(
    "make_block", [make_conv_block, partial(make_resample_block, up=True)], ids=["conv", "up"]
)
def test_mixed_precision_gradients_are_correct_on_thin_volumes(shape, make_block):
    torch.manual_seed(0)
    network, image = place(make_block(3, 32, 32), torch.device("cpu")).eval(), torch.randn(2, 32, *shape)

    def compute_gradient(precision):
        loss = MixedPrecisionInferer(precision)(image, network).square().sum()
        return torch.autograd.grad(loss, network.conv.weight)[0]

    expected = compute_gradient("float32")
    assert (compute_gradient("auto") - expected).norm() < 0.05 * expected.norm()
