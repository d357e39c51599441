"""A run can be shared: it holds no absolute path and no identifying name, and still finds its dataset."""

import shutil
from pathlib import Path

import pytest

from monai_semiseg import UserError, suggest, train
from monai_semiseg.dataset import Dataset, NewCase, create_dataset
from monai_semiseg.runs.privacy import Redactor, make_relative_path
from tests.cases import copy_run, edit_json, load_workflow, make_sphere_case


@pytest.fixture
def identifying_dataset(tmp_path):
    splits = {"Smith_Ann": "training", "Smith_Bob": "unlabeled", "Smith_Cy": "test", "plain": "test"}
    cases = [
        NewCase(name, split, make_sphere_case(40 + index), name)
        for index, (name, split) in enumerate(splits.items())
    ]
    root = create_dataset(tmp_path / "my project" / "data", "cohort", cases).root
    with edit_json(root / "dataset.json") as manifest:
        for case in (*manifest["training"], *manifest["unlabeled"], *manifest["test"]):
            case["identifying"] = case["name"] != "plain"
    return root


def test_no_file_holds_an_absolute_path_or_an_identifying_name(identifying_dataset, volume_run, tmp_path):
    options = {"method": "self-training", "steps": 2, "init": volume_run}
    run = train(identifying_dataset, tmp_path / "my project" / "run", **options)
    with load_workflow(run.config("evaluate")) as workflow:
        workflow.run()
    contents = {path.name: path.read_bytes() for path in run.root.rglob("*") if path.is_file()}
    for secret in (str(tmp_path.parent), "my project", "Smith"):
        assert [name for name, content in contents.items() if secret.encode() in content] == []
    for name in ("run.json", "report.html", "metrics.csv"):
        assert b"plain" in contents[name]
        assert b"case-" in contents[name]
    assert train(identifying_dataset, run.root, **options) == run


def test_a_message_is_redacted(identifying_dataset):
    dataset = Dataset.open(identifying_dataset)
    message = f"{identifying_dataset}/imagesTr/Smith_Ann.nii and /srv/cache/x.npy: 3/4 done"
    expected = f"data/imagesTr/case-{dataset.training[0].digest[:12]}.nii and x.npy: 3/4 done"
    assert Redactor(dataset).redact_text(message) == expected


@pytest.mark.parametrize(
    ("target", "expected"),
    [("/work/data/la", "../../data/la"), ("/data", "../../../data"), ("/people/ann/la", "la")],
)
def test_a_relative_path_does_not_spell_an_absolute_one(target, expected):
    assert make_relative_path(Path(target), Path("/work/runs/la")) == expected


def test_a_run_that_was_moved_alone_finds_its_dataset(volume_run, tmp_path):
    moved = copy_run(volume_run, tmp_path / "run")
    assert {suggestion.name for suggestion in suggest(moved)} == {"case3", "case4", "case5"}


def test_another_user_finds_the_dataset_beside_the_run(volume_run, volumes, tmp_path, monkeypatch):
    monkeypatch.setenv("SEMISEG_CACHE", str(tmp_path / "cache"))
    run = copy_run(volume_run, tmp_path / "run")
    with pytest.raises(UserError, match="--dataset"):
        suggest(run)
    assert shutil.copytree(volumes, tmp_path / "data").resolve() == run.locate_dataset()
