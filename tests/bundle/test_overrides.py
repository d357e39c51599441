"""The record holds what ran, whatever a bundle's command line overrode."""

import json
from pathlib import Path

import pytest
import torch
from monai.networks import nets

from monai_semiseg import UserError, predict, train
from monai_semiseg.bundle.config_tree import apply_overrides
from monai_semiseg.bundle.configs import build_train_config
from monai_semiseg.bundle.overrides import derive_recipe
from monai_semiseg.bundle.run_loader import load_run
from monai_semiseg.recipes.presets import PRESETS
from monai_semiseg.recipes.recipe import TrainingDuration
from tests.cases import get_small_settings, load_workflow, train_bundle

LA_TRAIN_CONFIG = Path(__file__).parents[2] / "bundles" / "scdseg_la" / "configs" / "train.json"
CHANNELS = {"spatial_dims": 3, "in_channels": 1, "out_channels": 2}
MONAI_NETWORKS = {
    "SegResNet": {"init_filters": 8, "blocks_down": [1, 1, 1], "blocks_up": [1, 1]},
    "DynUNet": {
        "kernel_size": [3, 3, 3],
        "strides": [1, 2, 2],
        "upsample_kernel_size": [2, 2],
        "filters": [4, 8, 8],
    },
    "UNet": {"channels": [4, 8, 8], "strides": [2, 2], "norm": "batch"},
}


def build_preset_config(recipe):
    return build_train_config(recipe, TrainingDuration(steps=1), 1, 2, "", "")


@pytest.mark.parametrize(
    ("preset", "overrides", "expected_settings"),
    [
        ("scdseg_la", {}, {}),
        ("lrgcf_acdc", {"train::batches::views::share": 0.5}, {"views.share": 0.5}),
        ("scdseg_la", {"network_def::dropout": 0.3}, {"network.dropout": 0.3}),
        ("scdseg_la", {"predict::cleanup": "false"}, {"inference.cleanup": False}),
        ("scdseg_la", {"predict::inferer::stride": [8, 8, 8]}, {"inference.stride": [8, 8, 8]}),
        ("scdseg_la", {"optimizer::_target_": "monai_semiseg.engine.Muon"}, {"optimizer.name": "muon"}),
        ("scdseg_la", {"train::batches::phases::0::labeled": 1}, {"phases.0.labeled": 1}),
        ("scdseg_la", {"preprocessing::transforms::1::spacing": [2, 2, 2]}, {"grid.spacing": [2, 2, 2]}),
        ("scdseg_brats", {"patch": [32, 32, 32]}, {"patch": [32, 32, 32], "inference.stride": [32, 32, 32]}),
    ],
    ids=str,
)
def test_an_override_changes_its_recipe_key(preset, overrides, expected_settings):
    base = PRESETS[preset].recipe
    recipe = derive_recipe(apply_overrides(build_preset_config(base), overrides), base, 1, 2)
    assert recipe.model_copy(update={"reasons": base.reasons}) == base.with_overrides(expected_settings)


@pytest.mark.parametrize(
    "overrides",
    [
        {"terms::ccs::_disabled_": True},
        {"terms::afi::weight": 0},
        {"terms::ugpr": None},
        {"optimizer": {"_target_": "torch.optim.Adam", "params": "$@network.parameters()", "lr": 0.5}},
        {"optimizer::nesterov": True},
        {"preprocessing::transforms::2": {"_target_": "NormalizeIntensityd", "keys": "image"}},
        {"train::batches::spatial::mirror_axes": [0]},
        {"rate": 0.1, "optimizer::lr": "$2 * @rate"},
    ],
    ids=str,
)
def test_the_recipe_generates_the_overridden_config_again(overrides):
    base = PRESETS["scdseg_la"].recipe
    config = apply_overrides(build_preset_config(base), overrides)
    recipe = derive_recipe(config, base, 1, 2)
    assert build_preset_config(recipe) == config
    assert build_preset_config(derive_recipe(config, recipe, 1, 2)) == config


