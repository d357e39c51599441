import huggingface_hub
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.nn import functional as F

from monai_semiseg.errors import UserError
from monai_semiseg.networks.resnet import ResNetEncoder
from monai_semiseg.pretrained import fetch_weights


def compute_reference_features(weights, image, blocks=2, pool=True):
    """Return ResNet-18's feature maps, computed directly from a checkpoint's tensors."""

    def apply_conv_norm(x, conv, norm, stride=1):
        kernel = weights[f"{conv}.weight"]
        x = F.conv2d(x, kernel, stride=stride, padding=kernel.shape[-1] // 2)
        keys = ("running_mean", "running_var", "weight", "bias")
        return F.batch_norm(x, *(weights[f"{norm}.{key}"] for key in keys))

    maps = [apply_conv_norm(image, "conv1", "bn1", 2).relu()]
    x = F.max_pool2d(maps[0], 3, 2, 1) if pool else maps[0]
    for stage in (1, 2, 3, 4):
        for block in range(blocks):
            prefix, stride = f"layer{stage}.{block}", 2 if stage > 1 and block == 0 else 1
            y = apply_conv_norm(
                apply_conv_norm(x, f"{prefix}.conv1", f"{prefix}.bn1", stride).relu(),
                f"{prefix}.conv2",
                f"{prefix}.bn2",
            )
            if stride == 2:
                x = apply_conv_norm(x, f"{prefix}.downsample.0", f"{prefix}.downsample.1", 2)
            x = (x + y).relu()
        maps.append(x)
    return maps


def assert_same_maps(actual, expected):
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=1e-3)


@pytest.fixture(scope="module")
def weights():
    """Random weights, laid out as in an old checkpoint: with a classifier and without batch counters."""
    torch.manual_seed(0)
    state = ResNetEncoder("resnet18", 3).state_dict()
    state = {
        key: value + 0.1 * torch.rand_like(value) * (value.ndim == 1)
        for key, value in state.items()
        if value.ndim
    }
    return {**state, "fc.weight": torch.zeros(1000, 512), "fc.bias": torch.zeros(1000)}


@pytest.fixture(scope="module")
def weights_file(weights, tmp_path_factory):
    path = tmp_path_factory.mktemp("weights") / "resnet18.safetensors"
    save_file(weights, path)
    return str(path)


def test_imagenet_weights_from_hugging_face_give_imagenet_features():
    model = "timm/resnet18.a1_in1k"
    try:
        weights = load_file(fetch_weights(model))
    except UserError:
        pytest.skip(f"{model} is not cached and huggingface.co cannot be reached")
    encoder, image = ResNetEncoder("resnet18", 3).eval(), torch.randn(1, 3, 64, 64)
    encoder.load_pretrained(model)
    assert_same_maps(encoder(image), compute_reference_features(weights, image))


@pytest.mark.parametrize("channels", [1, 2, 4])
def test_truncated_encoder_gives_imagenet_features_of_a_grayscale_image(weights, weights_file, channels):
    encoder = ResNetEncoder("resnet18", channels, stages=3, stem_stride=2, blocks=1).eval()
    encoder.load_pretrained(weights_file)
    gray = torch.randn(1, 1, 32, 32)
    expected = compute_reference_features(weights, gray.repeat(1, 3, 1, 1), blocks=1, pool=False)
    assert_same_maps(encoder(gray.repeat(1, channels, 1, 1)), expected[:4])


def test_a_torch_file_loads(weights, tmp_path):
    torch.save(weights, tmp_path / "resnet18.pth")
    encoder = ResNetEncoder("resnet18", 3, stages=1)
    encoder.load_pretrained(str(tmp_path / "resnet18.pth"))
    assert torch.equal(encoder.bn1.running_var, weights["bn1.running_var"])


@pytest.mark.parametrize(
    ("name", "parameters", "deepest"),
    [("resnet18", 11_176_512, 512), ("resnet34", 21_284_672, 512), ("resnet50", 23_508_032, 2048)],
)
def test_the_architectures_have_the_imagenet_parameter_counts(name, parameters, deepest):
    with torch.device("meta"):
        encoder = ResNetEncoder(name, 1)
        maps = encoder(torch.zeros(2, 1, 64, 64))
    assert sum(parameter.numel() for parameter in encoder.parameters()) == parameters
    assert [features.shape[1] for features in maps[1:]] == [entry.channels for entry in encoder.feature_maps]
    assert maps[-1].shape == (2, deepest, 2, 2)


def get_load_error(source, name="resnet18", **arguments):
    with torch.device("meta"):
        encoder = ResNetEncoder(name, 3, **arguments)
    with pytest.raises(UserError, match=r"--set network\.pretrained=") as caught:
        encoder.load_pretrained(str(source))
    return str(caught.value)


def test_weights_of_another_network_are_rejected_even_if_the_kept_blocks_would_fit(weights_file):
    assert "does not hold the weights of a resnet34" in get_load_error(weights_file, "resnet34", blocks=1)
    assert "width 64, not 32" in get_load_error(weights_file, width=32)


@pytest.mark.parametrize("name", ["weights.safetensors", "weights.pth"])
def test_a_missing_or_corrupt_file_is_named(tmp_path, name):
    path = tmp_path / name
    assert f"{path}, are not a file" in get_load_error(path)
    for content in (b"", b"<html>Not found</html>"):
        path.write_bytes(content)
        assert f"{path} cannot be read" in get_load_error(path)


def test_offline_download_raises_instead_of_keeping_random_weights(monkeypatch, tmp_path):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    assert "could not be fetched from huggingface.co" in get_load_error("timm/resnet18.a1_in1k")
