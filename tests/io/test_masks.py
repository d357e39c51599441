import itertools
import re

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk

from monai_semiseg import io
from monai_semiseg.errors import UserError
from tests.io.builders import (
    CLASS_TABLE,
    LPS_TO_RAS,
    ORIENTATIONS,
    make_affine,
    make_label_map,
    reorient_array,
    save_segments,
    save_volume,
)

CLASSES = make_label_map()


@pytest.fixture
def scan(tmp_path):
    return io.read_scan(save_volume(tmp_path / "scan.nii", CLASSES))


def translate_affine(by):
    return make_affine() @ nib.affines.from_matvec(np.eye(3), by)


def test_rounding_is_the_same_grid(tmp_path, scan, info_logs):
    mask = io.read_mask(
        save_volume(tmp_path / "label.nii", CLASSES, make_affine() + np.eye(4, k=1) * 1e-4), on=scan
    )
    assert mask.grid is scan.grid
    assert np.array_equal(mask.data, CLASSES)
    assert not info_logs.text


def test_a_cropped_label_is_padded(tmp_path, scan):
    label = save_volume(tmp_path / "label.nrrd", CLASSES[1:, 1:, 1:6], translate_affine((1, 1, 1)))
    assert np.array_equal(io.read_mask(label, on=scan).data, CLASSES)


def test_a_finer_label_is_resampled(tmp_path, scan, info_logs):
    finer = translate_affine([-0.25] * 3) @ np.diag([0.5, 0.5, 0.5, 1])
    label = save_volume(tmp_path / "label.nii", np.kron(CLASSES, np.ones((2, 2, 2), np.uint8)), finer)
    assert np.array_equal(io.read_mask(label, on=scan).data, CLASSES)
    assert "resampled" in info_logs.text


def test_resampling_ties_do_not_depend_on_storage(scan):
    finer = translate_affine([-0.25] * 3) @ np.diag([0.5, 0.5, 0.5, 1])
    noise = np.random.default_rng(0).integers(0, 3, (26, 22, 14))
    stored = [reorient_array(noise, finer, *orientation) for orientation in ORIENTATIONS[::5]]
    resampled = [
        io.resample_mask(io.Mask(data, io.Grid(data.shape, at)), scan.grid).data for data, at in stored
    ]
    assert all(np.array_equal(data, resampled[0]) for data in resampled)


def test_a_finer_label_may_truly_have_an_identity_affine(tmp_path):
    scan = io.read_scan(save_volume(tmp_path / "scan.nii", CLASSES, make_affine((2, 2, 2), (0.5, 0.5, 0.5))))
    label = save_volume(tmp_path / "label.nii", np.kron(CLASSES, np.ones((2, 2, 2), np.uint8)), np.eye(4))
    assert np.array_equal(io.read_mask(label, on=scan).data, CLASSES)


@pytest.mark.parametrize(("name", "identity"), [("label.nii", np.eye(4)), ("label.nrrd", LPS_TO_RAS)])
def test_a_missing_affine_is_matched_voxel_for_voxel(tmp_path, scan, info_logs, name, identity):
    assert np.array_equal(
        io.read_mask(save_volume(tmp_path / name, CLASSES, identity), on=scan).data, CLASSES
    )
    assert "voxel for voxel" in info_logs.text
    with pytest.raises(UserError, match="no position"):
        io.read_mask(save_volume(tmp_path / name, CLASSES[1:], identity), on=scan)


def test_an_identity_affine_that_fits_the_image_is_used(tmp_path):
    scan = io.read_scan(
        save_volume(tmp_path / "scan.nii", *reorient_array(CLASSES, np.eye(4), (0, 1, 2), (1, 0, 0)))
    )
    mask = io.read_mask(save_volume(tmp_path / "label.nii", CLASSES, np.eye(4)), on=scan)
    assert np.array_equal(mask.data, CLASSES[::-1])


@pytest.mark.parametrize("content", [CLASSES, 0 * CLASSES], ids=["annotated", "empty"])
def test_a_label_elsewhere_names_both_files(tmp_path, scan, content):
    with pytest.raises(UserError, match=r"label.nii does not overlap .*scan.nii: .* 400 mm apart"):
        io.read_mask(save_volume(tmp_path / "label.nii", content, translate_affine((500, 0, 0))), on=scan)


def test_a_label_partly_outside_warns(tmp_path, scan, info_logs):
    mask = io.read_mask(save_volume(tmp_path / "label.nii", CLASSES, translate_affine((4, 0, 0))), on=scan)
    assert np.array_equal(mask.data[4:], CLASSES[:-4])
    assert "lies outside" in info_logs.text


