import csv
import logging
import shutil
from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from medpy.metric import binary
from PIL import Image

from monai_semiseg.console import log
from monai_semiseg.dataset import CaseData, NewCase, create_dataset
from monai_semiseg.errors import UserError
from monai_semiseg.evaluation.evaluate import evaluate
from monai_semiseg.io import Grid, write_nifti
from monai_semiseg.provenance import OutputManifest

SPACING = (0.8, 1.0, 2.5)
AFFINE = nib.affines.from_matvec(np.diag([-0.8, -1.0, 2.5]), (-10, -20, 30))


def make_boxes(*values, shift=0):
    """Return one box for each value. Shifted by one voxel, each has a Dice of 0.75."""
    mask = np.zeros((16, 14, 8), np.int16)
    for index, value in enumerate(values):
        mask[2 + shift : 6 + shift, 1 + 4 * index : 4 + 4 * index, 2:6] = value
    return mask


def save_nifti(path, mask, affine=AFFINE):
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.save(nib.Nifti1Image(mask, affine), path)
    return path


def save_seg_nrrd(path, mask, **values):
    image = sitk.GetImageFromArray(mask.T)
    image.SetSpacing(SPACING)
    image.SetOrigin((10, 20, 30))
    for index, (name, value) in enumerate(values.items()):
        for key, text in {"ID": name, "Name": name, "LabelValue": str(value), "Layer": "0"}.items():
            image.SetMetaData(f"Segment{index}_{key}", text)
    path.parent.mkdir(parents=True, exist_ok=True)
    sitk.WriteImage(image, path)


def get_dice(evaluation):
    return {(score.case, score.label): score.dice for score in evaluation.scores if not score.absent}


@pytest.fixture
def prediction_dir(tmp_path):
    return tmp_path / "masks"


@pytest.fixture
def reference_dir(tmp_path):
    return tmp_path / "references"


@pytest.fixture
def captured_log(caplog, monkeypatch):
    monkeypatch.setattr(log, "propagate", True)
    caplog.set_level(logging.INFO, log.name)
    return caplog


@pytest.mark.parametrize(("units", "spacing"), [("mm", SPACING), ("voxel", None)])
def test_csv_of_two_files_equals_medpy(tmp_path, units, spacing):
    predicted, reference = make_boxes(1, 4, shift=1), make_boxes(1, 4)
    paths = save_nifti(tmp_path / "any.nii", predicted), save_nifti(tmp_path / "=1+1_seg.nii.gz", reference)
    evaluation = evaluate(*map(str, paths), tmp_path / "new" / "metrics.csv", units=units)
    header, *rows = csv.reader((tmp_path / "new" / "metrics.csv").read_text().splitlines())
    assert header[:6] == ["case", "label", "dice", "jaccard", "hd95", "asd"]
    assert [row[:2] for row in rows] == [["'=1+1", "1"], ["'=1+1", "4"]]
    pair = predicted == 4, reference == 4
    expected = 0.75, 0.6, binary.hd95(*pair, spacing), binary.asd(*pair, spacing)
    assert list(map(float, rows[1][2:6])) == pytest.approx(expected, abs=1e-6)
    assert f"95HD ({units})" in evaluation.table()
    assert evaluation.table().splitlines()[-1].split()[:3] == ["Mean", "1", "0.7500"]


def test_directories_pair_by_name_and_skip_other_outputs(prediction_dir, reference_dir, captured_log):
    names = {
        "a": "a_gt",
        "b.1 é": "B.1 é_segmentation",
        "c_seg": "c",
        "x/d": "x/d_mask",
        "y/d": "y/d",
        "e_0000": "e",
    }
    for shift, (prediction, reference) in enumerate(names.items()):
        save_nifti(prediction_dir / f"{prediction}.nii.gz", make_boxes(1, shift=shift))
        save_nifti(reference_dir / f"{reference}.nii", make_boxes(1, shift=shift))
    noise = np.random.default_rng(0).random((16, 14, 8))
    for path in (prediction_dir / "a_uncertainty.nii.gz", prediction_dir / "a_probabilities.nii.gz"):
        save_nifti(path, noise)
    (prediction_dir / "volumes.csv").write_text("case,mL\n")
    evaluation = evaluate(prediction_dir, reference_dir)
    assert get_dice(evaluation) == {(name, 1): 1 for name in ("a", "B.1 é", "c", "x/d", "y/d", "e")}
    assert not evaluation.problems and not captured_log.text


