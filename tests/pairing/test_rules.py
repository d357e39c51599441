"""Pairing reads no voxels, so most files here hold only their own paths."""

import logging
import shutil
import time

import h5py
import pytest

from monai_semiseg.console import log
from monai_semiseg.errors import UserError
from monai_semiseg.pairing import pair_predictions_with_references, pair_scans_with_labels
from monai_semiseg.provenance import OutputManifest


@pytest.fixture
def captured_log(caplog, monkeypatch):
    monkeypatch.setattr(log, "propagate", True)
    caplog.set_level(logging.INFO, log.name)
    return caplog


def create_files(root, names):
    for name in names:
        path = root / (name if "." in name else f"{name}.nii")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(str(path))
    return root


def create_prediction(output_dir, name):
    path = output_dir / f"{name}.nii"
    with OutputManifest(output_dir).write_output(path, case=name, source=name) as temporary_path:
        temporary_path.write_text(f"prediction {path}")
    return path


def get_label_names(images, labels, **options):
    pairs, errors = pair_scans_with_labels(images, labels, **options)
    assert not errors
    return {pair.scan.name: pair.label and pair.label.name for pair in pairs}


@pytest.mark.parametrize(
    ("names", "label_name"),
    [
        (["x", "y"], "X_gt"),
        (["x_0000", "y_0000"], "x"),
        (["x_image", "y_image"], "x_mask"),
        (["x/t1", "y/t1"], "x_seg"),
        (["x/t1", "y/t1"], "x/mask"),
        (["x/t1", "y/t1"], "labels/x/t1"),
        (["x", "y"], "x/mask"),
        (["x", "y"], "x/image"),
        (["x/image", "y/image"], "x_image"),
        (["x/ct/t1", "y/ct/t1"], "x/manual/t1"),
        (["a/x/t1", "a/y/t1", "b/x/t1"], "a/x/t1_seg"),
    ],
)
def test_scans_and_predictions_pair_by_the_same_rules(tmp_path, names, label_name):
    root, labels = create_files(tmp_path / "root", names), create_files(tmp_path / "labels", [label_name])
    expected = [root / f"{names[0]}.nii"]
    assert [pair.scan.paths[0] for pair in pair_scans_with_labels(root, labels)[0] if pair.label] == expected
    assert [
        pair.prediction.paths[0] for pair in pair_predictions_with_references(root, labels)[0]
    ] == expected


@pytest.mark.parametrize(
    ("names", "label_name"), [(["site1/p1/t1", "site2/p2/t1"], "site1/p3/t1"), (["p1/image"], "p2/image")]
)
def test_label_does_not_pair_with_another_patient_directory(tmp_path, names, label_name):
    root, labels = create_files(tmp_path / "root", names), create_files(tmp_path / "labels", [label_name])
    with pytest.raises(UserError, match=label_name):
        pair_scans_with_labels(root, labels)
    pairs, [error] = pair_predictions_with_references(root, labels)
    assert not pairs and label_name in error


@pytest.mark.parametrize(
    ("prediction_names", "reference_names", "expected"),
    [
        (["a/t1"], ["a/t1_seg", "b/t1_seg"], [("a/t1.nii", "a/t1_seg.nii")]),
        (["x", "x.seg.nrrd"], ["x"], [("x.nii", "x.nii")]),
        (["x", "x_gt"], ["x", "x_gt"], [("x.nii", "x.nii"), ("x_gt.nii", "x_gt.nii")]),
        (["p/x", "p/x_uncertainty"], ["p/mask"], [("p/x.nii", "p/mask.nii")]),
    ],
)
def test_most_specific_match_wins(tmp_path, prediction_names, reference_names, expected):
    predictions = create_files(tmp_path / "predictions", prediction_names)
    references = create_files(tmp_path / "references", reference_names)
    pairs, _ = pair_predictions_with_references(predictions, references)
    actual = {(pair.prediction.paths[0], pair.reference.paths[0]) for pair in pairs}
    assert actual == {
        (predictions / prediction, references / reference) for prediction, reference in expected
    }


@pytest.mark.parametrize("pattern", ["{}", "site/{}/t1"])
def test_many_unmatched_labels_fail_quickly_with_a_short_message(tmp_path, pattern):
    images = create_files(tmp_path / "images", [pattern.format(f"scan{index}") for index in range(1000)])
    labels = create_files(tmp_path / "labels", [pattern.format(f"other{index}") for index in range(1000)])
    start_time = time.process_time()
    with pytest.raises(UserError, match="995 more label") as error:
        pair_scans_with_labels(images, labels)
    _, errors = pair_predictions_with_references(images, labels)
    assert time.process_time() - start_time < 8
    assert len(str(error.value).splitlines()) == 6 and 0 < len(errors) <= 6


def test_unedited_predictions_are_not_scans(tmp_path, captured_log):
    images = create_files(tmp_path / "images", ["a", "b"])
    create_prediction(images / "output", "a")
    create_prediction(images / "output", "a_uncertainty")
    assert get_label_names(images, None) == {"a": None, "b": None}
    assert "2 file(s) among the scans are unedited predictions" in captured_log.text


def test_unedited_predictions_are_not_labels_unless_accepted(tmp_path, captured_log):
    images, labels = create_files(tmp_path / "images", "abc"), create_files(tmp_path / "labels", "a")
    shutil.copy(create_prediction(tmp_path / "output", "x"), labels / "b_seg.nii")
    create_prediction(labels, "c").write_text("corrected")
    create_prediction(labels, "c_uncertainty")
    assert get_label_names(images, labels) == {"a": "a", "b": None, "c": "c"}
    assert "b_seg.nii" in captured_log.text and "--accept-predictions" in captured_log.text
    assert get_label_names(images, labels, accept_predictions=True) == {"a": "a", "b": "b_seg", "c": "c"}


def test_labels_that_are_all_unedited_predictions_are_an_error(tmp_path):
    create_prediction(tmp_path / "labels", "a")
    with pytest.raises(UserError, match="--accept-predictions"):
        pair_scans_with_labels(create_files(tmp_path / "images", "a"), tmp_path / "labels")


def test_hdf5_file_is_both_scan_and_label(tmp_path):
    for case, array_names in {"a": ["image", "label"], "b": ["image", "label"], "c": ["image"]}.items():
        (tmp_path / case).mkdir()
        with h5py.File(tmp_path / case / "mri.h5", "w") as file:
            file.update(dict.fromkeys(array_names, ((0, 1),)))
    assert get_label_names(tmp_path, tmp_path) == {"a/mri": "a/mri", "b/mri": "b/mri", "c/mri": None}