@pytest.mark.parametrize(
    ("stored", "values"),
    [((0, 255, 255), (0, 255, 255)), ((1e-5, 0.99998, 4.0001), (0, 1, 4)), ((0, -1, 1035), (0, -1, 1035))],
)
def test_the_users_values_are_kept(tmp_path, scan, stored, values):
    mask = io.read_mask(save_volume(tmp_path / "label.nii", np.array(stored, dtype=np.float32)[CLASSES]))
    assert mask.data.dtype.kind in "iu"
    assert np.array_equal(mask.data, np.array(values)[CLASSES])
    io.write_mask(CLASSES, scan, tmp_path / "out.nii.gz", [io.LabelClass(name="a", value=v) for v in values])
    assert np.array_equal(nib.load(tmp_path / "out.nii.gz").dataobj, mask.data)


@pytest.mark.parametrize(
    ("make", "expected_message"),
    [
        (lambda noise: noise, "probability map"),
        (lambda noise: np.stack([noise > 0.5, noise <= 0.5], axis=-1).astype(np.uint8), "probability map"),
        (lambda noise: noise * 900, "an image"),
        (lambda noise: (noise * 255).astype(np.uint8), "an image"),
    ],
)
def test_what_is_no_label_is_rejected(tmp_path, make, expected_message):
    with pytest.raises(UserError, match=f"label.nii .*{expected_message}"):
        io.read_mask(
            save_volume(tmp_path / "label.nii", make(np.random.default_rng(0).random(CLASSES.shape)))
        )


def test_an_atlas_and_an_empty_label_are_labels(tmp_path, scan):
    atlas = np.kron(np.arange(216).reshape(6, 6, 6), np.ones((3, 3, 3))).astype(np.int16)
    assert np.array_equal(io.read_mask(save_volume(tmp_path / "atlas.nii", atlas)).data, atlas)
    assert not io.read_mask(save_volume(tmp_path / "empty.nii", 0 * CLASSES), on=scan).data.any()


def test_segments_are_matched_by_name(tmp_path):
    first = save_segments(tmp_path / "a.seg.nrrd", CLASSES[None], [("liver", 0, 1), ("Läsion", 0, 2)])
    swapped = np.array([0, 7, 1], dtype=np.uint8)[CLASSES]
    second = save_segments(tmp_path / "b.seg.nrrd", swapped[None], [("Läsion", 0, 1), ("Liver", 0, 7)])
    assert io.read_mask(second).names == {1: "Läsion", 7: "Liver"}
    assert io.read_mask(second).colors[7] == (255, 0, 51)
    for path in (first, second):
        assert np.array_equal(io.read_mask(path, segments="liver,läsion").data, CLASSES)


def test_overlapping_segments_need_an_order(tmp_path, info_logs):
    layers = np.stack([CLASSES > 0, CLASSES == 2]).astype(np.uint8)
    path = save_segments(tmp_path / "a.seg.nrrd", layers, [("organ", 0, 1), ("GTV+5, x", 1, 1)])
    with pytest.raises(UserError, match=r'(?s)"organ" and "GTV\+5, x".*--segments') as error:
        io.read_mask(path)
    suggested = str(error.value).split('--segments "')[1].split('"')[0]
    assert np.array_equal(io.read_mask(path, segments=suggested).data, CLASSES)
    assert np.array_equal(io.read_mask(path, segments="gtv=GTV*,organ").data, np.array([0, 2, 1])[CLASSES])
    merged = io.read_mask(path, segments="node,all=organ+GTV*")
    assert merged.names == {2: "all"}
    assert 'no segment for "node"' in info_logs.text
    with pytest.raises(UserError, match=r'no segment for "orgn". Its segments are "organ"'):
        io.read_mask(path, segments="orgn")


def test_layers_that_share_a_value_stay_apart(tmp_path):
    layers = np.stack([CLASSES == 1, CLASSES == 2]).astype(np.uint8)
    mask = io.read_mask(save_segments(tmp_path / "a.seg.nrrd", layers, [("a", 0, 1), ("b", 1, 1)]))
    assert mask.names == {1: "a", 2: "b"}
    assert np.array_equal(mask.data, CLASSES)


@pytest.mark.parametrize("text", ["a,,b", "a=", "a=b=c", "a=b+", "a,A"])
def test_a_mistyped_segments_option_is_rejected(text):
    with pytest.raises(UserError, match="--segments"):
        io.parse_segments(text)