def test_cases_pair_by_subdirectory(prediction_dir, reference_dir):
    for shift, prediction in enumerate(("p0/image", "p1/image", "p2")):
        save_nifti(prediction_dir / f"{prediction}.nii", make_boxes(1, shift=shift))
        save_nifti(reference_dir / f"p{shift}" / "mask.nii", make_boxes(1, shift=shift))
        save_nifti(reference_dir / f"p{shift}" / "image.nii", np.random.default_rng(0).random((16, 14, 8)))
    evaluation = evaluate(prediction_dir, reference_dir)
    assert get_dice(evaluation) == {("p0", 1): 1, ("p1", 1): 1, ("p2", 1): 1} and not evaluation.problems


def test_a_scan_beside_its_label_is_not_the_reference(prediction_dir, reference_dir):
    save_nifti(prediction_dir / "a.nii", make_boxes(1))
    save_nifti(reference_dir / "a_gt.nii", make_boxes(1))
    save_nifti(reference_dir / "a.nii", np.random.default_rng(0).random((16, 14, 8)))
    evaluation = evaluate(prediction_dir, reference_dir)
    assert get_dice(evaluation) == {("a", 1): 1} and not evaluation.problems


def test_missing_truncated_and_duplicate_cases_are_reported_and_the_others_scored(
    prediction_dir, reference_dir, captured_log
):
    for name in ("good", "truncated", "twice", "unpaired"):
        save_nifti(prediction_dir / f"{name}.nii.gz", make_boxes(1))
    for name in ("good", "truncated", "twice_seg", "twice_gt", "unpredicted"):
        save_nifti(reference_dir / f"{name}.nii.gz", make_boxes(1))
    (prediction_dir / "truncated.nii.gz").write_bytes((prediction_dir / "truncated.nii.gz").read_bytes()[:60])
    evaluation = evaluate(prediction_dir, reference_dir)
    assert get_dice(evaluation) == {("good", 1): 1}
    assert len(evaluation.problems) == 3
    for name in ("truncated.nii.gz", "twice_gt.nii.gz", "unpredicted.nii.gz"):
        assert name in "".join(evaluation.problems)
    assert "unpaired.nii.gz" in captured_log.text


def test_nothing_to_score_is_an_error(prediction_dir, reference_dir):
    save_nifti(prediction_dir / "a.nii", make_boxes())
    with pytest.raises(UserError, match="references does not exist"):
        evaluate(prediction_dir, reference_dir)
    save_nifti(reference_dir / "b.nii", make_boxes())
    with pytest.raises(UserError, match=r"no prediction for .*b\.nii"):
        evaluate(prediction_dir, reference_dir)


def test_two_empty_masks_have_no_class_to_score(prediction_dir, reference_dir, captured_log):
    evaluation = evaluate(
        save_nifti(prediction_dir / "a.nii", make_boxes()), save_nifti(reference_dir / "a.nii", make_boxes())
    )
    assert not evaluation.scores and evaluation.table().startswith("Class")
    assert "is empty" in captured_log.text


def test_equal_names_in_other_directories_are_not_paired(prediction_dir, reference_dir):
    for directory in (prediction_dir / "a", prediction_dir / "b", reference_dir / "a", reference_dir / "c"):
        save_nifti(directory / "image.nii", make_boxes(1))
    evaluation = evaluate(prediction_dir, reference_dir)
    assert get_dice(evaluation) == {("a/image", 1): 1} and len(evaluation.problems) == 1
    save_nifti(prediction_dir / "one" / "p1" / "image.nii", make_boxes(1))
    save_nifti(reference_dir / "one" / "p2" / "mask.nii", make_boxes(1))
    with pytest.raises(UserError, match="no prediction"):
        evaluate(prediction_dir / "one", reference_dir / "one")


