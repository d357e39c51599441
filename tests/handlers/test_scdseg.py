import copy
import math

import pytest
import torch

from monai_semiseg.engine.step import StepContext
from monai_semiseg.handlers import CCSLoss, UGPRLoss
from monai_semiseg.losses.scdseg import refined_pseudo_label_loss
from tests.handlers.networks import make_tiny_scdseg


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


def make_step(network, image=None):
    image = torch.randn(3, 1, 8, 8, 8) if image is None else image
    batch = {"image": image, "label": torch.zeros(1, 1, 8, 8, 8, dtype=torch.uint8)}
    return StepContext(batch, network(image), network, lambda view, module: module(view))


@pytest.mark.parametrize("estimator", ["ensemble", "mc_dropout", "confidence"])
def test_estimating_uncertainty_does_not_change_the_network(estimator):
    step = make_step(make_tiny_scdseg())
    before = copy.deepcopy(step.network.state_dict())
    uncertainty = UGPRLoss(estimator).estimate_uncertainty(step)
    assert uncertainty.shape == (2, 1, 8, 8, 8)
    assert 0 <= uncertainty.min() < uncertainty.max() <= 1
    assert all(torch.equal(value, before[key]) for key, value in step.network.state_dict().items())
    assert all(layer.training for layer in step.network.modules())


def test_each_augmentation_is_inverted():
    class Threshold(torch.nn.Module):
        def forward(self, image):
            return {"contextual": torch.cat([image, -image], 1)}

    step = make_step(Threshold(), 50 * torch.randn(3, 1, 8, 8, 8).sign())
    assert UGPRLoss(views=8, mirror_axes=(0, 1, 2)).estimate_uncertainty(step).max() < 1e-6


@pytest.mark.parametrize(
    ("use", "compute_weights"), [("weight", lambda u: (-5 * u).exp()), ("threshold", lambda u: u < 0.8)]
)
def test_both_uses_of_uncertainty(use, compute_weights):
    step, handler = make_step(make_tiny_scdseg()), UGPRLoss("confidence", use, threshold=0.8)
    streams = (step.outputs[key][1:] for key in ("structural", "contextual"))
    assert (
        handler.compute(step)
        == refined_pseudo_label_loss(*streams, compute_weights(handler.estimate_uncertainty(step)))
        > 0
    )


@pytest.mark.parametrize("handler", [CCSLoss(), UGPRLoss()])
def test_unlabeled_losses_skip_labeled_patches(handler):
    step = make_step(make_tiny_scdseg())
    [gradient] = torch.autograd.grad(handler.compute(step), step.outputs["structural"])
    assert gradient.flatten(1).any(1).tolist() == [False, True, True]


def test_the_ramp_is_gaussian():
    handler = CCSLoss(weight=0.5, ramp=(0.2, 0.6))
    weights = [handler.get_weight(progress) for progress in (0.1, 0.4, 0.6, 1)]
    assert weights == pytest.approx([0, 0.5 * math.exp(-5 / 4), 0.5, 0.5])
