import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.nn import functional as F

from monai_semiseg.engine import Muon, group_parameters
from monai_semiseg.errors import UserError
from monai_semiseg.networks import EncoderDecoder
from monai_semiseg.networks.dinov2 import DINOv2Encoder
from monai_semiseg.pretrained import fetch_weights

MODEL = "facebook/dinov2-small"


@pytest.fixture(scope="module")
def checkpoint():
    try:
        return load_file(fetch_weights(MODEL))
    except UserError:
        pytest.skip(f"{MODEL} cannot be downloaded")


def compute_reference_tokens(weights, image):
    """Return each block's normalized patch tokens, computed directly from the checkpoint's tensors."""

    def get_affine(name):
        return weights[f"{name}.weight"], weights[f"{name}.bias"]

    def normalize(tokens, name):
        return F.layer_norm(tokens, (384,), *get_affine(name), eps=1e-6)

    patches = F.conv2d(image, *get_affine("embeddings.patch_embeddings.projection"), stride=14)
    class_position, positions = weights["embeddings.position_embeddings"].split([1, 37 * 37], 1)
    positions = positions.mT.reshape(1, 384, 37, 37)
    patches = patches + F.interpolate(positions, patches.shape[2:], mode="bicubic", antialias=True)
    tokens = torch.cat([weights["embeddings.cls_token"] + class_position, patches.flatten(2).mT], 1)
    outputs = []
    for block in (f"encoder.layer.{index}" for index in range(12)):
        normalized = normalize(tokens, f"{block}.norm1")
        query, key, value = (
            F.linear(normalized, *get_affine(f"{block}.attention.attention.{part}"))
            .unflatten(2, (6, 64))
            .transpose(1, 2)
            for part in ("query", "key", "value")
        )
        attended = ((query @ key.mT / 8).softmax(-1) @ value).transpose(1, 2).flatten(2)
        attended = F.linear(attended, *get_affine(f"{block}.attention.output.dense"))
        tokens = tokens + weights[f"{block}.layer_scale1.lambda1"] * attended
        hidden = F.gelu(F.linear(normalize(tokens, f"{block}.norm2"), *get_affine(f"{block}.mlp.fc1")))
        hidden = F.linear(hidden, *get_affine(f"{block}.mlp.fc2"))
        tokens = tokens + weights[f"{block}.layer_scale2.lambda1"] * hidden
        outputs.append(normalize(tokens, "layernorm")[:, 1:].mT.reshape(patches.shape))
    return outputs


@pytest.mark.parametrize("in_channels", [1, 3, 4])
def test_pretrained_tokens_equal_a_direct_computation(checkpoint, in_channels):
    encoder = DINOv2Encoder(in_channels, (64, 48)).eval()
    encoder.load_pretrained(MODEL)
    image = torch.randn(1, 3 if in_channels == 3 else 1, 64, 48, generator=torch.manual_seed(0))
    resized = F.interpolate(image, (56, 42), mode="bilinear").expand(-1, 3, -1, -1)
    expected = compute_reference_tokens(checkpoint, resized)
    with torch.no_grad():
        actual = encoder(image.expand(-1, in_channels, -1, -1))[-1]
    torch.testing.assert_close(actual, torch.cat(expected[5::3], 1), atol=2e-3, rtol=1e-3)


def test_weights_of_another_network_are_rejected(tmp_path):
    save_file({"conv1.weight": torch.zeros(1)}, tmp_path / "other.safetensors")
    with pytest.raises(UserError, match="does not hold the weights of DINOv2-small"):
        DINOv2Encoder(3, (32, 32), blocks=1).load_pretrained(str(tmp_path / "other.safetensors"))


def test_only_the_last_half_of_the_blocks_trains_at_a_decaying_learning_rate():
    torch.manual_seed(0)
    network = EncoderDecoder(image_size=(32, 32), encoder_blocks=4)
    optimizer = Muon(group_parameters(network, encoder_lr=1e-4), lr=1e-2, weight_decay=0, eps=1e-20)
    weights = [block.mlp.fc1.weight for block in network.encoder.transformer.blocks]
    initial_weights = [weight.detach().clone() for weight in weights]
    network(torch.randn(2, 1, 32, 32)).square().mean().backward()
    optimizer.step()
    # Adam's first update has the magnitude of the learning rate.
    updates = [(new - old).abs().median().item() for new, old in zip(weights, initial_weights, strict=True)]
    assert updates == pytest.approx([0, 0, 0.8e-4, 1e-4], rel=1e-2)