def test_misses_and_absent_classes_in_the_csv(prediction_dir, reference_dir, tmp_path):
    for name, predicted, reference in (("a", (1, 2), (1, 2)), ("b", (), (1,)), ("c", (1, 2), (1,))):
        save_nifti(prediction_dir / f"{name}.nii", make_boxes(*predicted))
        save_nifti(reference_dir / f"{name}.nii", make_boxes(*reference))
    summary = evaluate(prediction_dir, reference_dir, tmp_path / "m.csv").summary
    rows = list(csv.DictReader((tmp_path / "m.csv").read_text().splitlines()))
    assert [row["status"] for row in rows] == ["found", "found", "missed", "absent", "found", "spurious"]
    assert rows[3]["dice"] == "NaN"
    assert (summary.dice, summary.missed_count) == (pytest.approx((2 / 3 + 1 / 2) / 2), 1)


def test_reoriented_or_finer_mask_is_aligned_in_world_space(prediction_dir, reference_dir):
    reference = save_nifti(reference_dir / "a.nii", make_boxes(1))
    reoriented = nib.Nifti1Image(make_boxes(1, shift=1), AFFINE).as_reoriented(
        np.array([[2, -1], [0, 1], [1, -1]])
    )
    upsampling = nib.affines.from_matvec(np.diag([0.5, 1, 1]), (-0.25, 0, 0))
    for path in (
        save_nifti(prediction_dir / "reoriented.nii", np.asarray(reoriented.dataobj), reoriented.affine),
        save_nifti(
            prediction_dir / "finer.nii", make_boxes(1, shift=1).repeat(2, axis=0), AFFINE @ upsampling
        ),
    ):
        assert get_dice(evaluate(path, reference)) == {("a", 1): 0.75}


def test_a_cropped_reference_does_not_hide_false_positives(prediction_dir, reference_dir):
    whole = save_nifti(prediction_dir / "a.nii", make_boxes(1, 1))
    box = nib.Nifti1Image(make_boxes(1), AFFINE).slicer[2:6, 1:4, 2:6]
    cropped = save_nifti(reference_dir / "a.nii", np.asarray(box.dataobj), box.affine)
    assert (
        evaluate(whole, cropped).scores
        == evaluate(whole, save_nifti(reference_dir / "full/a.nii", make_boxes(1))).scores
    )
    assert get_dice(evaluate(cropped, whole)) == {("a", 1): pytest.approx(2 / 3)}


def test_mask_with_missing_affine_takes_the_other_spacing(prediction_dir, reference_dir, captured_log):
    save_nifti(prediction_dir / "a.nii", make_boxes(1, shift=1))
    save_nifti(reference_dir / "a.nii", make_boxes(1), np.eye(4))
    for paths in ((prediction_dir, reference_dir), (reference_dir, prediction_dir)):
        assert evaluate(*paths).scores[0].hd95 == pytest.approx(0.8)
    assert "voxel for voxel" in captured_log.text


def test_masks_far_apart_are_an_error_that_names_both(prediction_dir, reference_dir):
    save_nifti(prediction_dir / "a.nii", make_boxes(1), nib.affines.from_matvec(AFFINE[:3, :3], (400, 0, 0)))
    save_nifti(reference_dir / "a.nii", make_boxes(1))
    with pytest.raises(UserError, match=r"masks.a\.nii does not overlap .*references.a\.nii"):
        evaluate(prediction_dir, reference_dir)


def test_2d_images_are_scored_in_pixels_and_need_equal_sizes(tmp_path):
    predicted, reference = make_boxes(1, shift=1)[..., 3], make_boxes(255)[..., 3]
    for name, pixels in (("p", predicted), ("r", reference), ("small", reference[:8])):
        Image.fromarray(pixels.astype(np.uint8)).save(tmp_path / f"{name}.png")
    evaluation = evaluate(tmp_path / "p.png", tmp_path / "r.png")
    assert get_dice(evaluation) == {("r", 255): 0.75} and evaluation.units == {"r": "pixel"}
    assert evaluation.scores[0].asd == pytest.approx(binary.asd(predicted, reference))
    with pytest.raises(UserError, match=r"small\.png"):
        evaluate(tmp_path / "p.png", tmp_path / "small.png")


