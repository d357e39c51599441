"""``predict`` on scans in the forms that users have."""

import csv
from dataclasses import replace
from functools import partial

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from monai_semiseg import UserError, evaluate, io, load_predictor, predict, train
from tests.cases import (
    SPACING,
    VALUE,
    compute_dice,
    get_small_settings,
    load_workflow,
    make_dataset,
    make_disc_case,
    make_sphere_case,
)
from tests.io.builders import make_affine, reorient_array, save_series, save_volume

CASE = make_sphere_case(50)


def predict_mask(run, path, **options):
    result = predict(run, path, path.parent / "masks", **options)
    assert not result.problems
    return sitk.GetArrayFromImage(sitk.ReadImage(str(result.masks[0]))).T


@pytest.fixture(scope="module")
def expected_mask(volume_run, tmp_path_factory):
    mask = predict_mask(
        volume_run,
        save_volume(tmp_path_factory.mktemp("expected_mask") / "a.nii", CASE.image, CASE.grid.affine),
    )
    assert compute_dice(mask, CASE.label) > 0.9
    assert set(np.unique(mask)) == {0, VALUE}
    return mask


@settings(max_examples=16)
@given(
    order=st.permutations(range(3)),
    flips=st.tuples(*[st.booleans()] * 3),
    degrees=st.tuples(*[st.integers(-20, 20)] * 3),
    name=st.sampled_from(["scan.nii.gz", "scan.nrrd", "scan.mha", "scan"]),
)
def test_any_orientation_and_format_gives_the_same_mask(
    volume_run, expected_mask, tmp_path_factory, order, flips, degrees, name
):
    world = make_affine(SPACING, degrees=degrees)
    image, matrix = reorient_array(CASE.image, world, order, flips)
    path = save_volume(tmp_path_factory.mktemp("scan") / name, image, matrix)
    written = predict(volume_run, path, path.parent / "masks").masks[0]
    assert written.name == (name if "." in name else "scan.nii.gz")
    assert io.read_grid(written).matches(io.read_scan(path).grid)
    reference = io.read_scan(save_volume(path.parent / "world.nii", CASE.image, world))
    assert np.array_equal(io.read_mask(written, on=reference).data, expected_mask)


@settings(max_examples=6)
@given(shape=st.tuples(*[st.integers(16, 60)] * 3))
def test_any_spacing_gives_the_same_object(volume_run, tmp_path_factory, shape):
    case = make_sphere_case(50, shape, np.multiply(CASE.grid.shape, SPACING) / shape)
    path = save_volume(tmp_path_factory.mktemp("scan") / "a.nii", case.image, case.grid.affine)
    assert compute_dice(predict_mask(volume_run, path), case.label) > 0.88


def test_another_intensity_scale_gives_the_same_mask(volume_run, expected_mask, tmp_path):
    path = save_volume(tmp_path / "a.nii", CASE.image * np.float32(37.5) + 800, CASE.grid.affine)
    assert compute_dice(predict_mask(volume_run, path), expected_mask) > 0.995


def test_voxels_that_are_not_finite_are_replaced(volume_run, expected_mask, tmp_path):
    image = CASE.image.astype(np.float32)
    image[0, 0, :3] = np.nan, np.inf, -np.inf
    assert (
        compute_dice(
            predict_mask(volume_run, save_volume(tmp_path / "a.nii", image, CASE.grid.affine)), expected_mask
        )
        > 0.98
    )


def make_ct_case(seed, padding=-1000):
    case = make_sphere_case(seed)
    image = case.image - np.int16(100)
    image[:3], image[0] = -1000, padding
    return replace(case, image=image)


def test_a_ct_is_predicted_with_a_warning(volume_run, tmp_path, info_logs):
    predict_mask(volume_run, save_volume(tmp_path / "a.nii", make_ct_case(50).image, CASE.grid.affine))
    assert "looks like a CT" in info_logs.text


def test_ct_padding_does_not_change_the_mask(tmp_path, info_logs):
    data = make_dataset(tmp_path / "data", make=make_ct_case)
    run = train(data.root, tmp_path / "run", steps=80, settings=get_small_settings("supervised"))
    air, padded = (
        predict_mask(
            run, save_volume(tmp_path / f"{padding}.nii", make_ct_case(50, padding).image, CASE.grid.affine)
        )
        for padding in (-1000, -3024)
    )
    assert compute_dice(air, CASE.label) > 0.85
    assert np.array_equal(air, padded)
    assert "like a CT" not in info_logs.text


