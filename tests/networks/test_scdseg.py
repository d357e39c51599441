import pytest
import torch

from monai_semiseg.networks import SCDSeg, VNet
from monai_semiseg.networks.afi import AFI


def count_parameters(network):
    return sum(parameter.numel() for parameter in network.parameters())


def make_tiny_network(**options):
    torch.manual_seed(0)
    return SCDSeg(3, 1, 2, (8, 16, 32), (1, 1, 1), context_width=16, context_stages=2, window=2, **options)


def test_paper_networks_have_the_published_parameter_counts():
    with torch.device("meta"):
        norms = [layer for layer in VNet().modules() if isinstance(layer, torch.nn.BatchNorm3d)]
        # The papers' V-Net also has a bias before each batch norm, which cancels it.
        assert count_parameters(VNet()) + sum(norm.num_features for norm in norms) == 9_448_866
        network = SCDSeg()
        assert count_parameters(network) <= 42_500_000
        outputs = network(torch.empty(2, 1, 112, 112, 80))
    assert outputs["structural"].shape == outputs["contextual"].shape == (2, 2, 112, 112, 80)
    assert [scale.shape[-1] for scale in outputs["aux"]] == [80, 40, 20, 10]


@pytest.mark.parametrize("spatial_dims", [2, 3])
def test_pixel_shuffle_gives_each_voxel_separate_logits(spatial_dims):
    logits = VNet(spatial_dims, 2, 3, (8, 16), (1, 1), fold=2)(torch.randn(2, 2, *[8] * spatial_dims))
    assert logits.shape == (2, 3, *[8] * spatial_dims)
    assert not torch.equal(logits[..., ::2], logits[..., 1::2])


def test_the_gate_is_equation_6():
    afi, structural, contextual = AFI(3, 4, 6), torch.randn(1, 4, 2, 2, 2), torch.randn(1, 6, 2, 2, 2)
    projected = afi.project(structural)
    gate = afi.mix(torch.cat([projected, contextual], 1)).sigmoid()
    expected = gate * projected + (1 - gate) * contextual
    assert torch.allclose(afi(structural, contextual)[0], expected, atol=1e-6)


@pytest.mark.parametrize("fusion", ["gate", "concat", "sum", "cross_attention", "none"])
def test_fusion_feeds_the_contextual_stream_only(fusion):
    network = make_tiny_network(fusion=fusion)
    outputs = network(torch.randn(2, 1, 8, 8, 8))
    first_layers = [next(network.structural.parameters()), next(network.embed.parameters())]

    def find_reached_layers(stream):
        grads = torch.autograd.grad(outputs[stream].sum(), first_layers, retain_graph=True, allow_unused=True)
        return [grad is not None for grad in grads]

    assert find_reached_layers("structural") == [True, False]
    assert find_reached_layers("contextual") == [fusion != "none", True]


def test_prediction_is_the_mean_of_the_streams_or_the_structural_one():
    network, image = make_tiny_network().eval(), torch.randn(1, 1, 8, 8, 8)
    mean = network(image).softmax(1)
    network.training = True  # Only the outermost module: the layers stay in eval mode.
    outputs = network(image)
    streams = outputs["structural"].softmax(1) + outputs["contextual"].softmax(1)
    assert torch.allclose(mean, streams / 2, atol=1e-6)
    assert torch.equal(make_tiny_network(predict="structural").eval()(image), outputs["structural"])