def test_segments_are_matched_by_name(prediction_dir, reference_dir):
    for name, (liver, spleen) in {"a": (1, 2), "b": (2, 1)}.items():
        save_seg_nrrd(
            reference_dir / f"{name}.seg.nrrd", make_boxes(liver, spleen), liver=liver, spleen=spleen
        )
        save_seg_nrrd(prediction_dir / "named" / f"{name}.seg.nrrd", make_boxes(7, 1), Liver=7, Spleen=1)
        save_nifti(prediction_dir / "plain" / f"{name}.nii", make_boxes(2, 1))
    assert list(get_dice(evaluate(prediction_dir / "named", reference_dir)).values()) == [1] * 4
    with pytest.raises(UserError, match="has no segment names"):
        evaluate(prediction_dir / "plain", reference_dir)
    with pytest.raises(UserError, match="no such name"):
        evaluate(reference_dir, prediction_dir / "plain")
    assert (
        list(get_dice(evaluate(prediction_dir / "plain", reference_dir, segments="spleen,liver")).values())
        == [1] * 4
    )


def test_different_names_are_not_matched_by_value(prediction_dir, reference_dir):
    save_seg_nrrd(reference_dir / "a.seg.nrrd", make_boxes(1, 2), liver=1, spleen=2)
    save_seg_nrrd(prediction_dir / "a.seg.nrrd", make_boxes(1, 2), left=1, right=2)
    with pytest.raises(UserError, match=r"left.*liver"):
        evaluate(prediction_dir, reference_dir)


def test_a_real_rtstruct_pairs_through_its_series(real_data, prediction_dir):
    directory = real_data / "formats" / "mr_rtstruct"
    mask, contours = directory / "nifti" / "MR_T1_mask.nii.gz", directory / "dicom" / "mask" / "RS.dcm"
    prediction_dir.mkdir()
    shutil.copy(mask, prediction_dir / "image.nii.gz")
    evaluation = evaluate(prediction_dir, contours.parent, images=directory / "dicom" / "image")
    assert [score.case for score in evaluation.scores] == ["image"]
    assert evaluation.summary.dice == evaluate(mask, contours).summary.dice == pytest.approx(1, abs=0.01)
    with pytest.raises(UserError, match="--images"):
        evaluate(contours, contours)


def test_a_real_dicom_seg_equals_its_nrrd(real_data):
    directory = real_data / "formats" / "dicom_seg"
    paths = directory / "liver.dcm", directory / "liver_seg.nrrd"
    assert evaluate(*paths).summary.dice == 1
    assert evaluate(*paths[::-1], images=directory / "ct-3slice").summary.dice == 1


def make_dataset(root, label, ignore=None):
    data = CaseData(np.random.default_rng(0).random(label.shape), Grid(label.shape, AFFINE), label)
    return create_dataset(root, "boxes", [NewCase("a", "training", data)], ignore=ignore).root / "labelsTr"


@pytest.mark.parametrize("values", [(255,), (1, 2, 4), (2, 3)])
def test_a_datasets_labels_are_translated(prediction_dir, tmp_path, values):
    label = make_boxes(*values)
    label[10:] = 99
    labels = make_dataset(tmp_path / "data", label, ignore=99)
    expected = {("a", value): 0.75 for value in values}
    for prediction_values in (values, range(1, len(values) + 1)):
        predicted = make_boxes(*prediction_values, shift=1)
        predicted[12:] = prediction_values[0]
        save_nifti(prediction_dir / "a.nii", predicted)
        assert (
            get_dice(evaluate(prediction_dir, labels))
            == get_dice(evaluate(prediction_dir / "a.nii", labels / "a.nii.gz"))
            == expected
        )
    assert get_dice(evaluate(labels, labels)) == dict.fromkeys(expected, 1)


def test_unknown_value_or_dataset_root_is_rejected(prediction_dir, tmp_path):
    labels = make_dataset(tmp_path / "data", make_boxes(1, 2))
    save_nifti(prediction_dir / "a.nii", make_boxes(1, 9))
    with pytest.raises(UserError, match="holds the value 9"):
        evaluate(prediction_dir, labels)
    with pytest.raises(UserError, match="labelsTr"):
        evaluate(prediction_dir, labels.parent)


