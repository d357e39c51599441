"""Datasets that were stored in format 1 train, and can be updated."""

import shutil

import pytest
from typer.testing import CliRunner

import monai_semiseg
from data_prep.cli import app
from tests.format_1.stored_files import find_changed_files, read_files, read_json

every_dataset = pytest.mark.parametrize("dataset_name", ["3d", "2d"])


def read_splits(dataset_dir):
    manifest = read_json(dataset_dir / "dataset.json")
    return {split: [case["name"] for case in manifest[split]] for split in ("training", "unlabeled", "test")}


@every_dataset
def test_dataset_trains_and_is_not_rewritten(root, tmp_path, dataset_name):
    contents = read_files(root)
    settings = {"network": {"widths": [8, 8], "depths": [1, 1], "fold": 1}}
    monai_semiseg.train(root / "datasets" / dataset_name, tmp_path / "run", steps=2, settings=settings)
    assert [score["name"] for score in read_json(tmp_path / "run/run.json")["scores"]] == ["case3", "case4"]
    assert find_changed_files(contents) == []


@every_dataset
def test_scan_adds_a_label_and_keeps_the_splits_and_classes(root, dataset_name):
    source_dir, dataset_dir = root / "sources" / dataset_name, root / "datasets" / dataset_name
    [label_path] = (source_dir / "labels").glob("case0.*")
    shutil.copyfile(label_path, label_path.with_name(label_path.name.replace("case0", "case5")))
    arguments = ["scan", str(source_dir / "images"), f"--labels={source_dir / 'labels'}"]
    result = CliRunner().invoke(
        app, [*arguments, f"--out={dataset_dir}", "--workers=1"], catch_exceptions=False
    )
    assert result.exit_code == 0
    assert read_splits(dataset_dir) == {
        "training": ["case0", "case1", "case2", "case5"],
        "unlabeled": ["case6", "case7"],
        "test": ["case3", "case4"],
    }
    manifest = read_json(dataset_dir / "dataset.json")
    assert manifest["labels"] == {"0": "background", "1": "shell", "2": "core"}
    assert manifest["label_values"] == {"0": 0, "1": 2, "2": 4}