def test_the_inferer_follows_an_override_that_deepens_the_network():
    base = PRESETS["scdseg_brats"].recipe
    config = apply_overrides(build_preset_config(base), {"network_def::fold": 2})
    assert build_preset_config(derive_recipe(config, base, 1, 2))["predict"]["inferer"]["multiple"] == 32


def test_overrides_are_recorded_and_init_reuses_them(volumes, tmp_path):
    base = train(volumes, tmp_path / "base", method="scdseg", steps=1, settings=get_small_settings("scdseg"))
    overrides = {
        "optimizer::lr": 0.123,
        "patch": [16, 16, 8],
        "terms::ugpr::estimator": "confidence",
        "terms::ccs::_disabled_": "true",
        "preprocessing::transforms::2": {"_target_": "NormalizeIntensityd", "keys": "image"},
    }
    first = train_bundle(base.config("train"), tmp_path / "first", **overrides)
    second = train(volumes, tmp_path / "second", steps=4, init=first)
    for run in (first, second):
        recipe = json.loads(run.record_file.read_text())["recipe"]
        assert (recipe["optimizer"]["lr"], recipe["patch"]) == (0.123, [16, 16, 8])
        assert recipe["terms"]["ugpr"]["estimator"] == "confidence"
        assert (
            type(load_run(run).instantiate("preprocessing").transforms[2]).__name__ == "NormalizeIntensityd"
        )
    logged_losses = {line.split(",")[1] for line in second.curves.read_text().splitlines()}
    assert "ugpr" in logged_losses
    assert "ccs" not in logged_losses


@pytest.mark.parametrize("name", MONAI_NETWORKS)
def test_a_monai_network_trains_predicts_and_fine_tunes_without_consent(volumes, volume_run, tmp_path, name):
    network_def = {"_target_": name, **CHANNELS, **MONAI_NETWORKS[name]}
    run = train_bundle(volume_run.config("train"), tmp_path / "run", max_steps=2, network_def=network_def)
    reference = getattr(nets, name)(**CHANNELS, **MONAI_NETWORKS[name]).eval()
    reference.load_state_dict(torch.load(run.weights, weights_only=True))
    image = torch.rand(1, 1, 16, 16, 16)
    assert torch.equal(load_run(run).network(image), reference(image))
    assert len(predict(run, volumes / "imagesTs", tmp_path / "masks").masks) == 2

    fine_tuned = train(volumes, tmp_path / "fine-tuned", steps=1, init=run)
    assert isinstance(load_run(fine_tuned).network, getattr(nets, name))
    with pytest.raises(UserError, match=r"--set network\.residual has no effect"):
        train(volumes, tmp_path / "other", steps=1, init=run, settings={"network.residual": True})


@pytest.mark.parametrize(
    ("config_id", "message"),
    [
        ("max_step", "Did you mean max_steps"),
        ("predict::clean_up", "Did you mean cleanup"),
        ("train::shedule", "Did you mean schedule"),
        ("terms::css", "must be a loss handler"),
        ("terms::ugpr::estimater", "estimater"),
        ("train::batches::phases::0::labelled", "labelled"),
        ("predict::inferer::strides", "strides"),
        ("optimizer::learning_rate", "learning_rate"),
    ],
)
def test_a_mistyped_override_is_rejected(volumes, tmp_path, config_id, message):
    paths = {"dataset_dir": str(volumes), "output_dir": str(tmp_path / "run")}
    with pytest.raises(UserError, match=message), load_workflow(LA_TRAIN_CONFIG, **paths, **{config_id: 3}):
        pass
    assert not (tmp_path / "run").exists()


def test_a_network_with_other_classes_than_the_dataset_is_rejected(volume_run, tmp_path):
    with pytest.raises(UserError, match="2 out_channels, and this config has 5"):
        train_bundle(volume_run.config("train"), tmp_path, **{"network_def::out_channels": 5})
