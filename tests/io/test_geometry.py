import gzip
import subprocess
import sys

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st

from monai_semiseg import io
from monai_semiseg.errors import UserError
from tests.io.builders import (
    CLASS_TABLE,
    ORIENTATIONS,
    make_affine,
    make_itk_image,
    make_label_map,
    reorient_array,
    save_volume,
)

CLASSES = make_label_map()
VALUES = np.array([0, 1, 4], dtype=np.uint8)[CLASSES]


def write_prediction(scan, directory, format=None):
    """Write the mask of a scan whose voxels are their own class numbers."""
    path = io.get_mask_path(scan.source, directory / "out", format)
    io.write_mask(np.rint(scan.data[0]).astype(np.uint8), scan, path, CLASS_TABLE, format)
    return path


def get_world_points(array, matrix):
    return nib.affines.apply_affine(matrix, np.argwhere(array)), array[array > 0]


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".nrrd", ".mha", ".mhd", ""])
@given(
    orientation=st.sampled_from(ORIENTATIONS),
    spacing=st.tuples(*[st.floats(0.3, 10)] * 3),
    origin=st.tuples(*[st.floats(-500, 500)] * 3),
    degrees=st.tuples(*[st.floats(-60, 60)] * 3),
)
def test_any_storage_gives_the_same_mask_in_the_world(
    tmp_path_factory, suffix, orientation, spacing, origin, degrees
):
    directory = tmp_path_factory.mktemp("case")
    matrix = make_affine(spacing, origin, degrees)
    scan = io.read_scan(
        save_volume(directory / f"scan{suffix}", *reorient_array(CLASSES, matrix, *orientation))
    )
    path = write_prediction(scan, directory)

    written = sitk.ReadImage(str(path))
    voxels = sitk.GetArrayFromImage(written).T
    assert voxels.dtype == np.uint8
    assert voxels.shape == scan.grid.shape
    assert np.count_nonzero(voxels) == np.count_nonzero(VALUES)
    for point, value in zip(*get_world_points(VALUES, matrix), strict=True):
        assert voxels[written.TransformPhysicalPointToIndex((point * (-1, -1, 1)).tolist())] == value
    assert io.read_grid(path).matches(scan.grid)


def test_a_label_in_each_of_the_48_storages_is_aligned_with_its_image(tmp_path):
    matrix = make_affine(degrees=(10, 20, 30))
    scan = io.read_scan(save_volume(tmp_path / "scan.nii", CLASSES, matrix))
    assert len(ORIENTATIONS) == 48
    for orientation in ORIENTATIONS:
        label = save_volume(tmp_path / "label.nii", *reorient_array(VALUES, matrix, *orientation))
        assert np.array_equal(io.read_mask(label, on=scan).data, VALUES)


def test_a_sheared_affine_is_kept(tmp_path):
    matrix = make_affine()
    matrix[1, 2] = 0.3
    scan = io.read_scan(save_volume(tmp_path / "scan.nii.gz", CLASSES, matrix))
    io.write_nifti(scan.data, scan.grid, tmp_path / "copy.nii.gz")
    for path in (write_prediction(scan, tmp_path), tmp_path / "copy.nii.gz"):
        assert np.allclose(nib.load(path).affine, matrix, atol=1e-5)


