import copy

import pytest
import torch
from monai.networks import nets
from monai.networks.blocks import Convolution
from torch.nn.modules.batchnorm import _BatchNorm

from monai_semiseg import networks
from monai_semiseg.networks.blocks import fuse_batch_norms, protect_thin_convolutions

UNET = {"spatial_dims": 3, "in_channels": 1, "out_channels": 2, "channels": (4, 8), "strides": (2,)}
DYNUNET = (3, 1, 2, [3, 3, 3], [1, 2, 2], [2, 2], [4, 8, 8])
# Each network, and whether all of its batch norms directly follow a convolution in a MONAI block.
NETWORKS = {
    "scdseg": (
        lambda: networks.SCDSeg(
            3, 1, 2, (8, 16, 32), (1, 1, 1), context_width=16, context_stages=2, window=2
        ),
        True,
    ),
    "segresnet": (lambda: nets.SegResNet(blocks_down=(1, 1), blocks_up=(1,)), True),
    "segresnet-batch": (lambda: nets.SegResNet(blocks_down=(1, 1), blocks_up=(1,), norm="batch"), False),
    "dynunet": (lambda: nets.DynUNet(*DYNUNET, dropout=0.1), True),
    "dynunet-batch": (lambda: nets.DynUNet(*DYNUNET, norm_name="batch"), False),
    "unet": (lambda: nets.UNet(**UNET), True),
    "unet-batch": (lambda: nets.UNet(**UNET, norm="batch", num_res_units=2), True),
    "unet-activation-first": (lambda: nets.UNet(**UNET, norm="batch", adn_ordering="AND"), False),
    "no-running-statistics": (
        lambda: nets.UNet(**UNET, norm=("batch", {"track_running_stats": False})),
        False,
    ),
    "grouped-transposed": (
        lambda: torch.nn.Sequential(
            Convolution(3, 1, 4, conv_only=True),
            Convolution(3, 4, 8, norm="batch", groups=2, is_transposed=True),
        ),
        False,
    ),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_fusing_batch_norms_keeps_the_output(name):
    make_network, is_fully_fused = NETWORKS[name]
    torch.manual_seed(0)
    network, image = make_network(), torch.randn(2, 1, 8, 8, 8)
    for _ in range(3):
        network(3 * image + 1)  # Changes the running statistics.
    expected = network.eval()(image)
    fused = fuse_batch_norms(fuse_batch_norms(network))
    torch.testing.assert_close(fused(image), expected, atol=1e-4, rtol=1e-4)
    assert any(isinstance(layer, _BatchNorm) for layer in fused.modules()) != is_fully_fused


@pytest.mark.parametrize(("stride", "shape"), [(1, (2, 8, 8)), (1, (2, 2, 2)), (2, (4, 4, 1))])
def test_thin_convolution_has_the_float32_gradient_under_autocast(stride, shape):
    torch.manual_seed(0)
    reference = torch.nn.Conv3d(32, 64, 3, stride, padding=1).to(memory_format=torch.channels_last_3d)
    protected = copy.deepcopy(reference)
    protect_thin_convolutions(protected)
    image = torch.randn(2, 32, *shape).bfloat16().contiguous(memory_format=torch.channels_last_3d)
    reference(image.float()).square().sum().backward()
    with torch.autocast("cpu", torch.bfloat16):
        protected(image).float().square().sum().backward()
    assert (protected.weight.grad - reference.weight.grad).norm() < 0.02 * reference.weight.grad.norm()
