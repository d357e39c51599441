import nibabel as nib
import numpy as np
import pytest
from PIL import Image

from monai_semiseg.dataset import CaseData, NewCase, create_dataset
from monai_semiseg.evaluation.palette import get_class_color
from monai_semiseg.io import Grid


def test_check_describes_each_case_and_draws_its_label(prep):
    prep.write_cases(["a", "b"], ["u"])
    prep.run_scan("--classes", "liver")
    text = prep.run_command("check", "out", "--out", "sheets")
    assert text.splitlines()[1].split() == ["a", "labeled", "12×14×10", "1.5×1×2", "0.45"]
    assert "liver (mL)" in text
    assert "Warning" not in text
    pixels = np.asarray(Image.open("sheets/contact-sheet.png"))[30:].astype(int)
    contour_color = 0.75 * np.array(get_class_color(1)) + 0.25 * 255
    assert (np.abs(pixels - contour_color).max(axis=2) < 8).sum() > 500


def test_outliers_are_named(prep):
    prep.write_cases(list("abcde"))
    prep.write_nifti("images/coarse.nii", affine=np.diag([1.5, 1, 20, 1]))
    prep.write_nifti("images/bright.nii", prep.make_noise() * 100)
    prep.write_nifti("images/blank.nii", prep.make_label(0))
    prep.write_nifti("labels/e.nii.gz", 1 - prep.make_label())
    warnings = [line for line in prep.run_scan().splitlines() if line.startswith("Warning")]
    expected = [
        "coarse.nii has a spacing of 20",
        "blank.nii has the same",
        "bright.nii spans",
        "e.nii.gz marks",
    ]
    assert len(warnings) == len(expected)
    assert all(part in line for part, line in zip(expected, warnings, strict=True))


def test_files_changed_since_conversion_are_errors(prep):
    prep.write_cases(list("abcd"))
    prep.run_scan()
    prep.write_nifti("out/labelsTr/a.nii.gz", prep.make_label(), prep.affine + np.eye(4, k=3) * 5)
    prep.write_nifti("out/labelsTr/b.nii.gz", prep.make_label(7))
    prep.make_path("out/imagesTr/c.nii").unlink()
    text = prep.run_command("check", "out", should_succeed=False)
    for part in ("a.nii.gz does not lie on the grid", "b.nii.gz holds the value 7", "c.nii is missing"):
        assert part in text


def test_a_foreign_contact_sheet_is_not_overwritten(prep):
    prep.write_cases(["a"])
    prep.run_scan()
    prep.make_path("out/contact-sheet.png").write_text("mine")
    assert "not written by this command" in prep.run_command("check", "out", should_succeed=False)
    assert prep.make_path("out/contact-sheet.png").read_text() == "mine"


def test_check_repeats_conversion_warnings_without_paths(prep):
    prep.write_cases("ab")
    prep.write_nifti("images/a.nii.gz", np.where(prep.make_label(), np.nan, 1).astype(np.float32))
    prep.write_nifti("labels/b.nii.gz", prep.make_label(), np.eye(4))
    prep.run_command("scan", prep.root / "images", "--labels", prep.root / "labels", "--out", "out")
    output = prep.run_command("check", "out")
    assert "conversion of a: the image has 150 NaN" in output
    assert "conversion of b: the label has no position" in output
    assert prep.root.name not in prep.make_path("out/dataset.json").read_text()


@pytest.mark.parametrize(
    ("unit", "spacing", "expected"),
    [("meter", 1, "1000×1000×1000"), ("mm", 30, "30×30×30"), ("mm", 0.001, "0.001×0.001×0.001")],
)
def test_a_scan_with_implausible_spacing_is_named_and_the_rest_finish(prep, unit, spacing, expected):
    prep.write_cases("abc")
    image = nib.Nifti1Image(prep.make_noise((32, 32, 32)), np.diag([spacing] * 3 + [1.0]))
    image.header.set_xyzt_units(unit)
    nib.save(image, "images/odd.nii.gz")
    output = prep.run_scan(should_succeed=False)
    assert "odd.nii.gz" in output
    assert expected in output
    assert (prep.get_names("training"), prep.get_names("unlabeled")) == (["a", "b", "c"], [])
    assert not list(prep.root.glob("out/*/odd*"))


def test_no_milliliters_are_given_without_true_spacing(prep):
    grids = {"known": Grid(prep.shape, np.eye(4)), "unknown": Grid(prep.shape, np.eye(4), "xyz")}
    cases = [
        NewCase(name, "training", CaseData(prep.make_noise(), grid, prep.make_label()))
        for name, grid in grids.items()
    ]
    create_dataset(prep.root / "out", "out", cases)
    known, unknown = (line.split()[3:] for line in prep.run_command("check", "out").splitlines()[1:3])
    assert (known, unknown) == (["1×1×1", "0.15"], ["?×?×?", "150", "voxels"])
