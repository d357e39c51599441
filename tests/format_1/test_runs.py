"""Runs that were stored in format 1 predict, evaluate, resume, fine-tune and export."""

import csv
import json

import numpy as np
import onnxruntime
import pytest
import torch
from monai.bundle import run as run_bundle
from typer.testing import CliRunner

import monai_semiseg
from monai_semiseg.cli.main import app
from monai_semiseg.engine import Budget
from monai_semiseg.errors import UserError
from tests.format_1.stored_files import (
    assert_same_mask,
    find_changed_files,
    find_expected_mask,
    read_files,
    read_json,
)

METHODS = ("supervised", "self-training", "mean-teacher", "ua-mt", "cps", "bcp", "scdseg", "lrgcf")
pytestmark = pytest.mark.filterwarnings("ignore:parsing config_file")
every_finished_run = pytest.mark.parametrize("run_name", [*METHODS, "supervised-2d", "bundle"])


def get_dataset_name(run_name):
    return "2d" if run_name in ("lrgcf", "supervised-2d") else "3d"


def find_test_image(root, run_name):
    [path] = (root / "sources" / get_dataset_name(run_name) / "images").glob("case3.*")
    return path


def run_train_command(root, run_name):
    """Repeat the ``semiseg train`` command that started the run."""
    run_dir = root / "runs" / run_name
    request = read_json(run_dir / "run.json")["request"]
    arguments = ["train", str(root / "datasets" / get_dataset_name(run_name)), f"--out={run_dir}"]
    arguments += [f"--method={request['method']}", f"--steps={request['steps']}"]
    arguments += [f"--set={key}={json.dumps(value)}" for key, value in request["set"].items()]
    assert CliRunner().invoke(app, arguments, catch_exceptions=False).exit_code == 0


def run_config(root, run_name, config_name, **overrides):
    config_file = root / "runs" / run_name / "configs" / f"{config_name}.json"
    run_bundle(config_file=str(config_file), logging_file=False, **overrides)


def read_stored_dice(root, run_name):
    return {
        score["name"]: score["dice"] for score in read_json(root / "runs" / run_name / "run.json")["scores"]
    }


@pytest.fixture
def trained_steps(monkeypatch):
    """A list that gains the index of each step that is trained."""
    steps, advance = [], Budget.advance

    def record_and_advance(budget):
        steps.append(budget.steps_done)
        advance(budget)

    monkeypatch.setattr(Budget, "advance", record_and_advance)
    return steps


@every_finished_run
def test_predict_writes_the_same_mask_and_changes_no_stored_file(root, tmp_path, run_name):
    contents = read_files(root)
    result = monai_semiseg.predict(
        root / "runs" / run_name, find_test_image(root, run_name), tmp_path / "masks"
    )
    [mask_path] = result.masks
    assert_same_mask(mask_path, find_expected_mask(root, run_name))
    assert find_changed_files(contents) == []


@every_finished_run
def test_stored_inference_config_writes_the_same_mask(root, tmp_path, run_name):
    image_path, expected_path = find_test_image(root, run_name), find_expected_mask(root, run_name)
    run_config(root, run_name, "inference", dataset_dir=str(image_path), output_dir=str(tmp_path / "masks"))
    assert_same_mask(tmp_path / "masks" / expected_path.name, expected_path)


