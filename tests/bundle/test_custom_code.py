"""Opening a run executes nothing from it, unless the user consents."""

import tarfile
from pathlib import Path

import pytest

from monai_semiseg import UserError, export, predict, suggest, train
from monai_semiseg.bundle.run_loader import load_run
from monai_semiseg.runs import Run
from tests.cases import copy_run, edit_json, get_small_settings, train_bundle


@pytest.fixture
def run(volume_run, tmp_path):
    return copy_run(volume_run, tmp_path / "run")


@pytest.fixture
def marker(tmp_path):
    """The file that the tests' expressions create if they are evaluated."""
    return tmp_path / "executed"


@pytest.fixture
def format_1_run(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "format_1" / "fixtures.tar.xz") as archive:
        archive.extractall(tmp_path)
    return Run(tmp_path / "runs" / "supervised")


def make_expression(marker, value):
    return f"$__import__('pathlib').Path({str(marker)!r}).touch() or {value}"


def add_bundle_overrides(run, overrides):
    record = run.read_record()
    run.save_record(record.model_copy(update={"recipe": record.recipe.with_bundle_overrides(overrides)}))


def list_commands(run, volume_run, volumes, output_dir):
    images = volumes / "imagesTs"
    return [
        lambda: predict(run, images, output_dir / "masks"),
        lambda: predict(volume_run, images, output_dir / "ensemble", others=[run]),
        lambda: suggest(run),
        lambda: export(run, output_dir / "model.onnx"),
        lambda: train(volumes, output_dir / "fine-tuned", steps=1, init=run),
        lambda: train(volumes, run.root, steps=80, settings=get_small_settings("supervised")),
    ]


def test_no_command_evaluates_the_configs_of_a_run(run, volume_run, volumes, marker, tmp_path):
    for name in ("train", "inference", "evaluate", "metadata"):
        with edit_json(run.config(name)) as config:
            config["patch"] = config["initialize"] = make_expression(marker, [16, 16, 16])
    for command in list_commands(run, volume_run, volumes, tmp_path):
        assert command()
    assert not marker.exists()


def test_every_command_needs_consent_for_an_expression_in_the_record(
    run, volume_run, volumes, marker, tmp_path
):
    add_bundle_overrides(run, {"network_def::fold": make_expression(marker, 1)})
    for command in list_commands(run, volume_run, volumes, tmp_path):
        with pytest.raises(UserError, match=r"(?s)network_def::fold.*--allow-custom-code"):
            command()
    assert not marker.exists()
    assert predict(run, volumes / "imagesTs", tmp_path / "masks", allow_custom_code=True).masks
    assert marker.exists()


@pytest.mark.parametrize(
    "overrides",
    [
        {"network_def": {"_target_": "builtins.dict"}},
        {"network_def::_target_": "monai.networks.nets.unet.nn.Identity"},
        {"network_def::_mode_": "partial"},
        {"network_def::fold": "%other.json::fold"},
        {"network_def::fold": "@run"},
        {"network_def::widths": [{"_target_": "builtins.int"}, 32]},
        {"network_def": {"_target_": "ResNetFeatures", "model_name": "absent", "pretrained": True}},
        {"preprocessing::transforms::0::reader": "builtins.dict"},
        {"preprocessing::transforms::2": {"_target_": "Identityd", "keys": "image"}},
        {"patch": "$[16] * 3"},
    ],
    ids=str,
)
def test_each_kind_of_custom_code_needs_consent(run, overrides):
    add_bundle_overrides(run, overrides)
    with pytest.raises(UserError, match="--allow-custom-code"):
        load_run(run)


@pytest.mark.parametrize("arguments", [{"fold": "$1"}, {"_target_": "builtins.dict"}, {"widths": ["@run"]}])
def test_config_syntax_in_the_recipe_is_rejected(run, arguments):
    with edit_json(run.record_file) as record:
        record["recipe"]["network"] |= arguments
    with pytest.raises(UserError, match="config syntax"):
        load_run(run, allow_custom_code=True)


def test_custom_training_code_needs_consent_to_fine_tune_but_not_to_predict(
    volume_run, volumes, marker, tmp_path
):
    overrides = {"max_steps": 1, "optimizer::lr": make_expression(marker, 0.01)}
    run = train_bundle(volume_run.config("train"), tmp_path / "custom", **overrides)
    marker.unlink()
    assert predict(run, volumes / "imagesTs", tmp_path / "masks").masks
    with pytest.raises(UserError, match="optimizer::lr"):
        train(volumes, tmp_path / "next", steps=1, init=run)
    assert not marker.exists()
    train(volumes, tmp_path / "next", steps=1, init=run, allow_custom_code=True)
    assert marker.exists()


def test_the_config_of_a_format_1_run_is_read_as_data(format_1_run, marker):
    run = format_1_run
    with edit_json(run.config("train")) as config:
        config["imports"].append(make_expression(marker, 0))
        config["network_def"]["fold"] = make_expression(marker, 1)
    with pytest.raises(UserError, match="network_def::fold"):
        load_run(run)
    assert not marker.exists()