@pytest.mark.parametrize(
    ("sform", "qform", "pixdim", "expected"),
    [
        (make_affine(), make_affine(origin=(0, 0, 9)), None, make_affine()),
        (None, make_affine(degrees=(0, 0, 40)), None, make_affine(degrees=(0, 0, 40))),
        (make_affine(), None, (1, 1, 1), make_affine()),
        (np.diag([-1, -1, 1, 1]), None, (1.5, 1.5, 10), np.diag([-1.5, -1.5, 10, 1])),
        (None, None, (2, 3, 4), np.diag([2, 3, 4, 1])),
    ],
    ids=["both", "qform only", "pixdim unset", "sform of unit scale", "neither"],
)
def test_the_rule_for_qform_and_sform(tmp_path, sform, qform, pixdim, expected):
    image = nib.Nifti1Image(CLASSES, None)
    image.header.set_sform(sform, code=0 if sform is None else 2)
    image.header.set_qform(qform, code=0 if qform is None else 1)
    image.header["descrip"] = "Marta Quill"
    if pixdim:
        image.header.set_zooms(pixdim)
    image.to_filename(tmp_path / "scan.nii")
    scan = io.read_scan(tmp_path / "scan.nii")
    assert np.allclose(scan.grid.affine, expected, atol=1e-5)

    source, mask = (
        nib.load(path).header for path in (tmp_path / "scan.nii", write_prediction(scan, tmp_path))
    )
    for name in ("dim", "pixdim", "sform_code", "qform_code", "srow_x", "srow_z", "quatern_d", "qoffset_z"):
        assert np.array_equal(source[name], mask[name]), name
    assert mask["descrip"] == b""


@pytest.mark.parametrize(("unit", "per_mm"), [("micron", 1000), ("meter", 0.001)])
def test_nifti_units_become_mm(tmp_path, unit, per_mm):
    image = nib.Nifti1Image(CLASSES, np.diag([per_mm] * 3 + [1]) @ make_affine())
    image.header.set_xyzt_units(unit)
    image.to_filename(tmp_path / "scan.nii")
    scan = io.read_scan(tmp_path / "scan.nii")
    assert np.allclose(scan.grid.affine, make_affine(), atol=1e-4)
    assert nib.load(write_prediction(scan, tmp_path)).header.get_xyzt_units()[0] == unit


def test_nrrd_units_become_mm(tmp_path):
    path = save_volume(tmp_path / "scan.nrrd", CLASSES, np.diag([1000] * 3 + [1]) @ make_affine())
    path.write_bytes(
        path.read_bytes().replace(b"\n\n", b'\nspace units: "microns" "microns" "microns"\n\n', 1)
    )
    scan = io.read_scan(path)
    assert np.allclose(scan.grid.affine, make_affine())
    mask = write_prediction(scan, tmp_path)
    assert sitk.ReadImage(str(mask)).GetSpacing() == pytest.approx((800, 1100, 2500))
    assert io.read_grid(mask).matches(scan.grid)


@pytest.mark.parametrize("variant", [nib.Nifti1Image, nib.Nifti2Image])
def test_big_endian_trailing_axis_and_slope(tmp_path, variant):
    image = variant(
        CLASSES[..., None].astype(">i2"), make_affine(), variant.header_class(endianness=">"), dtype=">i2"
    )
    image.header.set_slope_inter(2.5, -100)
    image.to_filename(tmp_path / "scan.nii")
    scan = io.read_scan(tmp_path / "scan.nii")
    assert np.array_equal(scan.data, CLASSES[None] * 2.5 - 100)
    io.write_mask(CLASSES, scan, tmp_path / "mask.nii.gz", CLASS_TABLE)
    assert np.array_equal(nib.load(tmp_path / "mask.nii.gz").get_fdata(), VALUES)


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd", ".mha"])
@pytest.mark.parametrize("axes", [2, 3])
def test_one_slice_keeps_its_number_of_axes(tmp_path, suffix, axes):
    image = make_itk_image(CLASSES, make_affine())
    sitk.WriteImage(image[:, :, 2] if axes == 2 else image[:, :, 2:3], str(tmp_path / f"scan{suffix}"))
    scan = io.read_scan(tmp_path / f"scan{suffix}")
    assert scan.grid.shape == (13, 11, 1)
    source, mask = (sitk.ReadImage(str(path)) for path in (scan.location, write_prediction(scan, tmp_path)))
    assert mask.GetSize() == source.GetSize()
    assert mask.GetOrigin() == pytest.approx(source.GetOrigin())
    assert np.array_equal(sitk.GetArrayFromImage(mask).T.squeeze(), VALUES[..., 2])


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd", ".mha"])
def test_a_fourth_axis_is_channels_and_maps_keep_theirs(tmp_path, suffix):
    channels = np.stack([CLASSES, VALUES])
    stored = np.moveaxis(channels, 0, -1) if ".nii" in suffix else channels
    scan = io.read_scan(save_volume(tmp_path / f"scan{suffix}", stored))
    assert np.array_equal(scan.data, channels)
    with pytest.raises(UserError, match=r"scan.* has 2 channels, but 4 are expected"):
        io.convert_channels(scan, 4)
    path = io.get_map_path(scan.source, tmp_path, "_probabilities")
    io.write_map(channels / 4, scan, path)
    assert path.name == f"scan_probabilities{suffix}"
    assert np.array_equal(io.read_scan(path).data, channels / 4)
    assert np.array_equal(io.read_mask(write_prediction(scan, tmp_path), on=scan).data, VALUES)


