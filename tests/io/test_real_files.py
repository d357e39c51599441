import nibabel as nib
import numpy as np
import pydicom
import pytest

from monai_semiseg import io
from monai_semiseg.errors import UserError
from tests.io.builders import CLASS_TABLE


@pytest.fixture
def formats(real_data):
    return real_data / "formats"


def test_rtstruct_and_series_equal_their_nifti(formats):
    directory = formats / "mr_rtstruct"
    series, converted = (
        io.read_scan(directory / "dicom"),
        io.read_scan(directory / "nifti/MR_T1_image.nii.gz"),
    )
    for scan in (series, converted):
        mask = io.read_mask(directory / "dicom", on=scan)
        assert list(mask.names.values()) == ["GTV_Mass_MR_T1"]
        assert np.count_nonzero(mask.data) == 17_090
        assert np.array_equal(
            mask.data > 0, io.read_mask(directory / "nifti/MR_T1_mask.nii.gz", on=scan).data > 0
        )


@pytest.mark.parametrize(
    ("image", "seg", "expected_name"),
    [
        ("ct-3slice", "liver.dcm", "liver_seg.nrrd"),
        ("24x38x3/image", "24x38x3/seg", "24x38x3/nrrd"),
        ("24x38x3/multiframe", "24x38x3/seg", "24x38x3/nrrd"),
    ],
)
def test_seg_equals_its_nrrd(formats, image, seg, expected_name):
    directory = formats / "dicom_seg"
    scan = io.read_scan(directory / image)
    expected = io.read_mask(directory / expected_name, on=scan).data
    assert expected.any()
    assert np.array_equal(io.read_mask(directory / seg, on=scan).data, expected)
    assert np.array_equal(io.resample_mask(io.read_mask(directory / seg), scan.grid).data, expected)


def test_overlapping_seg(formats):
    directory = formats / "dicom_seg"
    scan = io.read_scan(directory / "ct-3slice")
    with pytest.raises(UserError, match="overlap"):
        io.read_mask(directory / "partial_overlaps.dcm", on=scan)
    parts = [
        io.read_mask(directory / f"partial_overlaps-{number}.nrrd", on=scan).data for number in (1, 2, 3)
    ]
    merged = io.read_mask(directory / "partial_overlaps.dcm", on=scan, segments="all=*")
    assert np.array_equal(merged.data, np.any(parts, axis=0))


def test_jpeg_2000_with_emptied_uids(formats, tmp_path):
    scan = io.read_scan(formats / "ct_jpeg2000/dicom")
    organs = io.read_mask(formats / "ct_jpeg2000/organs.nii.gz", on=scan).data
    largest = organs == np.bincount(organs[organs > 0]).argmax()
    assert 30 < np.median(scan.data[0][largest]) < 150  # the liver, in Hounsfield units
    io.write_mask(largest.astype(np.uint8), scan, tmp_path / "liver.seg.dcm", CLASS_TABLE[:2])
    assert np.array_equal(io.read_mask(tmp_path / "liver.seg.dcm", on=scan).data, largest)


def test_tilted_uneven_slices_are_at_their_true_positions(formats):
    scan = io.read_scan(formats / "ct_tilted_uneven")
    for path in scan.source.paths:
        dataset = pydicom.dcmread(path)
        position = np.array(dataset.ImagePositionPatient, dtype=float) * (-1, -1, 1)
        x, y, z = nib.affines.apply_affine(np.linalg.inv(scan.grid.affine), position)
        assert abs(x) + abs(y) < 0.1
        assert (
            np.corrcoef(scan.data[0, ::4, ::4, round(z)].flat, dataset.pixel_array.T[::4, ::4].flat)[0, 1]
            > 0.995
        )


def test_multi_frame_files(formats, info_logs):
    shapes = [io.read_scan(source).data.shape for source in io.find_scans([formats / "multiframe"]).sources]
    assert shapes == [(1, 512, 512, 2), (1, 64, 64, 10)]
    assert "emri_small.dcm gives no slice positions" in info_logs.text


def test_slicer_files(formats):
    scan = io.read_scan(formats / "slicer")
    assert io.read_mask(formats / "slicer/Segmentation.seg.nrrd", on=scan).names[5] == "right lung"
    with pytest.raises(UserError, match="segments that overlap"):
        io.read_mask(formats / "slicer/SegmentationOverlapping.seg.nrrd", on=scan)


def test_nrrd_and_metaimage(formats):
    breast = io.read_scan(formats / "nrrd/breast1_image.nrrd")
    assert io.read_mask(formats / "nrrd/breast1_label.nrrd", on=breast).data.sum() == 143
    lung = io.read_scan(formats / "metaimage/3DCT_lung_baseline_small.mha")
    fine = io.read_mask(formats / "metaimage/3DCT_lung_baseline_mask.mha")
    coarse = io.resample_mask(fine, lung.grid)
    volumes = [np.count_nonzero(mask.data) * mask.grid.voxel_volume for mask in (fine, coarse)]
    assert volumes[0] == pytest.approx(volumes[1], rel=0.02)
    with pytest.raises(UserError, match="an image"):
        io.read_mask(lung.location)


def test_acdc_has_its_true_spacing(real_data):
    for label in sorted((real_data / "ACDC").rglob("*_gt.nii.gz"))[::10]:
        image = label.with_name(label.name.replace("_gt", ""))
        assert io.read_grid(image).spacing == pytest.approx(nib.load(image).header.get_zooms())
        assert io.read_grid(label).matches(io.read_grid(image))