@pytest.mark.parametrize(
    ("shape", "spacing"),
    [
        ((12, 10, 9), (1, 1, 1)),
        ((30, 28, 1), (1, 1, 3)),
        ((30, 28, 3), (1, 1, 10)),
        ((3, 30, 28), (10, 1, 1)),
    ],
    ids=["smaller than the patch", "one slice", "10 mm slices", "sagittal slices"],
)
def test_thin_and_small_volumes_train_and_predict(tmp_path, shape, spacing):
    def make_case(seed):
        order = (2, 0, 1) if spacing[0] == 10 else (0, 1, 2)
        inverse_order = np.argsort(order)
        case = make_sphere_case(seed, tuple(np.take(shape, inverse_order)), np.take(spacing, inverse_order))
        grid = io.Grid(shape, np.diag([*spacing, 1.0]))
        return replace(case, image=case.image.transpose(order), label=case.label.transpose(order), grid=grid)

    data = make_dataset(tmp_path / "data", make=make_case)
    run = train(
        data.root, tmp_path / "run", steps=80, settings=get_small_settings("supervised", 2 + (min(shape) > 3))
    )
    case = make_case(50)
    mask = predict_mask(run, save_volume(tmp_path / "a.nii", case.image, case.grid.affine))
    assert compute_dice(mask.reshape(shape), case.label) > 0.8


def test_channels_come_as_files_or_as_a_fourth_axis(tmp_path):
    def make_case(seed):
        return replace(
            make_sphere_case(seed),
            image=np.stack([make_sphere_case(seed + 100).image, make_sphere_case(seed).image]),
        )

    data = make_dataset(tmp_path / "data", make=make_case)
    run = train(data.root, tmp_path / "run", steps=2, settings=get_small_settings("supervised"))
    image, store = make_case(50).image, partial(save_volume, matrix=CASE.grid.affine)
    store(tmp_path / "in" / "whole.nii", np.moveaxis(image, 0, -1))
    store(tmp_path / "in" / "lone.nii", image[0])
    for index, channel in enumerate(image):
        store(tmp_path / "in" / f"parts_000{index}.nii", channel)
    result = predict(run, tmp_path / "in", tmp_path / "out", probabilities=True)
    parts, whole = (
        io.read_scan(path).data for path in sorted((tmp_path / "out").rglob("*probabilities*.gz"))
    )
    assert np.array_equal(parts, whole)
    mask = load_predictor(run).predict_array(image, SPACING)
    assert np.array_equal(mask, io.read_mask(result.masks[0]).data)
    [problem] = result.problems
    assert "lone.nii" in problem
    assert "channel" in problem


