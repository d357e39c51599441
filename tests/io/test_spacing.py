"""Voxel spacings that are stated outside the usual field, or not at all."""

import nibabel as nib
import numpy as np
import pytest
from PIL import Image
from pydicom import uid

from monai_semiseg import io
from tests.io.builders import (
    CLASS_TABLE,
    make_affine,
    make_image_dataset,
    make_item,
    make_label_map,
    save_dataset,
    save_series,
    save_volume,
)

CLASSES = make_label_map()
PLANE = CLASSES[..., 2]


def make_region(spatial_format=1, delta_x=0.02, delta_y=0.03):
    return make_item(
        RegionSpatialFormat=spatial_format,
        PhysicalUnitsXDirection=3,
        PhysicalUnitsYDirection=3,
        PhysicalDeltaX=delta_x,
        PhysicalDeltaY=delta_y,
    )


def save_without_slice_spacing(path):
    header = nib.Nifti1Header(save_volume(path, CLASSES).read_bytes()[:348])
    header["sform_code"], header["qform_code"] = 0, 1
    header["pixdim"][1:4] = (0.5, 0.5, 0)
    path.write_bytes(header.binaryblock + path.read_bytes()[348:])
    return path


@pytest.mark.parametrize(
    ("elements", "expected"),
    [
        ({"SequenceOfUltrasoundRegions": [make_region(), make_region(3, 0.5, 0.5)]}, (0.2, 0.3)),
        ({"SequenceOfUltrasoundRegions": [make_region(), make_region(1, 0.5, 0.5)]}, None),
        ({"PixelSpacing": [0, 0], "ImagerPixelSpacing": [0.3, 0.2]}, (0.2, 0.3)),
        ({"NominalScannedPixelSpacing": [0.3, 0.2]}, (0.2, 0.3)),
        ({"PixelSpacing": [0, 0]}, None),
        ({}, None),
    ],
    ids=["ultrasound", "conflicting regions", "detector", "film", "zero", "absent"],
)
def test_pixel_spacing_of_a_2d_dicom_image(tmp_path, info_logs, elements, expected):
    dataset = make_image_dataset(PLANE, SOPClassUID=uid.UltrasoundImageStorage, Modality="US", **elements)
    scan = io.read_scan(save_dataset(dataset, tmp_path / "a.dcm"))
    assert scan.grid.spacing[:2] == pytest.approx(expected or (1, 1))
    assert (scan.has_spacing, scan.has_voxel_volume) == (expected is not None, False)
    assert ("does not state its voxel spacing" in info_logs.text) == (expected is None)
    Image.fromarray(PLANE.T).save(tmp_path / "a.png")
    assert np.array_equal(io.read_mask(tmp_path / "a.png", on=scan).data[..., 0], PLANE)


@pytest.mark.parametrize("name", ["mask.nii.gz", "mask.nrrd", "mask.mha", "mask.seg.nrrd"])
def test_missing_spacing_is_reported_once_and_kept_in_outputs(tmp_path, info_logs, name):
    scan = io.read_scan(save_without_slice_spacing(tmp_path / "scan.nii"))
    assert (scan.grid.spacing, scan.has_spacing, scan.has_voxel_volume) == ((0.5, 0.5, 1), False, False)
    io.write_nifti(scan.data, scan.grid, tmp_path / "stored.nii")
    stored = io.read_scan(tmp_path / "stored.nii")
    io.write_mask(CLASSES, stored, tmp_path / name, CLASS_TABLE, description="a prediction")
    assert stored.grid.uncalibrated_axes == io.read_mask(tmp_path / name).grid.uncalibrated_axes == "z"
    assert info_logs.text.count("does not state its voxel spacing along z") == 1


def test_corrected_spacing_overrides_the_stored_note(tmp_path):
    io.write_nifti(CLASSES, io.Grid(CLASSES.shape, np.eye(4), "xyz"), tmp_path / "a.nii")
    nib.Nifti1Image(CLASSES, make_affine(), nib.load(tmp_path / "a.nii").header).to_filename(
        tmp_path / "b.nii"
    )
    assert not io.read_grid(tmp_path / "a.nii").has_spacing
    assert io.read_grid(tmp_path / "b.nii").has_voxel_volume


def test_files_without_geometry_have_no_spacing(tmp_path):
    nib.Nifti1Image(CLASSES, None).to_filename(tmp_path / "a.nii")
    headers = {
        "a.nrrd": "NRRD0004\ntype: uchar\ndimension: 3\nsizes: 13 11 7\nencoding: raw\n\n",
        "a.mha": "NDims = 3\nDimSize = 13 11 7\nElementType = MET_UCHAR\nElementDataFile = LOCAL\n",
    }
    for name, header in headers.items():
        (tmp_path / name).write_bytes(header.encode() + CLASSES.T.tobytes())
    Image.fromarray(PLANE).save(tmp_path / "a.png")
    for name in ("a.nii", "a.nrrd", "a.mha", "a.png"):
        assert not io.read_scan(tmp_path / name).has_spacing, name


@pytest.mark.parametrize("name", ["a.nii", "a.nrrd", "a.mha", "series"])
def test_stated_spacing_of_1_mm_is_physical(tmp_path, info_logs, name):
    scan = io.read_scan(save_volume(tmp_path / name, CLASSES, np.eye(4)))
    assert (scan.has_spacing, scan.has_voxel_volume, info_logs.text) == (True, True, "")


def test_single_slice_has_a_volume_only_with_a_thickness(tmp_path):
    save_series(tmp_path / "with", CLASSES[..., :1], SliceThickness=4)
    save_series(tmp_path / "without", CLASSES[..., :1])
    assert [io.read_scan(tmp_path / name).has_voxel_volume for name in ("with", "without")] == [True, False]
