import json
import shutil

import nibabel as nib
import numpy as np
import pytest
from PIL import Image

from monai_semiseg import UserError, export, load_predictor, predict, suggest
from tests.cases import SPACING, VALUE, make_disc_case, make_sphere_case
from tests.io.builders import make_affine, reorient_array, save_volume

CASE = make_sphere_case(50)


@pytest.fixture(scope="module")
def predictor(volume_run):
    return load_predictor(volume_run, device="cpu")


def test_an_array_gives_the_mask_of_its_file(predictor, volume_run, tmp_path):
    image, matrix = reorient_array(CASE.image, make_affine(SPACING), (2, 0, 1), (True, False, True))
    save_volume(tmp_path / "a.nii", CASE.image, np.diag([0.9, 1.1, 2.0, 1]))
    save_volume(tmp_path / "b.nii", image, matrix)
    masks = predict(volume_run, tmp_path, tmp_path / "masks").masks
    expected, expected_reoriented = (np.asarray(nib.load(path).dataobj) for path in masks)
    assert set(np.unique(expected)) == {0, VALUE}
    for array in (CASE.image, CASE.image[None], CASE.image[..., None]):
        assert np.array_equal(predictor.predict_array(array, spacing=(0.9, 1.1, 2.0)), expected)
    assert np.array_equal(predictor.predict_array(image, affine=matrix), expected_reoriented)
    assert predictor.predict_array(CASE.image[..., 9], spacing=SPACING[:2]).shape == CASE.image.shape[:2]


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L"])
def test_a_2d_array_gives_the_mask_of_its_png(image_2d_run, tmp_path, mode):
    image = Image.fromarray(make_disc_case(50).image[..., 0].T).convert(mode)
    image.save(tmp_path / "a.png")
    with Image.open(predict(image_2d_run, tmp_path / "a.png", tmp_path / "masks").masks[0]) as mask:
        expected = np.asarray(mask)
    predictor, array = load_predictor(image_2d_run), np.atleast_3d(image)
    assert expected.any() or mode == "L"
    assert np.array_equal(predictor.predict_array(np.asarray(image)), expected)
    assert np.array_equal(predictor.predict_array(np.moveaxis(array, -1, 0), spacing=(1, 1)), expected)


def test_the_array_is_not_modified(predictor):
    image = CASE.image.astype(np.float32)
    image[0, 0, 0] = np.nan
    expected = image.copy()
    predictor.predict_array(image, SPACING)
    assert np.array_equal(image, expected, equal_nan=True)


@pytest.mark.parametrize(
    ("image", "options", "message"),
    [
        (CASE.image, {}, "needs either spacing"),
        (CASE.image, {"spacing": (1, 1)}, r"shape \(26, 22, 18\), but 2 spatial axes"),
        (CASE.image, {"spacing": (1, 0, 1)}, r"but is \(1, 0, 1\)"),
        (CASE.image, {"spacing": (1, np.nan, 1)}, "one positive number"),
        (CASE.image, {"spacing": 1.0}, "one positive number"),
        (CASE.image, {"spacing": (1000, 1000, 1000)}, "1000×1000×1000 mm"),
        (CASE.image, {"affine": np.eye(3)}, r"shape \(3, 3\)"),
        (np.stack([CASE.image] * 2), {"spacing": SPACING}, "1 channel"),
        (CASE.image[:0], {"spacing": SPACING}, "no voxels"),
        ("a.nii", {"spacing": SPACING}, "array of real numbers"),
    ],
)
def test_an_invalid_array_is_rejected(predictor, image, options, message):
    with pytest.raises(UserError, match=message):
        predictor.predict_array(image, **options)


def test_no_command_evaluates_the_configs_of_a_run(volume_run, volumes, tmp_path):
    run_dir, marker = shutil.copytree(volume_run.root, tmp_path / "run"), tmp_path / "evaluated"
    for path in (run_dir / "configs").glob("*.json"):
        expression = f"$open({str(marker)!r}, 'w')"
        entries = dict.fromkeys(("network_def", "preprocessing"), expression)
        path.write_text(json.dumps(json.loads(path.read_text()) | entries | {"initialize": [expression]}))
    assert len(predict(run_dir, volumes, tmp_path / "masks", others=[run_dir]).masks) == 2
    assert len(suggest(run_dir, volumes)) == 3
    assert export(run_dir, tmp_path / "model.onnx").is_file()
    assert not marker.exists()