def test_a_bad_file_is_named_and_the_rest_finish(volume_run, tmp_path):
    for name in ("a/image.nii.gz", "b/image.nii.gz", "=1+1.nii.gz", "cut.nii.gz"):
        last = save_volume(tmp_path / "in" / name, CASE.image, CASE.grid.affine)
    last.write_bytes(last.read_bytes()[:900])
    result = predict(volume_run, tmp_path / "in", tmp_path / "out")
    assert ["cut.nii.gz" in problem for problem in result.problems] == [True]
    names = {path.relative_to(tmp_path / "out").as_posix() for path in result.masks}
    assert names == {"a/image.nii.gz", "b/image.nii.gz", "=1+1.nii.gz"}
    with (tmp_path / "out" / "volumes.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert [row["case"] for row in rows] == ["'=1+1", "a/image", "b/image"]
    voxels = np.count_nonzero(nib.load(result.masks[0]).dataobj)
    assert float(rows[0]["volume_ml"]) == pytest.approx(voxels * np.prod(SPACING) / 1000, abs=1e-4)


def test_only_its_own_unedited_masks_are_replaced(volume_run, tmp_path):
    scan = save_volume(tmp_path / "in" / "a.nii.gz", CASE.image, CASE.grid.affine)
    original = scan.read_bytes()
    assert "not written by a prediction" in predict(volume_run, scan, scan.parent).problems[0]
    assert scan.read_bytes() == original
    for _ in range(2):
        [mask] = predict(volume_run, tmp_path / "in", tmp_path / "in" / "masks").masks
    corrected = save_volume(mask, make_sphere_case(51).label, CASE.grid.affine).read_bytes()
    assert "was edited" in predict(volume_run, scan, mask.parent).problems[0]
    assert mask.read_bytes() == corrected


@pytest.mark.parametrize("format", ["seg-nrrd", "dicom-seg", "rtstruct"])
def test_each_format_holds_the_same_mask(volume_run, expected_mask, tmp_path, format):
    matrix = make_affine(SPACING, degrees=(10, -5, 15))
    save_series(tmp_path / "scans" / "a", CASE.image, matrix)
    save_volume(tmp_path / "references" / "a.nii.gz", expected_mask, matrix)
    predict(volume_run, tmp_path / "scans", tmp_path / "masks", format=format)
    result = evaluate(tmp_path / "masks", tmp_path / "references", images=tmp_path / "scans")
    assert (result.problems, result.summary.dice) == ([], 1)


def test_itk_reader_gives_the_same_mask(volume_run, expected_mask, tmp_path):
    pytest.importorskip("itk", reason="the itk extra is not installed")
    series = save_volume(tmp_path / "a", CASE.image, make_affine(SPACING, degrees=(10, -5, 15)))
    overrides = {"dataset_dir": str(series), "output_dir": str(tmp_path / "itk"), "reader": "ITKReader"}
    with load_workflow(volume_run.config("inference"), **overrides) as workflow:
        workflow.run()
    default_mask = predict_mask(volume_run, series)
    assert default_mask.any()
    assert np.array_equal(nib.load(tmp_path / "itk" / "a.nii.gz").dataobj, default_mask)


def test_maps_agree_with_the_mask(volume_run, expected_mask, tmp_path):
    path = save_volume(tmp_path / "a.nii", CASE.image, CASE.grid.affine)
    predict_mask(volume_run, path, probabilities=True, uncertainty=True)
    source = io.read_scan(path).source
    probabilities, uncertainty = (
        nib.load(io.get_map_path(source, tmp_path / "masks", name)).get_fdata()
        for name in ("probabilities", "uncertainty")
    )
    assert np.allclose(probabilities.sum(-1), 1, atol=0.01)
    assert compute_dice(probabilities.argmax(-1), expected_mask) > 0.99
    is_uncertain = probabilities.max(-1) < 0.7
    assert uncertainty[is_uncertain].min() > 0.8 > 0.4 > uncertainty[~is_uncertain].mean()


def test_runs_are_averaged(volumes, volume_run, image_2d_run, tmp_path):
    other = train(volumes, tmp_path / "other", steps=3, seed=1, settings=get_small_settings("supervised"))
    path = save_volume(tmp_path / "a.nii", CASE.image, CASE.grid.affine)

    def predict_probabilities(run, *others):
        predict_mask(run, path, probabilities=True, others=others)
        return nib.load(
            io.get_map_path(io.read_scan(path).source, tmp_path / "masks", "probabilities")
        ).get_fdata()

    first, second = predict_probabilities(volume_run), predict_probabilities(other)
    assert np.abs(first - second).max() > 0.3
    assert np.allclose(predict_probabilities(volume_run, other), (first + second) / 2, atol=0.01)
    for member, message in ((image_2d_run, "cannot be averaged"), (tmp_path, "is not a run")):
        with pytest.raises(UserError, match=message):
            predict_probabilities(volume_run, member)


def test_2d_images_are_predicted_as_a_viewer_shows_them(image_2d_run, tmp_path):
    case = make_disc_case(50)
    image, reference = Image.fromarray(case.image[..., 0].T), Image.fromarray(case.label[..., 0].T)
    exif = Image.Exif()
    exif[0x0112] = 6
    image.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "exif.jpg", exif=exif, quality=95)
    image.convert("RGBA").save(tmp_path / "rgba.png")
    image.resize((6750, 4500), Image.Resampling.NEAREST).save(tmp_path / "large.jpg")
    masks = predict(image_2d_run, tmp_path, tmp_path / "masks").masks
    for path, size in zip(masks, [reference.size, (6750, 4500), reference.size], strict=True):
        with Image.open(path) as mask:
            assert mask.size == size
            assert compute_dice(mask.resize(reference.size, Image.Resampling.NEAREST), reference) > 0.88


def test_a_directory_that_is_not_a_run_is_rejected(tmp_path):
    with pytest.raises(UserError, match="is not a run"):
        predict(tmp_path, tmp_path, tmp_path / "masks")


@pytest.mark.parametrize(
    ("spacing", "unit", "expected"),
    [(1, "meter", "1000×1000×1000"), (30, "mm", "30×30×30"), (1e-3, "mm", "0.001×")],
)
def test_an_implausible_spacing_is_reported_and_the_rest_finish(
    volume_run, tmp_path, spacing, unit, expected
):
    image = nib.Nifti1Image(np.ones((32, 32, 32), np.int16), np.diag([spacing] * 3 + [1.0]))
    image.header.set_xyzt_units(unit)
    nib.save(image, tmp_path / "a.nii")
    save_volume(tmp_path / "b.nii", CASE.image, CASE.grid.affine)
    result = predict(volume_run, tmp_path, tmp_path / "masks")
    [problem] = result.problems
    assert f"a.nii has 32×32×32 voxels with a spacing of {expected}" in problem
    assert [path.name for path in result.masks] == ["b.nii.gz"]


def test_a_scan_without_spacing_has_no_volume(volume_run, tmp_path):
    grid = io.Grid(CASE.grid.shape, np.eye(4), uncalibrated_axes="xyz")
    io.write_nifti(CASE.image, grid, tmp_path / "a.nii")
    predict(volume_run, tmp_path / "a.nii", tmp_path / "masks")
    with (tmp_path / "masks" / "volumes.csv").open() as file:
        [row] = csv.DictReader(file)
    assert int(row["voxels"]) > 0
    assert row["volume_ml"] == ""
