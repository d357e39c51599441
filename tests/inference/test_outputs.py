"""Provenance: which outputs are replaced, and which files count as predictions."""

import csv
import json
import shutil
from pathlib import Path

import pytest
from PIL import Image

from monai_semiseg import UserError, io, predict
from monai_semiseg.provenance import MANIFEST_NAME, find_unedited_predictions
from tests.cases import make_dataset, make_sphere_case
from tests.io.builders import save_series, save_volume


def save_scan(path, seed):
    case = make_sphere_case(seed)
    return save_volume(path, case.image, case.grid.affine)


def read_directory(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def read_volumes(output_dir):
    with (output_dir / "volumes.csv").open() as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize(
    "formats", [(None, None), ("dicom-seg",) * 2, ("rtstruct",) * 2, (None, "seg-nrrd")], ids=str
)
def test_another_scan_of_the_same_name_replaces_nothing(volume_run, tmp_path, formats):
    first, second, output_dir = tmp_path / "p1" / "t1", tmp_path / "p2" / "t1", tmp_path / "masks"
    for seed, directory in enumerate((first, second)):
        case = make_sphere_case(seed)
        save_series(directory, case.image, case.grid.affine)
    predict(volume_run, first, output_dir, format=formats[0])
    expected = read_directory(output_dir)
    [problem] = predict(volume_run, second, output_dir, format=formats[1]).problems
    assert f"predicted from another scan than {second}" in problem
    assert read_directory(output_dir) == expected
    moved = first.parent.rename(tmp_path / "moved") / "t1"
    assert not predict(volume_run, moved, output_dir, format=formats[1]).problems
    assert len(read_volumes(output_dir)) == 1


def test_a_format_1_mask_is_replaced_only_by_a_matching_prediction(volume_run, tmp_path):
    first, second = (save_scan(tmp_path / f"p{seed}" / "t1.nii.gz", seed) for seed in (1, 2))
    output_dir = tmp_path / "masks"
    predict(volume_run, first, output_dir, uncertainty=True)
    entries = [json.loads(line) for line in (output_dir / MANIFEST_NAME).read_text().split("\n")[1:]]
    lines = [
        json.dumps(
            {"file": entry["file"], "sha256": entry["sha256"], "rows": [row[:7] for row in entry["rows"]]}
        )
        for entry in entries
    ]
    (output_dir / MANIFEST_NAME).write_text("\n".join(lines))
    assert "no recorded source" in predict(volume_run, second, output_dir).problems[0]
    predict(volume_run, save_scan(tmp_path / "other.nii", 3), output_dir)
    assert [row["removed_voxels"] for row in read_volumes(output_dir)] == ["0", ""]
    assert not predict(volume_run, first, output_dir, uncertainty=True).problems


@pytest.mark.parametrize("name", ["a.nii.gz", "volumes.csv"])
@pytest.mark.parametrize("is_renamed", [False, True])
def test_an_interrupted_prediction_can_be_repeated(volume_run, tmp_path, monkeypatch, name, is_renamed):
    scan, output_dir, replace = save_scan(tmp_path / "a.nii", 1), tmp_path / "masks", Path.replace

    def interrupt_rename(source, target):
        if is_renamed or target.name != name:
            replace(source, target)
        if target.name == name:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", interrupt_rename)
        predict(volume_run, scan, output_dir)
    assert predict(volume_run, scan, output_dir).masks == [output_dir / "a.nii.gz"]
    assert [row["case"] for row in read_volumes(output_dir)] == ["a"]


@pytest.mark.parametrize("name", ["a.nii.gz", "a.nrrd", "a.mha"])
def test_moved_predictions_are_identified_and_equal_labels_are_not(volume_run, tmp_path, name):
    scan_path = save_scan(tmp_path / name, 1)
    [mask] = predict(volume_run, scan_path, tmp_path / "masks").masks
    scan, label, copy = io.read_scan(scan_path), tmp_path / f"label-{name}", tmp_path / f"copy-{name}"
    classes = volume_run.read_finished_record().classes
    io.write_mask((io.read_mask(mask).data > 0).astype("uint8"), scan, label, classes)
    shutil.copy(mask, copy)
    assert find_unedited_predictions([scan_path, mask, copy, label]) == {mask, copy}
    shutil.copy(label, mask)
    assert find_unedited_predictions([mask, copy]) == {copy}


def test_a_2d_label_equal_to_a_prediction_is_not_identified(image_2d_run, tmp_path):
    image, label = tmp_path / "a.png", tmp_path / "label.png"
    Image.new("RGB", (48, 32)).save(image)
    [mask] = predict(image_2d_run, image, tmp_path / "masks").masks
    label_map = (io.read_mask(mask).data > 0).astype("uint8")
    io.write_mask(label_map, io.read_scan(image), label, image_2d_run.read_finished_record().classes)
    assert find_unedited_predictions([mask, label]) == {mask}


def test_an_output_directory_identifies_its_predictions_on_another_machine(volume_run, tmp_path, monkeypatch):
    scan = save_scan(tmp_path / "scans" / "a.nii", 1)
    [mask] = predict(volume_run, scan, scan.parent / "old").masks
    monkeypatch.setenv("SEMISEG_CACHE", str(tmp_path / "empty"))
    assert find_unedited_predictions([scan, mask]) == {mask}
    assert predict(volume_run, scan.parent, tmp_path / "new").masks == [tmp_path / "new" / "a.nii.gz"]


def test_a_dataset_without_test_cases_is_rejected(volume_run, tmp_path):
    dataset = make_dataset(tmp_path / "data", ["training", "unlabeled"])
    with pytest.raises(UserError, match=r"has no test cases\.\n.*imagesUn"):
        predict(volume_run, dataset.root, tmp_path / "masks")
    assert not (tmp_path / "masks").exists()
