import pytest
import torch
from monai.inferers import sliding_window_inference

from monai_semiseg.errors import UserError
from monai_semiseg.networks.lrgcf import LRGCF

TINY = {
    "out_channels": 3,
    "image_size": [32, 48],
    "encoder": "resnet18",
    "pretrained": None,
    "encoder_blocks": 1,
    "encoder_width": 8,
    "widths": [16, 8],
    "heads": [2, 1],
    "window": 4,
    "patch_size": 16,
}


@pytest.mark.parametrize(("size", "window"), [(256, 8), (224, 7)])
def test_paper_network_has_expected_output_shapes(size, window):
    with torch.device("meta"):
        network = LRGCF(1, 4, size, window=window)
        outputs = network(torch.zeros(2, 1, size, size))
    assert outputs["decoder1"].shape == outputs["decoder2"].shape == (2, 4, size, size)
    assert outputs["rotation"].shape == (2, 4, window, window)
    assert network.position.anchor.shape == (1, window, window, 768)
    expected = [(2, windows, window**2, window**2) for windows in (1, 1, 4, 4, 16, 16, 64, 64)]
    assert [record.scores.shape for record in outputs["attention"]] == expected * 2


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"position": "per_scale", "rotation_head": False},
        {"position": "none", "record_attention": False},
        {"detail_width": 8, "in_channels": 4, "patch_size": 4},
        {"detail_width": 8, "stem_stride": 2, "depths": [2, 1]},
        {"encoder": "resnet50", "in_channels": 3, "patch_size": 8},
    ],
    ids=str,
)
def test_variant_returns_only_its_outputs_and_trains_every_parameter(change):
    arguments = TINY | change
    network = LRGCF(**arguments).to(memory_format=torch.channels_last)
    with torch.autocast("cpu", torch.bfloat16):
        outputs = network(torch.randn(2, arguments.get("in_channels", 1), 32, 48))
    assert outputs["decoder1"].shape == (2, 3, 32, 48)
    assert ("attention" in outputs) == arguments.get("record_attention", True)
    assert ("rotation" in outputs) == arguments.get("rotation_head", True)
    if "rotation" in outputs:
        assert outputs["rotation"].shape == (
            2,
            4,
            32 // arguments["patch_size"],
            48 // arguments["patch_size"],
        )
    outputs.pop("attention", None)
    sum(logits.float().square().mean() for logits in outputs.values()).backward()
    for name, parameter in network.named_parameters():
        assert parameter.grad is not None and parameter.grad.isfinite().all(), name


def test_prediction_is_the_mean_of_two_different_decoders():
    network, image = LRGCF(**TINY).eval(), torch.randn(2, 1, 32, 48)
    prediction = network(image)
    network.training = True  # The outputs of training, with batch norm still in eval mode.
    first, second = (network(image)[head].softmax(1) for head in ("decoder1", "decoder2"))
    assert not torch.allclose(first, second, atol=1e-2)
    torch.testing.assert_close(prediction.softmax(1), (first + second) / 2)


def test_another_size_needs_a_sliding_window():
    network, image = LRGCF(**TINY).eval(), torch.randn(1, 1, 50, 30)
    with pytest.raises(ValueError, match="sliding window"):
        network(image)
    assert sliding_window_inference(image, network.image_size, 2, network).shape == (1, 3, 50, 30)


def test_pretrained_weights_are_read_only_by_load_pretrained(tmp_path):
    LRGCF(**TINY).load_pretrained()
    network = LRGCF(**TINY | {"encoder_width": 64, "pretrained": str(tmp_path / "absent.pth")})
    with pytest.raises(UserError, match=r"absent\.pth"):
        network.load_pretrained()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"image_size": 36}, "multiple of the deepest stride, 8"),
        ({"heads": [2]}, "one entry for each stage"),
        ({"widths": [8] * 5, "heads": [1] * 5}, "at most 4"),
        ({"patch_size": 32}, "do not tile"),
        ({"image_size": 48, "patch_size": 12}, "multiple or a divisor"),
        ({"encoder": "resnet19"}, "resnet18"),
    ],
)
def test_invalid_arguments_raise_a_descriptive_error(change, message):
    with pytest.raises(ValueError, match=message):
        LRGCF(**TINY | change)
