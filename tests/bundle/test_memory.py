import math
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from torch.profiler import profile

from monai_semiseg.bundle import memory
from monai_semiseg.losses.segmentation import dice_ce
from monai_semiseg.networks import VNet
from monai_semiseg.recipes.methods import get_method
from monai_semiseg.recipes.planner import plan_recipe
from tests.cases import make_dataset, make_sphere_case


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    dataset_dir = tmp_path_factory.mktemp("large") / "data"
    return make_dataset(
        dataset_dir, ["training"], make=lambda seed: make_sphere_case(seed, (160,) * 3, (1, 1, 1))
    )


def test_estimate_is_close_to_the_allocations_of_a_real_step(dataset):
    recipe = plan_recipe(dataset, get_method("supervised"), 10)
    network = VNet(**recipe.network)
    with profile(profile_memory=True) as trace:
        logits = network(torch.randn(2, 1, *recipe.patch))
        loss = dice_ce(logits, torch.zeros(2, 1, *recipe.patch))
    allocated_bytes = sum(event.self_cpu_memory_usage for event in trace.key_averages())
    parameter_bytes = 5 * sum(parameter.nbytes for parameter in network.parameters())
    assert loss.requires_grad
    assert memory.estimate_step_bytes(recipe, 1, 2, torch.float32) == pytest.approx(
        allocated_bytes + parameter_bytes, rel=0.25
    )


@pytest.mark.parametrize("method", ["supervised", "scdseg", "lrgcf"])
def test_less_memory_gives_a_smaller_plan(monkeypatch, dataset, method):
    def plan_model_size(gigabytes):
        monkeypatch.setattr(memory.psutil, "virtual_memory", lambda: SimpleNamespace(total=gigabytes * 1e9))
        fits = partial(memory.fits_in_memory, channels=1, classes=2, device=torch.device("cpu"))
        recipe = plan_recipe(dataset, get_method(method), 50_000, fits)
        assert fits(recipe)
        return math.prod(recipe.patch) * sum(recipe.network["widths"])

    assert plan_model_size(1 if method == "lrgcf" else 2) < plan_model_size(500)


@pytest.mark.parametrize("backbone", ["segresnet", "dynunet", "swinunetr"])
def test_estimate_covers_each_backbone(dataset, backbone):
    recipe = plan_recipe(dataset, get_method("self-training"), 10, backbone=backbone)
    doubled = recipe.with_overrides({"phases.0.labeled": 2 * recipe.phases[0].labeled})
    small, large = (memory.estimate_step_bytes(plan, 1, 2, torch.float32) for plan in (recipe, doubled))
    assert 1.3 * small < large < 2 * small
