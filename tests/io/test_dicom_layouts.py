"""Volumes that look like separate slices, and single images that hold a volume."""

import numpy as np
import pydicom
import pytest
from pydicom import uid

from monai_semiseg import io
from tests.io.builders import (
    CLASS_TABLE,
    make_affine,
    make_functional_groups,
    make_image_dataset,
    make_label_map,
    save_dataset,
    save_enhanced,
    save_series,
)

CLASSES = make_label_map()
VOLUME = np.random.default_rng(0).integers(0, 1000, CLASSES.shape)
NO_POSITION = {"ImagePositionPatient": None, "ImageOrientationPatient": None}
PER_SLICE_VALUES = {
    "SeriesInstanceUID": lambda k: f"1.5.{k}",
    "SeriesNumber": lambda k: k + 1,
    "StudyInstanceUID": lambda k: f"1.6.{k}",
    "FrameOfReferenceUID": lambda k: f"1.7.{k}",
    "PatientID": lambda k: f"ANON{k}",
}


def vary_per_slice(keywords, offset=0):
    return lambda k: {keyword: PER_SLICE_VALUES[keyword](k + offset) for keyword in keywords}


def read_volumes(directory):
    result = io.find_scans([directory])
    assert not result.problems
    return [io.read_scan(source).data[0] for source in result.sources]


@pytest.mark.parametrize("keywords", [*([keyword] for keyword in PER_SLICE_VALUES), list(PER_SLICE_VALUES)])
def test_slices_with_their_own_identifiers_are_one_volume(tmp_path, keywords):
    save_series(tmp_path / "ct", VOLUME, get_slice_elements=vary_per_slice(keywords))
    scan = io.read_scan(tmp_path / "ct")
    assert np.array_equal(scan.data[0], VOLUME)
    assert np.allclose(scan.grid.affine, make_affine())
    for name in ("mask.seg.dcm", "mask.rtstruct.dcm"):
        io.write_mask(CLASSES, scan, tmp_path / name, CLASS_TABLE)
        assert np.array_equal(io.read_mask(tmp_path / name, on=scan).data, CLASSES)


def test_slices_in_their_own_directories_are_one_volume(tmp_path):
    for path in save_series(
        tmp_path / "ct", VOLUME, get_slice_elements=vary_per_slice(["SeriesInstanceUID"])
    ):
        directory = path.with_name(f"series_{path.name}")
        directory.mkdir()
        path.rename(directory / "image.dcm")
    assert np.array_equal(read_volumes(tmp_path), [VOLUME])


@pytest.mark.parametrize("keyword", ["PatientID", "SeriesDescription"])
def test_two_split_series_in_one_directory_stay_separate(tmp_path, keyword):
    for index, name in enumerate("AB"):
        get_slice_elements = vary_per_slice(["SeriesInstanceUID"], offset=10 * index)
        save_series(
            tmp_path, VOLUME + index, prefix=name, get_slice_elements=get_slice_elements, **{keyword: name}
        )
    assert np.array_equal(read_volumes(tmp_path), [VOLUME, VOLUME + 1])


def test_single_slices_of_different_patients_stay_separate(tmp_path):
    positions = [0, 9, 13, 30, 31, 55, 70]
    save_series(
        tmp_path,
        VOLUME,
        positions=positions,
        get_slice_elements=vary_per_slice(PER_SLICE_VALUES),
        SliceThickness=2.5,
    )
    assert [volume.shape[2] for volume in read_volumes(tmp_path)] == [1] * 7


def test_micrometer_slices_are_one_volume(tmp_path):
    save_series(tmp_path, VOLUME, make_affine(spacing=(0.004, 0.004, 0.005)))
    scan = io.read_scan(tmp_path)
    assert np.array_equal(scan.data[0], VOLUME)
    assert scan.grid.spacing == pytest.approx((0.004, 0.004, 0.005))


@pytest.mark.parametrize(
    ("get_elements", "expected_spacing"),
    [(lambda k: {"SliceThickness": 3}, 3), (lambda k: {"SliceLocation": -4 * k}, 4), (lambda k: {}, None)],
    ids=["thickness", "location", "neither"],
)
def test_slices_without_positions_are_stacked_by_number(tmp_path, info_logs, get_elements, expected_spacing):
    save_series(
        tmp_path,
        VOLUME,
        get_slice_elements=lambda k: {"InstanceNumber": k + 1, **get_elements(k)},
        **NO_POSITION,
    )
    scan = io.read_scan(tmp_path)
    assert np.array_equal(scan.data[0], VOLUME)
    assert scan.grid.spacing == pytest.approx((0.8, 1.1, expected_spacing or 1))
    assert scan.has_spacing == (expected_spacing is not None)
    assert "gives no slice positions" in info_logs.text


def test_slices_without_positions_or_numbers_are_an_error(tmp_path):
    save_series(tmp_path, VOLUME, InstanceNumber=None, **NO_POSITION)
    result = io.find_scans([tmp_path])
    assert not result.sources
    assert "their order is unknown" in result.problems[0]


@pytest.mark.parametrize("modality", ["US", "DX"])
def test_projection_images_of_one_series_are_not_stacked(tmp_path, modality):
    save_series(tmp_path, VOLUME[..., :3], Modality=modality, **NO_POSITION)
    assert [volume.shape[2] for volume in read_volumes(tmp_path)] == [1] * 3


@pytest.mark.parametrize(
    ("image_type", "tile_count", "layout"),
    [("MOSAIC", None, "Siemens mosaic"), ("VFRAME", None, "United Imaging"), ("M", 7, "United Imaging")],
)
def test_tiled_volume_is_an_error_that_names_the_layout(tmp_path, image_type, tile_count, layout):
    for name in ("a.dcm", "b.dcm"):
        dataset = make_image_dataset(np.concatenate(VOLUME.T), ImageType=["ORIGINAL", "PRIMARY", image_type])
        if tile_count:
            dataset.private_block(0x0065, "Image Private Header", create=True).add_new(0x50, "DS", tile_count)
        save_dataset(dataset, tmp_path / name)
    result = io.find_scans([tmp_path])
    assert not result.sources
    (error,) = result.problems
    assert "a.dcm" in error and layout in error


@pytest.mark.parametrize("name", ["mask.seg.dcm", "mask.rtstruct.dcm"])
def test_export_for_a_series_in_two_multi_frame_files(tmp_path, name):
    paths = [
        save_enhanced(
            tmp_path / f"ct/{index}.dcm",
            CLASSES[..., ks],
            [make_functional_groups(make_affine(), k) for k in ks],
        )
        for index, ks in enumerate(([3, 1, 0, 2], [6, 5, 4]))
    ]
    scan = io.read_scan(tmp_path / "ct")
    io.write_mask(CLASSES, scan, tmp_path / name, CLASS_TABLE)
    assert np.array_equal(io.read_mask(tmp_path / name, on=scan).data, CLASSES)
    elements = pydicom.dcmread(tmp_path / name).iterall()
    referenced_uids = {element.value for element in elements if element.keyword == "ReferencedSOPInstanceUID"}
    assert {uid.UID(pydicom.dcmread(path).SOPInstanceUID) for path in paths} <= referenced_uids
