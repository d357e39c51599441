import subprocess
import sys

import numpy as np
import pytest

from monai_semiseg.dataset import validate_trainable
from monai_semiseg.errors import UserError


@pytest.mark.parametrize(
    ("image", "label", "name"),
    [
        *[
            ("x", f"x{suffix}", "x")
            for suffix in ("", "_seg", "_mask", "_gt", "_label", "_segmentation", "-SEG")
        ],
        ("x_0000", "x", "x"),
        ("x_0000", "x_0000", "x"),
        ("x_image", "x_mask", "x_image"),
        ("site/x", "x", "x"),
        ("x/image", "x/mask", "image"),
        ("x/image", "x_seg", "image"),
        ("x", "x/mask", "x"),
    ],
)
def test_label_pairs_with_its_scan(prep, image, label, name):
    prep.write_nifti(f"images/{image}.nii.gz")
    prep.write_nifti("images/other.nii.gz")
    prep.write_nifti(f"labels/{label}.nii", prep.make_label())
    prep.run_scan()
    assert (prep.get_names("training"), prep.get_names("unlabeled")) == ([name], ["other"])
    assert np.array_equal(prep.read_label(name), prep.make_label())


def test_names_are_preserved_and_system_files_are_skipped(prep):
    names = ["Müller 1.2.scan", "=1+1", "<b>", "患者"]
    for name in names:
        prep.write_nifti(f"images/{name}.NII.GZ")
        prep.write_nifti(f"labels/{name}_seg.nii.gz", prep.make_label())
    for system_file in ("._x.nii.gz", ".DS_Store", "Thumbs.db", "desktop.ini"):
        prep.make_path(f"images/{system_file}").write_text("metadata")
        prep.make_path(f"labels/{system_file}").write_text("metadata")
    output = prep.run_scan()
    assert sorted(prep.get_names("training")) == sorted(names)
    assert all(name in output for name in names)


@pytest.mark.parametrize(
    ("directory", "label"), [("labels", "image"), ("images", "mask"), ("images", "image_seg")]
)
def test_equal_names_in_two_directories_are_two_cases(prep, directory, label):
    for value, case in enumerate("ab", start=1):
        prep.write_nifti(f"images/{case}/image.nii.gz")
        prep.write_nifti(f"{directory}/{case}/{label}.nii.gz", prep.make_label(value))
    prep.run_command("scan", "images", "--labels", directory, "--out", "out")
    assert {name: prep.read_label(name).max() for name in prep.get_names("training")} == {
        "a_image": 1,
        "b_image": 2,
    }
    assert not prep.dataset.unlabeled


@pytest.mark.parametrize("labels", ["images/manual", "images"])
def test_labels_inside_the_scan_directory_are_not_scans(prep, labels):
    prep.write_nifti("images/x.nii.gz")
    prep.write_nifti(f"images/{'manual' if 'manual' in labels else 'masks'}/x.nii.gz", prep.make_label())
    prep.run_command("scan", "images", "--labels", labels, "--out", "out")
    assert (prep.get_names("training"), prep.get_names("unlabeled")) == (["x"], [])


def test_dataset_without_labels_is_unlabeled(prep):
    prep.write_cases([], ["a", "b"])
    prep.write_nifti("images/a_seg.nii.gz", prep.make_label())
    output = prep.run_command("scan", "images", "--out", "out")
    assert prep.get_names("unlabeled") == ["a", "b"]
    assert "a_seg.nii.gz" in output
    assert not list(prep.root.glob("out/labels*"))
    with pytest.raises(UserError, match="no labeled case"):
        validate_trainable(prep.dataset)


@pytest.mark.parametrize(
    ("images", "labels", "message"),
    [
        (["p07"], ["p7"], "p7.nii has no scan of that name; the nearest is p07"),
        (["x"], ["x", "x_seg"], "are both labels of"),
        (["a/x", "b/x"], ["x"], "could be the label of a/x or b/x"),
        (["a/t1", "a/t2"], ["a/mask"], "could be the label of t1 or t2"),
        (["a/image"], ["b/mask"], "has no scan"),
    ],
)
def test_unpaired_label_is_an_error_and_nothing_is_written(prep, images, labels, message):
    for name in images:
        prep.write_nifti(f"images/{name}.nii")
    for name in labels:
        prep.write_nifti(f"labels/{name}.nii", prep.make_label())
    assert message in prep.run_scan(should_succeed=False)
    assert not (prep.root / "out").exists()


def test_channel_files_become_channels(prep):
    channels = [prep.write_nifti(f"images/p1_000{index}.nii.gz") for index in range(2)]
    prep.write_nifti("images/p2.nii.gz", prep.make_noise((*prep.shape, 2)))
    prep.write_nifti("labels/p1.nii.gz", prep.make_label())
    prep.run_scan("--modality", "ct,PET")
    assert prep.dataset.modalities == ["CT", "PET"]
    assert np.array_equal(prep.dataset.read_image(prep.dataset.training[0]).data, channels)
    prep.write_nifti("images/p3.nii.gz")
    assert "p3 has 1 channel" in prep.run_scan(should_succeed=False)


def test_numbered_files_with_labels_of_their_own_are_cases(prep):
    prep.write_cases(["scan_0000", "scan_0001"], ["scan_0002"])
    prep.run_scan()
    assert (prep.get_names("training"), prep.dataset.channels) == (["scan_0000", "scan_0001"], 1)


def test_truncated_file_is_reported_and_the_others_are_converted(prep):
    prep.write_cases(["a", "b", "c"])
    path = prep.make_path("images/b.nii.gz")
    content = path.read_bytes()
    path.write_bytes(content[:500])
    assert "b.nii.gz" in prep.run_scan("--test", "b", should_succeed=False)
    assert prep.get_names("training") == ["a", "c"]
    path.write_bytes(content)
    prep.run_scan()
    assert prep.get_names("test") == ["b"]


@pytest.mark.parametrize("out", ["images/out", "."])
def test_output_directory_must_not_overlap_the_inputs(prep, out):
    prep.write_cases(["a"])
    assert "lies in the other" in prep.run_command("scan", "images", "--out", out, should_succeed=False)


def test_cli_module_has_no_slow_import():
    code = "import sys, data_prep.cli; print({'numpy', 'torch', 'h5py', 'PIL'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
