from dataclasses import replace

import huggingface_hub
import numpy as np
import pytest

import monai_semiseg
from monai_semiseg import training
from monai_semiseg.dataset import CaseData, Dataset
from monai_semiseg.errors import UserError
from monai_semiseg.io import Grid
from monai_semiseg.recipes import backbone_selection
from tests.cases import make_dataset, make_disc_case


@pytest.fixture
def plan_recipes(monkeypatch, tmp_path):
    """Return a function that gives the recipe of each model that ``train`` would train."""
    recipes = []
    monkeypatch.setattr(training.TrainingJob, "run", lambda job: recipes.append(job.recipe))

    def plan(dataset_dir, **options):
        monai_semiseg.train(dataset_dir, tmp_path / "run", device="cpu", **options)
        return recipes

    return plan


@pytest.fixture
def online(monkeypatch):
    monkeypatch.setattr(backbone_selection, "fetch_weights", lambda source: None)


@pytest.fixture
def offline(monkeypatch, tmp_path):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "empty-cache"))


@pytest.mark.parametrize(
    ("options", "method", "backbone"),
    [
        ({"steps": 100}, "supervised", "vnet"),
        ({"steps": 2000}, "supervised", "dinov2"),
        ({"steps": 8000}, "lrgcf", "dinov2"),
        ({"steps": 8000, "backbone": "vnet"}, "self-training", "vnet"),
        ({"steps": 8000, "settings": {"network.fold": 1}}, "self-training", "vnet"),
        ({"steps": 8000, "settings": {"augment.rotate": 0}}, "lrgcf", "dinov2"),
        ({"steps": 100, "method": "lrgcf"}, "lrgcf", "dinov2"),
        ({"steps": 100, "method": "lrgcf", "settings": {"network.pretrained": None}}, "lrgcf", None),
        ({"steps": 8000, "method": "supervised"}, "supervised", "vnet"),
    ],
    ids=str,
)
def test_selection_for_2d_images(plan_recipes, online, images_2d, options, method, backbone):
    [recipe] = plan_recipes(images_2d, **options)
    assert (recipe.method, recipe.backbone) == (method, backbone)


def test_volumes_keep_the_default_backbone(plan_recipes, online, volumes):
    assert plan_recipes(volumes, steps=8000)[0].backbone == "vnet"


def test_baseline_has_the_backbone_of_its_method(plan_recipes, online, images_2d):
    recipes = plan_recipes(images_2d, steps=100, method="lrgcf", baseline=True)
    assert [(recipe.method, recipe.backbone) for recipe in recipes] == [
        ("supervised", "dinov2"),
        ("lrgcf", "dinov2"),
    ]


def test_offline_auto_plans_without_the_weights_and_says_so(plan_recipes, offline, images_2d):
    [recipe] = plan_recipes(images_2d, steps=8000)
    assert (recipe.method, recipe.backbone) == ("self-training", "vnet")
    assert "could not be downloaded" in recipe.reasons["backbone"]


def test_offline_a_named_backbone_is_an_error(offline, images_2d, tmp_path):
    with pytest.raises(UserError, match=r"facebook/dinov2-small.*could not be fetched"):
        monai_semiseg.train(images_2d, tmp_path / "run", backbone="dinov2", steps=1)
    assert not (tmp_path / "run").exists()


def make_line_case(seed):
    label = np.zeros((320, 320, 1), np.uint8)
    label[100 + seed : 103 + seed] = 1
    return CaseData(100 * label + seed, Grid(label.shape, np.eye(4)), label, is_2d_image=True)


def make_elongated_case(seed):
    case = make_disc_case(seed)
    image, label = np.tile(case.image, (1, 2, 1, 1)), np.tile(case.label, (2, 1, 1))
    return replace(case, image=image, label=label, grid=Grid(label.shape, np.eye(4)))


@pytest.mark.parametrize(
    ("make_case", "reason"), [(make_line_case, "span 1.5 pixels"), (make_elongated_case, "aspect ratio is 3")]
)
def test_images_that_resizing_would_spoil_keep_the_default_network(online, tmp_path, make_case, reason):
    dataset = Dataset.open(make_dataset(tmp_path / "data", make=make_case).root)
    choice = backbone_selection.choose_backbone(dataset, "auto", 20)
    assert choice.value is None
    assert reason in choice.reason
