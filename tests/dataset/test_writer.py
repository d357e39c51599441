import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from monai_semiseg.dataset import CaseData, Dataset, NewCase, create_dataset, validate_trainable
from monai_semiseg.errors import UserError
from monai_semiseg.io import Grid, LabelClass

GRID = Grid((6, 7, 8), np.diag([1.0, 2, 3, 1]))


def make_case_data(seed, scale=1.0):
    label = np.zeros(GRID.shape, np.uint8)
    label[1:4, 2:5, 3:6] = 4
    return CaseData(np.random.default_rng(seed).integers(0, 200, GRID.shape) * scale, GRID, label)


def make_cases():
    splits = ("training", "unlabeled", "validation", "test")
    return [
        NewCase(name, split, make_case_data(seed))
        for seed, (name, split) in enumerate(zip("abcd", splits, strict=True))
    ]


def edit_manifest(root, change):
    manifest = json.loads((root / "dataset.json").read_text())
    change(manifest)
    (root / "dataset.json").write_text(json.dumps(manifest))


@pytest.fixture
def root(tmp_path):
    return create_dataset(tmp_path / "set", "set", make_cases()).root


@pytest.mark.parametrize(("scale", "voxel_bytes"), [(1, 1), (-10, 2), (300, 2), (0.125, 4), (1000, 4)])
def test_images_are_stored_exactly_in_the_smallest_type(tmp_path, scale, voxel_bytes):
    dataset = create_dataset(tmp_path, "set", [NewCase("a", "training", make_case_data(0, scale))])
    scan = dataset.read_image(dataset.training[0])
    assert np.array_equal(scan.data[0], make_case_data(0, scale).image)
    assert scan.grid.matches(GRID)
    assert (tmp_path / "imagesTr/a.nii").stat().st_size == 352 + voxel_bytes * scan.data.size


def test_a_moved_dataset_loads_in_monai(root):
    from monai.data import load_decathlon_datalist

    moved = root.rename(root.with_name("moved"))
    for split in ("training", "unlabeled", "validation", "test"):
        (entry,) = load_decathlon_datalist(moved / "dataset.json", data_list_key=split)
        assert Path(entry["image"]).is_file()
        assert "label" not in entry if split == "unlabeled" else Path(entry["label"]).is_file()
    dataset = Dataset.open(moved)
    assert np.array_equal(
        dataset.read_label(dataset.test[0]) * dataset.classes[1].value, make_case_data(3).label
    )


def test_a_value_outside_the_given_classes_is_rejected(tmp_path):
    classes = [LabelClass(name="background", value=0), LabelClass(name="liver", value=1)]
    with pytest.raises(UserError, match="label of a holds the value 4"):
        create_dataset(tmp_path / "set", "set", make_cases(), classes=classes)


def test_a_name_cannot_lead_out_of_the_directory(tmp_path):
    dataset = create_dataset(tmp_path / "a/set", "set", [NewCase("../../x", "training", make_case_data(0))])
    assert all(path.is_relative_to(dataset.root) for path in tmp_path.rglob("*.*"))
    assert dataset.read_label(dataset.training[0]).any()


def test_workers_give_the_same_dataset_and_report_failures(tmp_path):
    cases = [NewCase(f"c{seed}", "training", make_case_data(seed)) for seed in range(7)]
    cases.append(NewCase("no_label", "training", CaseData(make_case_data(9).image, GRID)))
    serial_dataset = create_dataset(tmp_path / "serial_dataset", "set", cases)
    assert create_dataset(tmp_path / "pool", "set", cases, workers=2).manifest == serial_dataset.manifest
    assert [entry.name for entry in serial_dataset.manifest.skipped] == ["no_label"]


def raise_interrupt():
    raise KeyboardInterrupt


def test_an_interrupted_conversion_leaves_nothing_or_the_old_dataset(tmp_path, root):
    before = Dataset.open(root)
    for out in (tmp_path / "new", root):
        with pytest.raises(KeyboardInterrupt):
            create_dataset(out, "set", [*make_cases(), NewCase("e", "training", raise_interrupt)])
    assert not (tmp_path / "new").exists()
    assert Dataset.open(root) == before
    validate_trainable(before)


def test_an_update_interrupted_while_moving_files_is_no_dataset_until_run_again(root, monkeypatch):
    rename = Path.rename
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(
            Path, "rename", lambda path, to: raise_interrupt() if "Val" in path.name else rename(path, to)
        )
        create_dataset(root, "set", make_cases())
    with pytest.raises(UserError, match="interrupted"):
        Dataset.open(root)
    validate_trainable(create_dataset(root, "set", make_cases()))
    assert not list(root.glob(".*"))


def test_two_conversions_cannot_share_a_directory(tmp_path):
    def load():
        with pytest.raises(UserError, match="Another command"):
            create_dataset(tmp_path, "set", make_cases())
        return make_case_data(0)

    assert len(create_dataset(tmp_path, "set", [NewCase("a", "training", load)]).training) == 1


@pytest.mark.parametrize("foreign", ["other/notes.txt", "other/dataset.json", "set/imagesTr/mine.nii"])
def test_foreign_files_are_not_overwritten(tmp_path, root, foreign):
    path = tmp_path / foreign
    path.parent.mkdir(exist_ok=True)
    path.write_text("{}")
    with pytest.raises(UserError, match=r"--out|would delete"):
        create_dataset(tmp_path / Path(foreign).parts[0], "set", make_cases())
    assert path.read_text() == "{}"


def test_another_commands_dataset_is_not_overwritten(root):
    with pytest.raises(UserError, match="that `create_dataset` wrote"):
        create_dataset(root, "set", make_cases(), made_by="semiseg-prep la")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d.pop("format_version"), "semiseg-prep msd"),
        (lambda d: d.update(format_version=3), "format_version is 3"),
        (lambda d: d["test"][0].update(image="../x.nii"), "not a path inside"),
        (lambda d: d["test"][0].update(label="/x.nii"), "not a path inside"),
        (lambda d: d["test"][0].update(name="../x"), "cannot name a file"),
        (lambda d: d["test"].append(d["training"][0]), "listed 2 times"),
        (lambda d: d["training"].append(d["unlabeled"].pop()), "has no label"),
        (lambda d: d.update(labels={"0": "background", "2": "x"}), "count up from 0"),
        (lambda d: d["test"][0].update(patient="b"), "patient b is in both unlabeled"),
        (lambda d: d["test"][0].update(image="imagesTs/gone.nii"), "gone.nii is missing"),
    ],
)
def test_a_wrongly_edited_manifest_is_explained(root, change, message):
    edit_manifest(root, change)
    with pytest.raises(UserError, match=message):
        validate_trainable(Dataset.open(root))


def test_a_manifest_saved_on_windows_reads_the_same(root):
    before, path = Dataset.open(root), root / "dataset.json"
    path.write_text(path.read_text().replace("/", "\\\\"), encoding="utf-8-sig", newline="\r\n")
    assert Dataset.open(root) == before


def test_a_training_image_copied_over_a_test_image_is_a_leak(root):
    shutil.copyfile(root / "imagesTr/a.nii", root / "imagesTs/d.nii")
    with pytest.raises(UserError, match=r"training \(a\) and in test \(d\)"):
        validate_trainable(Dataset.open(root))
