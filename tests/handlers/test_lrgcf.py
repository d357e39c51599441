import itertools

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from monai_semiseg.engine.step import StepContext
from monai_semiseg.errors import UserError
from monai_semiseg.handlers.lrgcf import AttentionConsistencyLoss, CrossViewCPSLoss, RotationLoss
from monai_semiseg.handlers.term import SupervisedLoss
from monai_semiseg.networks.swin import SwinStage
from monai_semiseg.transforms.jigsaw import JigsawViews
from tests.handlers.networks import make_tiny_lrgcf


def make_views(unlabeled=3, share=0.5, size=(32, 48), channels=1):
    torch.manual_seed(0)
    label = torch.randint(3, (2, 1, *size), dtype=torch.uint8)
    return JigsawViews(16, share)({"image": torch.randn(2 + unlabeled, channels, *size), "label": label})


def make_step(unlabeled=3, share=0.5, **network_options):
    network = make_tiny_lrgcf(**network_options)
    batch = make_views(unlabeled, share, network.image_size)
    return StepContext(batch, network(batch["image"]), network, infer=None)


def compute_total_loss(step):
    handlers = [
        SupervisedLoss(["decoder1", "decoder2"]),
        CrossViewCPSLoss(),
        RotationLoss(),
        AttentionConsistencyLoss(),
    ]
    return sum(handler.weight * handler.compute(step) for handler in handlers)


def get_trained_modules(step, loss):
    loss.backward()
    named_parameters = step.network.named_parameters()
    return {name.split(".")[0] for name, parameter in named_parameters if parameter.grad is not None}


def test_the_default_weights_are_the_papers():
    assert [CrossViewCPSLoss().get_weight(t) for t in (0, 0.25, 1)] == [0, 0.25, 1]
    assert (RotationLoss().get_weight(0), AttentionConsistencyLoss().get_weight(0)) == (0.5, 3)


def test_cps_trains_both_decoders_on_unlabeled_images_only():
    step = make_step()
    logits = [step.outputs["decoder1"], step.outputs["decoder2"]]
    for gradient in torch.autograd.grad(CrossViewCPSLoss().compute(step), logits):
        assert gradient.flatten(1).any(1).tolist() == [False] * 4 + [True] * 6


def test_the_rotation_loss_is_the_mean_over_all_patches_and_does_not_train_the_decoders():
    step = make_step()
    logits, turns = step.outputs["rotation"], step.batch["turns"]
    patches = itertools.product(*map(range, turns.shape))
    expected = torch.stack(
        [-logits[b, :, i, j].softmax(0)[turns[b, i, j]].log() for b, i, j in patches]
    ).mean()
    loss = RotationLoss().compute(step)
    torch.testing.assert_close(loss, expected)
    assert get_trained_modules(step, loss) == {"encoder", "rotation_head"}


def test_the_accuracies_reveal_a_constant_prediction():
    step = make_step()
    step.outputs["rotation"] = torch.eye(4)[0].view(1, 4, 1, 1).expand(10, 4, 2, 3)
    RotationLoss().compute(step)
    assert step.logged == {"rotation_accuracy_turned": 0, "rotation_accuracy_unturned": 1}


def test_there_is_no_accuracy_without_such_patches():
    step = make_step(share=0)
    assert RotationLoss().compute(step).isfinite()
    assert step.logged["rotation_accuracy_turned"].isnan()


@pytest.mark.parametrize("unlabeled", [0, 3])
def test_attention_pairs_each_image_with_its_own_other_view(unlabeled):
    batch, records = make_views(unlabeled, size=(32, 32), channels=4), []
    for block in SwinStage(2, 4, 2, 6):  # Pixels as tokens follow their patches exactly.
        block(batch["image"].movedim(1, -1), records)
    step = StepContext(batch, {"attention": records}, None, None)
    assert AttentionConsistencyLoss(temperature=1).compute(step) < 1e-10
    assert AttentionConsistencyLoss(temperature=1, aligned=False).compute(step) > 1e-4


def test_attention_is_the_mean_over_blocks_and_does_not_train_the_heads():
    step, handler = make_step(), AttentionConsistencyLoss()
    blocks = [
        StepContext(step.batch, {"attention": [record]}, None, None) for record in step.outputs["attention"]
    ]
    loss = handler.compute(step)
    torch.testing.assert_close(loss, sum(map(handler.compute, blocks)) / 8)
    assert get_trained_modules(step, loss) == {"encoder", "decoders", "position"}
    for decoder in step.network.decoders:
        assert all(parameter.grad is None for parameter in decoder.head.parameters())
        assert all(block.attention.qkv.weight.grad.any() for stage in decoder.stages for block in stage)


@pytest.mark.parametrize(
    ("handler", "network_options", "message"),
    [
        (RotationLoss(), {"rotation_head": False}, "rotation_head=true"),
        (RotationLoss(), {"patch_size": 8}, "same patch_size"),
        (AttentionConsistencyLoss(), {"record_attention": False}, "record_attention=true"),
    ],
)
def test_a_loss_that_does_not_match_the_network_names_the_argument(handler, network_options, message):
    with pytest.raises(UserError, match=message):
        handler.compute(make_step(**network_options))


def test_a_step_in_bfloat16_gives_every_parameter_a_finite_gradient():
    with torch.autocast("cpu", torch.bfloat16):
        step = make_step(detail_width=8, window=5)
        loss = compute_total_loss(step)
    loss.backward()
    assert loss.dtype == torch.float32
    assert all(parameter.grad.isfinite().all() for parameter in step.network.parameters())


class MaxTensorSizeMode(TorchDispatchMode):
    size = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        output = function(*args, **kwargs or {})
        if isinstance(output, torch.Tensor):
            self.size = max(self.size, output.numel())
        return output


def test_a_step_reads_no_value_on_the_host_and_builds_no_matrix_over_all_tokens():
    with torch.device("meta"), MaxTensorSizeMode() as mode:
        compute_total_loss(make_step(image_size=256, depths=1)).backward()
    assert 0 < mode.size < (64 * 64) ** 2
