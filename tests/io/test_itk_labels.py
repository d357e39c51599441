"""Labels saved through ITK, as 3D Slicer and ITK-SNAP do, for headers that ITK reads differently."""

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from PIL import Image

from monai_semiseg import io
from monai_semiseg.errors import UserError
from tests.io.builders import CLASS_TABLE, make_affine, make_label_map, save_series

CLASSES = make_label_map()
VALUES = np.array([0, 1, 4])[CLASSES]
SHIFTED = make_affine(origin=(32.4, -20, 55))  # exactly 3 voxels from affine()
ROTATED = make_affine(degrees=(0, 0, 25))
TILTED = make_affine() + np.diag([0, 0.55, 0], k=1)  # half a pixel per slice, so that rounding has ties
UNEVEN = np.array([0, 1, 2, 2.4, 4.1, 5.8, 7.5])
HEADERS = pytest.mark.parametrize(
    ("sform", "sform_code", "qform"),
    [
        (make_affine(), 2, SHIFTED),
        (make_affine(), 3, ROTATED),
        (make_affine(spacing=(1, 1.3, 2)), 4, make_affine()),
        (make_affine(), 1, ROTATED),
        (make_affine(spacing=(1, 1.3, 2)), 1, ROTATED),
        (TILTED, 1, make_affine()),
        (make_affine(spacing=(1, 1.3, 2)), 2, None),
        (None, 0, None),
    ],
    ids=[
        "shifted",
        "rotated",
        "scaled",
        "scanner",
        "scanner scaled",
        "sheared",
        "sform only",
        "no transform",
    ],
)


def save_nifti(path, sform, sform_code, qform):
    image = nib.Nifti1Image(CLASSES, None)
    image.header.set_zooms((0.8, 1.1, 2.5))
    image.header.set_sform(sform, code=sform_code)
    image.header.set_qform(qform, code=0 if qform is None else 1)
    image.to_filename(path)
    return path


def save_through_itk(image, path):
    """Save the voxels of an ITK image as a label, with the geometry that ITK read."""
    label = sitk.GetImageFromArray(sitk.GetArrayFromImage(image).astype(np.uint8))
    label.CopyInformation(image)
    sitk.WriteImage(label, str(path))
    return path


def get_geometry(image):
    return np.r_[image.GetOrigin(), image.GetSpacing(), image.GetDirection()]


@HEADERS
@pytest.mark.parametrize("name", ["label.nii.gz", "label.nrrd"])
def test_itk_label_matches_the_original_and_the_stored_scan(tmp_path, sform, sform_code, qform, name):
    path = save_nifti(tmp_path / "scan.nii", sform, sform_code, qform)
    itk_scan = sitk.ReadImage(str(path))
    scan = io.read_scan(path)
    io.write_nifti(scan.data, scan.grid, tmp_path / "stored.nii")
    label = save_through_itk(itk_scan, tmp_path / name)
    cropped = save_through_itk(itk_scan[1:, 1:, 1:6], tmp_path / "cropped.nrrd")
    for image in (scan, io.read_scan(tmp_path / "stored.nii")):
        assert image.grid.matches(scan.grid)
        assert np.array_equal(io.read_mask(label, on=image).data, CLASSES)
        assert np.array_equal(io.read_mask(cropped, on=image).data, CLASSES)


@HEADERS
@pytest.mark.parametrize("name", ["mask.nii.gz", "mask.seg.nrrd"])
def test_prediction_overlays_the_scan_in_itk_and_matches_both_labels(
    tmp_path, sform, sform_code, qform, name
):
    path = save_nifti(tmp_path / "scan.nii", sform, sform_code, qform)
    itk_scan, scan = sitk.ReadImage(str(path)), io.read_scan(path)
    io.write_mask(CLASSES, scan, tmp_path / name, CLASS_TABLE)
    assert np.allclose(get_geometry(sitk.ReadImage(str(tmp_path / name))), get_geometry(itk_scan), atol=1e-4)
    nib.Nifti1Image(CLASSES, scan.grid.affine).to_filename(tmp_path / "nibabel.nii")
    for reference in (save_through_itk(itk_scan, tmp_path / "itk.nii"), tmp_path / "nibabel.nii"):
        assert np.array_equal(io.read_mask(tmp_path / name, on=io.read_mask(reference)).data, VALUES)


def test_2d_label_is_matched_pixel_for_pixel_whatever_the_resolution_tag(tmp_path, info_logs):
    Image.fromarray(CLASSES[..., 2].T).save(tmp_path / "image.tif", dpi=(72, 72))
    itk_image = sitk.ReadImage(str(tmp_path / "image.tif"))
    scan = io.read_scan(tmp_path / "image.tif")
    for image in (itk_image, sitk.JoinSeries([itk_image])):
        label = save_through_itk(image, tmp_path / "label.nii.gz")
        assert np.array_equal(io.read_mask(label, on=scan).data, CLASSES[..., 2:3])
    assert not info_logs.text
    with pytest.raises(UserError, match=r"label\.nii\.gz"):
        io.read_mask(save_through_itk(itk_image[:9, :], tmp_path / "label.nii.gz"), on=scan)


@pytest.mark.parametrize("positions", [np.arange(7), UNEVEN], ids=["even", "uneven"])
def test_mask_of_a_tilted_series_opens_in_itk_at_true_positions(tmp_path, info_logs, positions):
    save_series(tmp_path / "ct", CLASSES, TILTED, positions)
    scan = io.read_scan(tmp_path / "ct")
    label_map = scan.header.resample_to_grid(CLASSES)
    path = io.get_mask_path(scan.source, tmp_path)
    io.write_mask(label_map, scan, path, CLASS_TABLE)
    mask = sitk.ReadImage(str(path))
    voxels = sitk.GetArrayFromImage(mask).T
    for value in (1, 4):
        expected_indices = np.argwhere(np.array([0, 1, 4])[label_map] == value)
        expected = nib.affines.apply_affine(scan.grid.affine, expected_indices).mean(axis=0) * (-1, -1, 1)
        actual = mask.TransformContinuousIndexToPhysicalPoint(np.argwhere(voxels == value).mean(axis=0))
        assert (voxels == value).sum() == len(expected_indices)
        assert np.allclose(actual, expected, atol=0.56)
    assert np.array_equal(io.read_mask(path, on=scan).data, np.array([0, 1, 4])[label_map])
    assert "WARNING" not in info_logs.text


def test_stored_tilted_series_opens_in_itk(tmp_path):
    save_series(tmp_path / "ct", CLASSES, TILTED)
    scan = io.read_scan(tmp_path / "ct")
    io.write_nifti(scan.data, scan.grid, tmp_path / "stored.nii")
    label = save_through_itk(sitk.ReadImage(str(tmp_path / "stored.nii")), tmp_path / "label.nrrd")
    assert np.array_equal(io.read_mask(label, on=io.read_scan(tmp_path / "stored.nii")).data, CLASSES)
