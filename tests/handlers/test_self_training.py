import numpy as np
import pytest
import torch

from monai_semiseg.dataset import IGNORE
from monai_semiseg.dataset.class_statistics import ClassStatistics
from monai_semiseg.engine import StepContext
from monai_semiseg.handlers import SelfTrainingLoss, pseudo_label_cache
from monai_semiseg.handlers.pseudo_labels import PseudoLabel
from monai_semiseg.inference import WorkingGridInferer
from monai_semiseg.losses.segmentation import dice_ce
from tests.handlers.networks import SignNetwork


@pytest.mark.parametrize(("max_voxels", "max_size"), [(3000, 16), (10**6, 3)])
def test_the_cache_respects_its_budget_and_its_size_limits(monkeypatch, max_voxels, max_size):
    monkeypatch.setattr(pseudo_label_cache, "_MAX_CACHED_VOXELS", max_voxels)
    cases, generated_indices = [{"index": index} for index in range(5)], []

    def generate_pseudo_label(case):
        generated_indices.append(case["index"])
        return PseudoLabel(np.full((10, 10, 10), case["index"], np.uint8), np.empty((0, 3)), cost=1000)

    cache = pseudo_label_cache.PseudoLabelCache(budget_fraction=0.1, max_size=max_size)
    for _ in range(45):
        cache.update(cases, 500, generate_pseudo_label)
    assert generated_indices == [0, 1, 2, 3, 4, 0, 1]
    assert [(case["index"], case["label"].max()) for case in cache] == [(4, 4), (0, 0), (1, 1)]


@pytest.mark.parametrize(("low_odds_rows", "expected_rows"), [(1, 19), (10, 20)])
def test_caution_trims_a_boundary_but_not_an_uncertain_object(low_odds_rows, expected_rows):
    image = np.full((1, 32, 8, 8), -3, np.float32)
    image[:, :20], image[:, :low_odds_rows] = 3, 0.1
    loss = SelfTrainingLoss(SignNetwork(), WorkingGridInferer((8, 8, 8), multiple=4), caution=2)
    [case] = loss.add_pseudo_labels([{"image": image}], batch_voxel_count=1)
    assert case["label"].sum() == expected_rows * 64


@pytest.mark.parametrize("is_single_component", [True, False])
@pytest.mark.parametrize("turns", [True, False])
def test_a_false_positive_becomes_background_and_is_oversampled(is_single_component, turns):
    image = np.full((1, 64, 48, 2), -1, np.float32)
    image[:, 4:14, 6:16], image[:, 50:58, 30:38] = 1, 1
    statistics = {
        1: ClassStatistics(smallest=1, largest=1, at_edge=True, min_component_size=is_single_component)
    }
    loss = SelfTrainingLoss(SignNetwork(), WorkingGridInferer((8, 8), multiple=4, turns=turns), statistics)
    [case] = loss.add_pseudo_labels([{"image": image}], batch_voxel_count=1)
    assert case["label"][:, :32].sum() == 200
    assert case["label"][:, 32:].sum() == (0 if is_single_component else 128)
    expected_fraction = 0.5 if is_single_component else 128 / 328
    assert (case["foreground_locations"][:, 0] > 0.5).mean() == pytest.approx(expected_fraction, abs=0.05)


def test_without_an_inferer_the_teacher_labels_the_batch():
    torch.manual_seed(0)
    image, logits = torch.randn(3, 1, 8, 8), torch.randn(3, 2, 8, 8)
    batch = {"image": image, "label": torch.zeros(1, 1, 8, 8)}
    step = StepContext(batch, {"logits": logits}, None, lambda image, network: {"logits": network(image)})
    pseudo_label = (image[1:] > 0).byte().masked_fill((2 * image[1:].abs()).sigmoid() < 0.8, IGNORE)
    actual = SelfTrainingLoss(SignNetwork(), confidence=0.8).compute(step)
    torch.testing.assert_close(actual, dice_ce(logits[1:], pseudo_label))
