"""Each loss against a scalar implementation of its definition, and the inputs that receive gradients."""

import math
from statistics import fmean, pvariance

import pytest
import torch
from monai.losses import DiceCELoss

from monai_semiseg.losses import scdseg
from monai_semiseg.losses.segmentation import dice_ce


def make_logits(seed, shape=(2, 3, 2, 3, 2)):
    return (2 * torch.randn(shape, generator=torch.Generator().manual_seed(seed))).requires_grad_()


def list_probabilities(tensor):
    """Return each voxel's class probabilities, as lists."""
    return tensor.softmax(1).movedim(1, -1).flatten(0, -2).tolist()


def test_dice_ce_matches_monai():
    scores, label = make_logits(0), make_logits(1).argmax(1, keepdim=True)
    expected = DiceCELoss(to_onehot_y=True, softmax=True, batch=True)(scores, label)
    assert torch.allclose(dice_ce(scores, label.byte()), expected, atol=1e-5)


def test_ignored_voxels_are_excluded():
    scores, label = make_logits(0), make_logits(1).argmax(1, keepdim=True).byte()
    label[..., 0] = 255
    loss = dice_ce(scores, label)
    loss.backward()
    assert torch.allclose(loss, dice_ce(scores[..., 1:], label[..., 1:]))
    assert not scores.grad[..., 0].any()
    assert dice_ce(scores, torch.full_like(label, 255)) == 0


@pytest.mark.parametrize(
    ("form", "distance"),
    [("l2", lambda p, q: (p - q) ** 2), ("kl", lambda p, q: (p * math.log(p / q) + q * math.log(q / p)) / 2)],
)
def test_cross_consistency(form, distance):
    a, b = make_logits(0), make_logits(1)
    loss = scdseg.cross_consistency(a, b, form)
    loss.backward()
    expected = fmean(
        sum(map(distance, p, q, strict=True))
        for p, q in zip(list_probabilities(a), list_probabilities(b), strict=True)
    )
    assert loss.item() == pytest.approx(expected, rel=1e-5)
    assert a.grad.any()
    assert b.grad.any()


def test_pseudo_labels_train_only_the_structural_stream():
    student, teacher, weights = make_logits(0), make_logits(1), make_logits(2, (2, 1, 2, 3, 2))
    loss = scdseg.refined_pseudo_label_loss(student, teacher, weights.sigmoid())
    loss.backward()
    rows = zip(
        list_probabilities(student),
        list_probabilities(teacher),
        weights.sigmoid().flatten().tolist(),
        strict=True,
    )
    assert loss.item() == pytest.approx(fmean(-w * math.log(p[q.index(max(q))]) for p, q, w in rows))
    assert student.grad.any()
    assert (teacher.grad, weights.grad) == (None, None)


def test_uncertainty_ranges_from_zero_to_one():
    views = [make_logits(seed) for seed in range(4)]
    expected = [
        sum(map(pvariance, zip(*voxel, strict=True))) / (1 - 1 / 3)
        for voxel in zip(*map(list_probabilities, views), strict=True)
    ]
    actual = scdseg.compute_variance_uncertainty(torch.stack(views).softmax(2))
    assert actual.flatten().tolist() == pytest.approx(expected, rel=1e-4)
    assert scdseg.compute_variance_uncertainty(torch.eye(3).view(3, 1, 3, 1)).item() == pytest.approx(1)
    certain_and_uniform = torch.tensor([[1, 0, 0], [1 / 3] * 3])
    assert scdseg.compute_confidence_uncertainty(certain_and_uniform).flatten().tolist() == pytest.approx(
        [0, 1]
    )


def test_auxiliary_heads_see_the_label_at_their_scale():
    coarse = make_logits(2).argmax(1, keepdim=True).byte()
    label = coarse.repeat_interleave(2, 2).repeat_interleave(2, 3).repeat_interleave(2, 4)
    heads = [make_logits(0, (2, 3, 4, 6, 4)), make_logits(1)]
    expected = (dice_ce(heads[0], label) + dice_ce(heads[1], coarse)) / 2
    assert torch.allclose(scdseg.auxiliary_loss(heads, label), expected)


def test_feature_matching_detaches_its_target():
    fused, targets = [make_logits(0), make_logits(1, (2, 4, 1))], [make_logits(2), make_logits(3, (2, 4, 1))]
    loss = scdseg.feature_matching_loss(fused, targets)
    loss.backward()
    scales = [(a - b).flatten().tolist() for a, b in zip(fused, targets, strict=True)]
    assert loss.item() == pytest.approx(
        fmean(fmean(difference**2 for difference in scale) for scale in scales)
    )
    assert [target.grad for target in targets] == [None, None]