def test_decathlon_labels_hold_original_values(prediction_dir, tmp_path):
    save_nifti(prediction_dir / "a.nii", make_boxes(1, 4))
    save_nifti(tmp_path / "labelsTr" / "a.nii", make_boxes(1, 4))
    (tmp_path / "dataset.json").write_text('{"labels": {}}')
    assert get_dice(evaluate(prediction_dir, tmp_path / "labelsTr")) == {("a", 1): 1, ("a", 4): 1}


def test_values_that_disagree_never_give_a_silent_zero(prediction_dir, reference_dir, captured_log):
    save_nifti(reference_dir / "a.nii", make_boxes(1, 2, 4))
    assert (
        "classes disagree"
        in evaluate(save_nifti(prediction_dir / "a.nii", make_boxes(1, 2, 3)), reference_dir).problems[0]
    )
    with pytest.raises(UserError, match="classes disagree"):
        evaluate(save_nifti(prediction_dir / "a.nii", make_boxes(255, 255, 255)), reference_dir)
    assert (
        evaluate(
            save_nifti(prediction_dir / "a.nii", make_boxes(1, 1, 1)), reference_dir
        ).summary.missed_count
        == 2
    )
    assert "No prediction holds 2" in captured_log.text
    evaluate(save_nifti(prediction_dir / "a.nii", make_boxes(2, 1, 4)), reference_dir)
    assert "is at most 0.02 in every case" in captured_log.text


def test_an_ignore_value_outside_a_dataset(prediction_dir, reference_dir):
    save_nifti(prediction_dir / "a.nii", make_boxes(1, 1))
    save_nifti(reference_dir / "a.nii", make_boxes(1, 255))
    assert get_dice(evaluate(prediction_dir, reference_dir, ignore=255)) == {("a", 1): 1}


def test_out_replaces_only_scores(prediction_dir, reference_dir):
    save_nifti(prediction_dir / "a.nii", make_boxes(1))
    save_nifti(reference_dir / "a.nii", make_boxes(1))
    (prediction_dir / "volumes.csv").write_text("case,mL\n")
    for out in (
        prediction_dir / "a.nii",
        reference_dir / "a.nii",
        prediction_dir / "volumes.csv",
        reference_dir,
    ):
        with pytest.raises(UserError, match="--out"):
            evaluate(prediction_dir, reference_dir, out)
    assert (prediction_dir / "volumes.csv").read_text() == "case,mL\n"
    evaluate(prediction_dir, reference_dir, prediction_dir / "metrics.csv")
    evaluate(prediction_dir, reference_dir, prediction_dir / "metrics.csv", units="voxel")
    assert "voxel" in (prediction_dir / "metrics.csv").read_text()


@pytest.mark.parametrize(
    "content",
    ["case,patient,split\np1,A,test\n", "case,label,dice,jaccard,hd95,asd,name,status,units,comment\n"],
)
def test_out_keeps_an_unrelated_or_extended_csv(prediction_dir, tmp_path, content):
    mask_path = save_nifti(prediction_dir / "a.nii", make_boxes(1))
    (tmp_path / "cases.csv").write_text(content)
    with pytest.raises(UserError, match=r"cases\.csv does not have the columns"):
        evaluate(mask_path, mask_path, tmp_path / "cases.csv")
    assert (tmp_path / "cases.csv").read_text() == content


def test_segments_option_on_unnamed_masks_is_an_error(prediction_dir, reference_dir):
    save_nifti(prediction_dir / "a.nii", make_boxes(1, 2))
    save_nifti(reference_dir / "a.nii", make_boxes(1, 2))
    with pytest.raises(UserError, match=r"--segments .* has segment names"):
        evaluate(prediction_dir, reference_dir, segments="liver")


def make_scribbles():
    scribbles = np.full((16, 14, 8), 255, np.int16)
    scribbles[3:6, 2, 3], scribbles[12, :, 3] = 1, 0
    return scribbles


