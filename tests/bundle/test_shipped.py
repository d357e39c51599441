import csv
import json
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from monai.bundle import verify_net_in_out

from monai_semiseg.bundle.preset_bundles import write_preset_bundles
from monai_semiseg.errors import UserError
from monai_semiseg.recipes.presets import PRESETS
from tests.cases import load_workflow, run_module, train_bundle

ROOT = Path(__file__).parents[2]
every_bundle = pytest.mark.parametrize("name", PRESETS)


def get_config_path(bundle_name, config_name):
    return ROOT / "bundles" / bundle_name / "configs" / f"{config_name}.json"


def read_directory(directory):
    return {path.relative_to(directory): path.read_text() for path in directory.rglob("*") if path.is_file()}


def test_the_bundles_are_what_the_template_writes(tmp_path):
    write_preset_bundles(tmp_path, ROOT / "LICENSE")
    assert read_directory(tmp_path) == read_directory(ROOT / "bundles"), "run `make bundles`"


@every_bundle
def test_the_network_matches_the_metadata(name, monkeypatch):
    messages = []
    monkeypatch.setattr("monai.bundle.scripts.logger.info", messages.append)
    files = {
        "meta_file": str(get_config_path(name, "metadata")),
        "config_file": str(get_config_path(name, "inference")),
    }
    verify_net_in_out("network_def", device="cpu", **files)
    assert messages[-1] == "data shape of network is verified with no error."


@pytest.mark.parametrize(("kind", "workflow"), [("train", "train"), ("inference", "infer")])
def test_monais_required_properties_are_there(volume_run, kind, workflow):
    with load_workflow(volume_run.config(kind), workflow_type=workflow) as loaded:
        assert loaded.check_properties() == []


def test_without_data_it_names_the_command_that_makes_them(tmp_path):
    result = run_module(
        "monai.bundle", "run", "--config_file", get_config_path("scdseg_la", "train"), cwd=tmp_path
    )
    assert result.returncode == 1
    assert "semiseg-prep la SOURCE --out data/la --labeled 8" in result.stderr
    assert "Traceback" not in result.stderr
    assert not list(tmp_path.iterdir())


def test_train_evaluate_and_inference_run_through_monais_command(volumes, tmp_path):
    def run_config(path, *overrides):
        arguments = ("--config_file", path, "--dataset_dir", volumes, *overrides)
        result = run_module("monai.bundle", "run", *arguments, cwd=tmp_path)
        assert result.returncode == 0, result.stderr
        return result.stdout + result.stderr

    patch_override = ("--patch", "[32,32,32]")
    output = run_config(get_config_path("scdseg_la", "train"), "--max_steps", 3, *patch_override)
    assert "patch [32, 32, 32]" in output
    assert "training will take about" in output
    run_dir = tmp_path / "runs" / "scdseg_la"
    assert json.loads((run_dir / "run.json").read_text())["steps"] == 3

    run_config(run_dir / "configs" / "evaluate.json")
    with (run_dir / "evaluation" / "metrics.csv").open() as file:
        assert [row["case"] for row in csv.DictReader(file)] == ["case6", "case7"]

    run_config(get_config_path("scdseg_la", "inference"), "--patch", "[32,32,32]")
    mask, scan = nib.load(run_dir / "masks" / "case6.nii.gz"), nib.load(volumes / "imagesTs" / "case6.nii")
    assert mask.shape == scan.shape
    assert np.array_equal(mask.affine, scan.affine)


@pytest.mark.parametrize("config_name", ["evaluate", "inference"])
def test_a_shipped_config_rejects_a_run_with_other_preprocessing(volumes, tmp_path, config_name):
    network = {"widths": [16, 32], "depths": [1, 1], "context_width": 16, "context_stages": 1}
    overrides = {f"network_def::{key}": value for key, value in network.items()}
    overrides |= {"dataset_dir": str(volumes), "patch": [16, 16, 16]}
    preprocessing = {"preprocessing::transforms::1::spacing": [2.0, 2.0, 2.0]}
    run = train_bundle(
        get_config_path("scdseg_la", "train"), tmp_path, max_steps=1, **overrides, **preprocessing
    )
    config_path, overrides["run_dir"] = get_config_path("scdseg_la", config_name), str(run.root)
    with pytest.raises(UserError, match="other preprocessing"), load_workflow(config_path, **overrides):
        pass
    with load_workflow(config_path, **overrides, **preprocessing) as workflow:
        assert workflow.parser.get_parsed_content("preprocessing").transforms[1].spacing == (2.0, 2.0, 2.0)