@every_finished_run
def test_stored_evaluate_config_reproduces_the_stored_scores(root, run_name):
    expected = read_stored_dice(root, run_name)
    run_config(root, run_name, "evaluate")
    with (root / "runs" / run_name / "evaluation" / "metrics.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 4
    actual = {name: np.mean([float(row["dice"]) for row in rows if row["case"] == name]) for name in expected}
    # The bundle's stored scores come from the report, whose sliding windows have a longer stride.
    assert actual == pytest.approx(expected, abs=0.03 if run_name == "bundle" else 0.005)


def test_predict_updates_its_stored_output_directory(root):
    output_dir = root / "masks" / "supervised"
    monai_semiseg.predict(root / "runs/supervised", root / "sources/3d/images/case4.nii.gz", output_dir)
    with (output_dir / "volumes.csv").open() as file:
        assert [row["case"] for row in csv.DictReader(file)] == ["case3", "case3", "case4", "case4"]


@pytest.mark.parametrize("run_name", ["self-training", "lrgcf"])
def test_train_leaves_a_finished_run_unchanged(root, run_name, trained_steps):
    contents = read_files(root)
    run_train_command(root, run_name)
    assert trained_steps == []
    assert find_changed_files(contents) == []


@pytest.mark.parametrize("entry_point", ["semiseg train", "train.json"])
def test_unfinished_run_resumes(root, tmp_path, entry_point, trained_steps):
    if entry_point == "train.json":
        run_config(root, "unfinished", "train")
    else:
        run_train_command(root, "unfinished")
    assert trained_steps == list(range(70, 100))
    image_path = find_test_image(root, "unfinished")
    [mask_path] = monai_semiseg.predict(root / "runs/unfinished", image_path, tmp_path / "masks").masks
    # Thirty steps amplify the rounding differences between CPUs. The mask has over 1,000 foreground voxels.
    assert_same_mask(mask_path, find_expected_mask(root, "self-training"), tolerance=30)


@pytest.mark.parametrize("run_name", ["supervised", "lrgcf", "bundle"])
def test_init_starts_from_the_stored_weights(root, tmp_path, run_name):
    contents = read_files(root)
    init_dir, run_dir = root / "runs" / run_name, tmp_path / "run"
    dataset_dir = root / "datasets" / get_dataset_name(run_name)
    monai_semiseg.train(dataset_dir, run_dir, init=init_dir, steps=1, settings={"optimizer.lr": 1e-8})
    expected, actual = (torch.load(path / "models/model.pt") for path in (init_dir, run_dir))
    assert actual.keys() == expected.keys()
    for key in (key for key in expected if key.endswith(".weight")):
        torch.testing.assert_close(actual[key], expected[key])
    assert find_changed_files(contents) == []


def test_compare_pairs_stored_scores_with_each_other_and_with_a_new_run(root, tmp_path):
    first, second = (read_stored_dice(root, name) for name in ("supervised", "cps"))
    comparison = monai_semiseg.compare(root / "runs/supervised", root / "runs/cps")
    assert comparison.difference == pytest.approx(np.mean([second[name] - first[name] for name in first]))

    monai_semiseg.train(root / "datasets/3d", tmp_path / "run", init=root / "runs/supervised", steps=1)
    assert len(monai_semiseg.compare(root / "runs/supervised", tmp_path / "run").pairs) == 2


def test_suggest_finds_the_dataset_of_the_run(root):
    suggestions = monai_semiseg.suggest(root / "runs/self-training")
    assert sorted(suggestion.name for suggestion in suggestions) == ["case5", "case6", "case7"]


def test_export_writes_the_overridden_network(root, tmp_path):
    session = onnxruntime.InferenceSession(
        monai_semiseg.export(root / "runs/bundle", tmp_path / "model.onnx")
    )
    assert read_json(tmp_path / "model.json")["input"]["shape"] == ["batch", 1, 16, 16, 12]
    # After z-score normalization the background is near -0.4 and the core near 4.
    image = np.full((1, 1, 16, 16, 12), -0.4, np.float32)
    image[..., 3:13, 3:13, 2:10] = 1.8
    image[..., 5:11, 5:11, 4:8] = 4.0
    [probabilities] = session.run(["probabilities"], {"image": image})
    label_map = probabilities[0].argmax(0)
    assert (label_map[0, 0, 0], label_map[8, 8, 6]) == (0, 2)


def rename_cases(root, new_names):
    """Rename cases and their per-file patients in the 3D dataset and in every run."""
    for path in (root / "datasets/3d/dataset.json", *root.glob("runs/*/run.json")):
        text = path.read_text()
        for old_name, new_name in new_names.items():
            text = text.replace(f'"{old_name}"', f'"{new_name}"')
        path.write_text(text)


def test_run_whose_split_separates_a_patient_resumes_and_reports_the_leak(root, trained_steps, caplog):
    rename_cases(root, {"case0": "p01_pre", "case3": "p01_post"})
    run_train_command(root, "unfinished")
    assert trained_steps == list(range(70, 100))
    warning = "other scans of the patients of 1 of the 2 test cases, such as p01_post"
    assert warning in caplog.text
    assert warning in (root / "runs/unfinished/report.html").read_text()

    caplog.clear()
    run_train_command(root, "unfinished")  # The record is now in format 2.
    assert warning in caplog.text
    run_config(root, "supervised", "evaluate")
    assert "trained on patient 'p01' of case 'p01_post'" in caplog.text
    with pytest.raises(UserError, match="patient p01 is in both"):
        monai_semiseg.train(root / "datasets/3d", root / "runs/new", steps=1)