def test_sparse_references_are_not_presented_as_dice(prediction_dir, reference_dir, tmp_path):
    save_nifti(prediction_dir / "a.nii", make_boxes(1, shift=1))
    save_nifti(reference_dir / "a.nii", make_scribbles())
    evaluation = evaluate(prediction_dir, reference_dir, tmp_path / "m.csv", ignore=255)
    assert np.isnan(evaluation.summary.dice) and not evaluation.problems
    assert "sparse" in evaluation.table() and "Jaccard" not in evaluation.table()
    [row] = csv.DictReader((tmp_path / "m.csv").read_text().splitlines())
    assert (row["dice"], row["hd95"], row["status"], row["annotated_dice"]) == ("NaN", "NaN", "sparse", "1.0")

    save_nifti(prediction_dir / "b.nii", make_boxes(1, shift=1))
    save_nifti(reference_dir / "b.nii", make_boxes(1))
    evaluation = evaluate(prediction_dir, reference_dir, tmp_path / "m.csv", ignore=255)
    assert evaluation.table().splitlines()[1].split()[:3] == ["foreground", "1", "0.7500"]
    assert "1 case(s) have a sparse reference" in evaluation.table()


def test_distances_without_physical_spacing_are_not_in_mm(prediction_dir, reference_dir):
    prediction_dir.mkdir()
    placeholder_affine = np.diag([0.8, 0.8, 1, 1])
    write_nifti(make_boxes(1, shift=1), Grid((16, 14, 8), placeholder_affine, "z"), prediction_dir / "a.nii")
    save_nifti(reference_dir / "a.nii", make_boxes(1), placeholder_affine)
    evaluation = evaluate(prediction_dir, reference_dir)
    assert evaluation.units == {"a": "voxel"} and evaluation.summary.hd95 == 1

    save_nifti(prediction_dir / "b.nii", make_boxes(1, shift=1))
    save_nifti(reference_dir / "b.nii", make_boxes(1))
    evaluation = evaluate(prediction_dir, reference_dir)
    assert evaluation.units["b"] == "mm" and evaluation.summary.dice == 0.75
    assert np.isnan(evaluation.summary.hd95) and "No mean distances" in evaluation.table()


def test_unedited_predictions_are_not_references(prediction_dir, reference_dir, captured_log):
    reference_dir.mkdir()
    for name in "ab":
        with OutputManifest(prediction_dir).write_output(prediction_dir / f"{name}.nii", name, name) as path:
            save_nifti(path, make_boxes(1, shift=1), AFFINE + np.diag([0, 0, 1e-5, 0]))
    save_nifti(reference_dir / "a.nii", make_boxes(1))
    shutil.copy(prediction_dir / "b.nii", reference_dir)
    assert get_dice(evaluate(prediction_dir, reference_dir)) == {("a", 1): 0.75}
    assert "not used as ground truth" in captured_log.text
    assert evaluate(prediction_dir, prediction_dir).summary.dice == 1
    assert "agreement between predictions" in captured_log.text


def test_table_has_no_mean_if_a_held_out_case_is_unscored(prediction_dir, reference_dir):
    paths = (
        save_nifti(prediction_dir / "a.nii", make_boxes(1)),
        save_nifti(reference_dir / "a.nii", make_boxes(1)),
    )
    table = replace(evaluate(*paths), unscored_count=2).table()
    assert table == "No mean score: 2 held-out case(s) were not scored."


def test_reordered_palettes_are_matched_by_color(prediction_dir, reference_dir):
    red, green = (255, 0, 0), (0, 255, 0)
    for directory, name, values, palette in (
        (reference_dir, "a", (1, 2), (*red, *green)),
        (reference_dir, "b", (2, 1), (*green, *red)),
        (prediction_dir, "a", (1, 2), (*red, *green)),
        (prediction_dir, "b", (1, 2), (*red, *green)),
    ):
        image = Image.fromarray(make_boxes(*values)[..., 3].astype(np.uint8))
        image.putpalette((0, 0, 0, *palette))
        directory.mkdir(exist_ok=True)
        image.save(directory / f"{name}.png")
    assert list(get_dice(evaluate(prediction_dir, reference_dir)).values()) == [1] * 4
