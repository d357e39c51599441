import copy

import pytest
import torch

from monai_semiseg.engine import (
    Budget,
    MixedPrecisionInferer,
    PatchBatches,
    SemiSupervisedTrainer,
    distributed,
    place,
)
from monai_semiseg.handlers import CCSLoss, SupervisedLoss
from monai_semiseg.transforms import RandAffinePatchd, RandIntensityBatch
from tests.handlers.networks import make_tiny_scdseg


def train_network(network, losses):
    image = torch.randn(1, 20, 20, generator=torch.Generator().manual_seed(0))
    phases = [{"labeled": 2}, {"start": 0.5, "labeled": 1, "unlabeled": 1}]
    labeled, unlabeled = [{"image": image, "label": image > 0}], [{"image": -image}]
    batches = PatchBatches(labeled, unlabeled, phases, RandAffinePatchd((16, 16)), RandIntensityBatch())
    optimizer = torch.optim.SGD(network.parameters(), lr=0.1)
    trainer = SemiSupervisedTrainer(
        "cpu", network, optimizer, batches, Budget(4), MixedPrecisionInferer("float32"), losses
    )
    trainer.run()
    return trainer.network


@pytest.mark.parametrize("losses", [[SupervisedLoss(["structural"]), CCSLoss()], [CCSLoss()]])
def test_ddp_trains_with_unused_parameters(tmp_path, monkeypatch, request, losses):
    """The auxiliary heads are never used, and the contextual stream only in the second phase."""
    initial = make_tiny_scdseg(2)
    expected = train_network(copy.deepcopy(initial), losses)
    assert not torch.equal(expected.head.classify.weight, initial.head.classify.weight)

    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/store", world_size=1, rank=0)
    request.addfinalizer(torch.distributed.destroy_process_group)
    monkeypatch.setattr(distributed, "get_world_size", lambda: 2)
    actual = train_network(copy.deepcopy(initial), losses)
    assert isinstance(actual, torch.nn.parallel.DistributedDataParallel)
    torch.testing.assert_close(actual.module.state_dict(), expected.state_dict())


def test_a_user_network_gets_correct_gradients_on_thin_patches():
    torch.manual_seed(0)
    image = torch.randn(32, 2, 4, 4)
    case = {"image": image, "label": (image[:1] > 0).byte()}
    batches = PatchBatches([case], [], [{"labeled": 2}], dict, RandIntensityBatch(0))
    initial = torch.nn.Sequential(torch.nn.Conv3d(32, 32, 3, padding=1))
    updates = []
    for precision in ("float32", "auto"):
        network = place(copy.deepcopy(initial), torch.device("cpu"))
        optimizer, inferer = torch.optim.SGD(network.parameters(), lr=1), MixedPrecisionInferer(precision)
        SemiSupervisedTrainer(
            "cpu", network, optimizer, batches, Budget(1), inferer, [SupervisedLoss()]
        ).run()
        updates.append(network[0].weight - initial[0].weight)
    expected, actual = updates
    assert (actual - expected).norm() < 0.05 * expected.norm()