def test_a_4d_metaimage_is_channels(tmp_path):
    volumes = [make_itk_image(array, make_affine()) for array in (CLASSES, VALUES)]
    sitk.WriteImage(sitk.JoinSeries(volumes), str(tmp_path / "scan.mha"))
    scan = io.read_scan(tmp_path / "scan.mha")
    assert np.array_equal(scan.data, [CLASSES, VALUES])
    assert np.allclose(scan.grid.affine, make_affine())


def test_nan_and_infinity_are_replaced(tmp_path, info_logs):
    array = CLASSES.astype(np.float64) + 5
    array[0, 0, :3] = np.nan, np.inf, -np.inf
    scan = io.read_scan(save_volume(tmp_path / "scan.nii", array))
    assert scan.data[0, 0, 0, :3].tolist() == [5, 7, 5]
    assert "3 NaN or infinite" in info_logs.text


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".nrrd", ".mha", ".mhd"])
@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("fraction", [0, 0.02, 0.7])
def test_a_truncated_file_is_named(tmp_path, capfd, suffix, compress, fraction):
    noise = np.random.default_rng(0).integers(0, 999, (12, 12, 12), dtype=np.int16)
    path = tmp_path / f"cut{suffix}"
    sitk.WriteImage(make_itk_image(noise, make_affine()), str(path), useCompression=compress)
    largest = max(tmp_path.iterdir(), key=lambda file: file.stat().st_size)
    largest.write_bytes(largest.read_bytes()[: int(fraction * largest.stat().st_size)])
    with pytest.raises(UserError, match=f"cut{suffix}"):
        io.read_scan(path)


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd", ".mha"])
def test_a_huge_header_is_rejected_before_reading(tmp_path, suffix):
    path = save_volume(tmp_path / f"huge{suffix}", CLASSES)
    if suffix == ".nii.gz":
        header = nib.Nifti1Header()
        header.set_data_shape((30000, 30000, 30000))
        path.write_bytes(gzip.compress(header.binaryblock))
    else:
        path.write_bytes(path.read_bytes().replace(b"13 11 7", b"30000 30000 30000"))
    for read in (io.read_scan, io.read_grid, io.read_mask):
        with pytest.raises(UserError, match="over the limit of 2,000,000,000"):
            read(path)


def test_reading_nifti_loads_no_heavy_library(tmp_path):
    code = (
        "import sys; from monai_semiseg.io import MaskFormat; assert 'numpy' not in sys.modules;"
        "from monai_semiseg.io import *; read_mask(sys.argv[1], on=read_scan(sys.argv[1]));"
        "print(*{'SimpleITK', 'highdicom', 'skimage', 'torch', 'scipy.ndimage'} & set(sys.modules))"
    )
    path = save_volume(tmp_path / "scan.nii.gz", CLASSES)
    assert subprocess.check_output([sys.executable, "-c", code, path], text=True).strip() == ""