def test_seg_nrrd_is_written_with_names_and_colors(tmp_path, scan):
    path = io.get_mask_path(scan.source, tmp_path, io.MaskFormat.SEG_NRRD)
    io.write_mask(CLASSES, scan, path, CLASS_TABLE, io.MaskFormat.SEG_NRRD)
    assert path.name == "scan.seg.nrrd"
    assert "Segment0_Name:=Läsion\n".encode() in path.read_bytes()
    assert sitk.ReadImage(str(path)).GetMetaData("Segment1_LabelValue") == "4"
    mask = io.read_mask(path, on=scan)
    assert (mask.names, mask.colors[1]) == ({1: "Läsion", 4: "left lung"}, (200, 30, 40))
    assert np.array_equal(mask.data, np.array([0, 1, 4])[CLASSES])


def test_dicom_outputs_need_a_dicom_scan(tmp_path, scan):
    with pytest.raises(UserError, match=r"scan.nii is not DICOM"):
        io.get_mask_path(scan.source, tmp_path, io.MaskFormat.RTSTRUCT)


def make_boxes(*x_ranges):
    layers = np.zeros((len(x_ranges), *CLASSES.shape), np.uint8)
    for layer, (start, end) in zip(layers, x_ranges, strict=True):
        layer[start:end] = 1
    return layers


def save_boxes(path, **x_ranges):
    rows = [(name, layer, 1) for layer, name in enumerate(x_ranges)]
    return save_segments(path, make_boxes(*x_ranges.values()), rows)


def get_names_along_x(mask):
    return [mask.names.get(value) for value in mask.data[:, 0, 0].tolist()]


@pytest.mark.parametrize("order", list(itertools.permutations(["GTV", "CTV", "BODY"])))
def test_nested_segments_are_kept_in_any_order(tmp_path, order):
    path = save_boxes(tmp_path / "a.seg.nrrd", GTV=(4, 6), CTV=(3, 8), BODY=(0, 13))
    mask = io.read_mask(path, segments=",".join(order))
    assert mask.names == dict(enumerate(order, start=1))
    assert get_names_along_x(mask) == ["BODY"] * 3 + ["CTV", "GTV", "GTV", "CTV", "CTV"] + ["BODY"] * 5


def test_segment_within_two_larger_ones_is_kept(tmp_path):
    path = save_boxes(tmp_path / "a.seg.nrrd", tumor=(5, 8), left=(0, 6), right=(7, 13))
    mask = io.read_mask(path, segments="tumor,left,right")
    assert get_names_along_x(mask) == ["left"] * 5 + ["tumor"] * 3 + ["right"] * 5


def test_later_class_takes_a_partial_overlap_and_the_suggestion_favors_the_smaller(tmp_path):
    path = save_boxes(tmp_path / "a.seg.nrrd", **{"$GTV*": (0, 4), "$GTV lung": (3, 13)})
    assert get_names_along_x(io.read_mask(path, segments=r"$GTV\*,$GTV lung"))[3] == "$GTV lung"
    with pytest.raises(UserError) as error:
        io.read_mask(path)
    (suggestion,) = re.findall("--segments '(.*)'", str(error.value))
    assert get_names_along_x(io.read_mask(path, segments=suggestion)) == ["$GTV*"] * 4 + ["$GTV lung"] * 9


def test_class_that_others_cover_completely_is_an_error(tmp_path):
    path = save_boxes(tmp_path / "a.seg.nrrd", lungs=(0, 10), left=(0, 5), right=(5, 10))
    with pytest.raises(UserError, match='all 770 voxels of "lungs"'):
        io.read_mask(path, segments="lungs,left,right")


def test_label_mostly_outside_its_image_is_an_error(tmp_path, scan):
    label = save_volume(tmp_path / "label.nii", np.ones_like(CLASSES), translate_affine((0, 0, 6)))
    with pytest.raises(UserError, match=r"85.7% of the foreground of .*label.nii lies outside .*scan.nii"):
        io.read_mask(label, on=scan)


@pytest.mark.parametrize("name", ["mask.nii.gz", "mask.nrrd", "mask.mha", "mask.seg.nrrd"])
def test_description_is_stored_in_the_header(tmp_path, scan, name):
    io.write_mask(CLASSES, scan, tmp_path / name, CLASS_TABLE, description="a prediction")
    image = sitk.ReadImage(str(tmp_path / name))
    assert "a prediction" in map(image.GetMetaData, image.GetMetaDataKeys())
