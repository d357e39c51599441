import itertools

import pytest
import torch
from torch.nn import functional as F

from monai_semiseg.losses.cross_view import cross_view_cps
from monai_semiseg.losses.segmentation import dice_ce
from monai_semiseg.transforms.jigsaw import turn_patches


@pytest.mark.parametrize("dice", [True, False])
def test_value_and_gradient_equal_those_of_inverting_the_rotation_of_all_logits(dice):
    torch.manual_seed(0)
    logits = torch.randn(2, 2, 3, 4, 8, 12, requires_grad=True)  # Decoder, view, image.
    turns = torch.randint(4, (2, 3, 2, 3))
    expected = 0
    for decoder, view in itertools.product(range(2), repeat=2):
        student = turn_patches(logits[decoder, view], -turns[view])
        teacher = turn_patches(logits[1 - decoder, 1 - view], -turns[1 - view]).detach()
        label = teacher.argmax(1)
        expected += (dice_ce(student, label[:, None]) if dice else F.cross_entropy(student, label)) / 4
    actual = cross_view_cps(*logits.flatten(1, 2), turns.flatten(0, 1), dice)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(torch.autograd.grad(actual, logits), torch.autograd.grad(expected, logits))


def test_decoders_that_agree_have_zero_loss_under_any_rotation():
    torch.manual_seed(0)
    confident_logits = 50.0 * torch.eye(3)[torch.randint(3, (2, 8, 8))].movedim(-1, 1)
    turns = torch.randint(4, (4, 2, 2))
    logits = turn_patches(torch.cat([confident_logits, confident_logits]), turns)
    assert cross_view_cps(logits, logits, turns) < 1e-5
    assert cross_view_cps(logits, logits, torch.zeros_like(turns)) > 1
