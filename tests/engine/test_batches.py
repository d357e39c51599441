import pytest
import torch
from monai.data import DataLoader
from monai.transforms import Compose

from monai_semiseg.engine import PatchBatches, SemiSupervisedLoader
from monai_semiseg.transforms import RandAffinePatchd, RandIntensityBatch

CPU = torch.device("cpu")


def make_constant_case(value):
    return {"image": torch.full((1, 2), value), "label": torch.zeros(1, 2)}


def test_batches_follow_the_phases():
    phases = [{"labeled": 3}, {"start": 0.5, "labeled": 1, "unlabeled": 2}]
    labeled, unlabeled = [make_constant_case(1), make_constant_case(2)], [make_constant_case(9)]
    batches = PatchBatches(labeled, unlabeled, phases, dict, lambda image: image)
    early, late = (batches(progress, CPU) for progress in (0.49, 0.5))
    assert set(early["image"][:, 0, 0].tolist()) == {1, 2}
    assert (len(early["label"]), len(late["label"])) == (3, 1)
    assert late["image"][1:, 0, 0].tolist() == [9, 9]


def test_the_torch_seed_also_determines_a_composed_transform():
    case = {"image": torch.rand(1, 16, 16), "label": torch.zeros(1, 16, 16)}
    spatial = Compose([RandAffinePatchd((8, 8), rotate=0.3)])
    batches = PatchBatches([case], [], [{"labeled": 2}], spatial, RandIntensityBatch(0))
    images = []
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        images.append(batches(0, CPU)["image"])
    assert torch.equal(images[0], images[1])
    assert not torch.equal(images[0], images[2])


def test_the_loader_puts_labeled_items_first_and_cycles_through_the_unlabeled_ones():
    labeled = DataLoader([make_constant_case(value) for value in (1, 2, 3)], batch_size=2)
    unlabeled = DataLoader([make_constant_case(value) for value in (7, 8, 9)])
    loader = SemiSupervisedLoader(labeled, unlabeled)
    batches = [*loader, *loader]
    assert len(loader) == 2
    assert [batch["image"][:, 0, 0].tolist() for batch in batches] == [[1, 2, 7], [3, 8], [1, 2, 9], [3, 7]]
    assert [len(batch["label"]) for batch in batches] == [2, 1, 2, 1]
    with pytest.raises(ValueError, match="unlabeled loader yields no batches"):
        next(iter(SemiSupervisedLoader(labeled, [])))
