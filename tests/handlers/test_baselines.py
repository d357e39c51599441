import copy
import math

import pytest
import torch
from monai.losses import DiceCELoss

from monai_semiseg.dataset import IGNORE
from monai_semiseg.engine.step import StepContext
from monai_semiseg.handlers import (
    CopyPasteLoss,
    CPSLoss,
    MeanTeacherLoss,
    UncertainTeacherLoss,
)
from monai_semiseg.handlers.baselines import keep_largest_components
from monai_semiseg.networks import VNet
from monai_semiseg.transforms import CopyPasteViews, StrongViews
from tests.handlers.networks import SignNetwork

TEACHER = SignNetwork()


def make_step(batch, outputs, progress=0.0):
    return StepContext(batch, outputs, TEACHER, lambda image, network: {"logits": network(image)}, progress)


def make_batch():
    image = torch.randn(4, 1, 12, 12, generator=torch.manual_seed(0))
    return {"image": image, "label": (image[:2] > 0).to(torch.uint8)}


def test_mean_teacher_is_the_squared_error_on_unlabeled_patches():
    batch, logits = make_batch(), torch.randn(4, 2, 12, 12)
    expected = torch.nn.functional.mse_loss(logits[2:].softmax(1), TEACHER(batch["image"][2:]).softmax(1))
    actual = MeanTeacherLoss(TEACHER, noise=0).compute(make_step(batch, {"logits": logits}))
    torch.testing.assert_close(actual, expected)


def test_ua_mt_excludes_uncertain_voxels_until_the_end_of_training():
    batch = make_batch()
    is_confident = torch.distributions.Bernoulli(
        logits=2 * batch["image"][2:, 0]
    ).entropy() < 0.7517 * math.log(2)
    for progress, expected_mask in ((0, is_confident), (1, torch.ones_like(is_confident))):
        logits = torch.randn(4, 2, 12, 12, requires_grad=True)
        handler = UncertainTeacherLoss(teacher=TEACHER, noise=0)
        handler.compute(make_step(batch, {"logits": logits}, progress)).backward()
        assert torch.equal(logits.grad[2:, 0] != 0, expected_mask)


def test_dropout_passes_do_not_change_the_teacher():
    teacher = VNet(2, widths=(4, 8), depths=(1, 1), dropout=0.5).eval()
    before = copy.deepcopy(teacher.state_dict())
    handler = UncertainTeacherLoss(teacher=teacher)
    handler.compute(make_step(make_batch(), {"logits": torch.randn(4, 2, 12, 12)}))
    assert not any(layer.training for layer in teacher.modules())
    torch.testing.assert_close(teacher.state_dict(), before)


def test_cps_trains_each_network_on_the_argmax_of_the_other():
    first, second = torch.randn(2, 4, 3, 12, 12)
    loss = DiceCELoss(to_onehot_y=True, softmax=True, batch=True)
    expected = loss(first[2:], second[2:].argmax(1, True)) + loss(second[2:], first[2:].argmax(1, True))
    actual = CPSLoss().compute(make_step(make_batch(), {"first": first, "second": second}))
    torch.testing.assert_close(actual, expected / 2)


def test_each_class_keeps_its_largest_component():
    label = torch.tensor([1, 1, 0, 1, 2, 0, 2, 2]).view(1, 1, 1, -1)
    assert keep_largest_components(label).flatten().tolist() == [1, 1, 0, 0, 0, 0, 2, 2]


def test_pasted_voxels_keep_their_label_or_pseudo_label(monkeypatch):
    monkeypatch.setattr("monai_semiseg.handlers.baselines.keep_largest_components", lambda label: label)
    batch = make_batch()
    mixed = CopyPasteViews()(batch)
    assert mixed["box"].sum() == 8 * 8
    assert torch.equal(mixed["image"][:2] + mixed["image"][2:], batch["image"][:2] + batch["image"][2:])
    label = torch.cat([mixed["label"], mixed["pasted_label"]])
    is_labeled = label != IGNORE
    assert is_labeled.sum() == batch["label"].numel()
    assert torch.equal(label[is_labeled] == 1, mixed["image"][is_labeled] > 0)
    correct_logits = 50 * TEACHER(mixed["image"].sign())
    assert CopyPasteLoss(TEACHER).compute(make_step(mixed, {"logits": correct_logits})) == pytest.approx(
        0, abs=1e-4
    )
    assert CopyPasteLoss(TEACHER).compute(make_step(mixed, {"logits": -correct_logits})) > 100


def test_pseudo_labels_move_with_their_voxels():
    batch = make_batch()
    mixed = StrongViews(intensity=0, mix=1)(batch | {"pseudo_label": batch["image"][2:] > 0})
    assert torch.equal(mixed["image"][:2], batch["image"][:2])
    assert not torch.equal(mixed["image"], batch["image"])
    assert torch.equal(mixed["pseudo_label"], mixed["image"][2:] > 0)
