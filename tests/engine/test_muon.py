import copy

import pytest
import torch

from monai_semiseg.engine import Muon
from monai_semiseg.engine.muon import orthogonalize_matrices


def test_weights_follow_torch_muon_and_biases_follow_adamw():
    torch.manual_seed(0)
    layer = torch.nn.Conv2d(16, 32, 3)
    reference = copy.deepcopy(layer)
    matrix = torch.nn.Parameter(reference.weight.detach().flatten(1))
    options = {"lr": 0.01, "weight_decay": 0.1}
    optimizers = [
        Muon(layer.parameters(), **options),
        torch.optim.Muon([matrix], momentum=0.9, adjust_lr_fn="match_rms_adamw", **options),
        torch.optim.AdamW([reference.bias], **options),
    ]
    for _ in range(3):
        layer.weight.grad, layer.bias.grad = torch.randn_like(layer.weight), torch.randn(32)
        matrix.grad, reference.bias.grad = layer.weight.grad.flatten(1).clone(), layer.bias.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    assert torch.allclose(layer.weight.flatten(1), matrix, atol=1e-3)
    assert torch.allclose(layer.bias, reference.bias)


@pytest.mark.parametrize("shape", [(16, 16), (32, 864), (96, 32)])
@pytest.mark.parametrize("decay_exponent", [0, 1, 2, 8])
def test_orthogonalization_is_bounded_for_low_rank_gradients(shape, decay_exponent):
    left, _, right = torch.linalg.svd(torch.randn(4, *shape, generator=torch.manual_seed(0)), False)
    singular_values = torch.arange(1.0, min(shape) + 1) ** -decay_exponent
    actual = left.mT @ orthogonalize_matrices(left * singular_values @ right).float() @ right.mT
    assert torch.linalg.matrix_norm(actual, 2).max() < 1.5
    assert actual.diagonal(0, 1, 2)[:, singular_values > 0.01 * singular_values.norm()].min() > 0.55
