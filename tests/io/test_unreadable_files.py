"""Headers that claim an implausible size, and valid encodings that cannot be decoded."""

import gzip
import tracemalloc
import zlib
from pathlib import Path

import nibabel as nib
import numpy as np
import pydicom
import pytest
import tifffile
from PIL import Image

from monai_semiseg import io
from monai_semiseg.errors import UserError
from tests.io.builders import make_image_dataset, make_label_map, save_dataset

CLASSES = make_label_map()
NRRD_HEADER = b"NRRD0004\ntype: uchar\ndimension: 3\nsizes: 1200 1200 1200\nencoding: %s\n\n"
METAIMAGE_HEADER = (
    b"NDims = 3\nDimSize = 1200 1200 1200\nElementType = MET_UCHAR\n"
    b"CompressedData = True\nElementDataFile = %s\n"
)


def save_oversized(path):
    """Save a file of a few hundred bytes whose header claims 1200³ voxels."""
    voxels = bytes(1000)
    header = nib.Nifti1Header()
    header.set_data_shape((1200, 1200, 1200))
    path.with_name("data.zraw").write_bytes(zlib.compress(voxels))
    contents = {
        ".nrrd": NRRD_HEADER % b"gzip" + gzip.compress(voxels),
        ".mha": METAIMAGE_HEADER % b"LOCAL" + zlib.compress(voxels),
        ".mhd": METAIMAGE_HEADER % b"data.zraw",
        ".gz": gzip.compress(header.binaryblock + voxels),
    }
    if path.suffix == ".dcm":
        return save_dataset(make_image_dataset(CLASSES, Rows=1200, Columns=1200, NumberOfFrames=1200), path)
    path.write_bytes(contents[path.suffix])
    return path


@pytest.mark.parametrize("name", ["a.nrrd", "a.mha", "a.mhd", "a.nii.gz", "a.dcm"])
def test_tiny_file_that_claims_a_large_volume_is_rejected(tmp_path, name):
    path = save_oversized(tmp_path / name)
    for read in (io.read_scan,) if name == "a.dcm" else (io.read_scan, io.read_mask):
        with pytest.raises(UserError, match=f"{name} claims 1200×1200×1200 voxels .* holds only"):
            read(path)


def test_large_constant_scan_is_rejected_without_decompressing_it(tmp_path):
    path = tmp_path / "a.nrrd"
    path.write_bytes(NRRD_HEADER % b"gzip" + gzip.compress(bytes(1200 * 1200)) * 1200)
    tracemalloc.start()
    try:
        with pytest.raises(UserError, match="claims 1200×1200×1200 voxels"):
            io.read_scan(path)
        assert tracemalloc.get_traced_memory()[1] < 100_000_000
    finally:
        tracemalloc.stop()


def assert_encoding_is_named(path, encoding):
    with pytest.raises(UserError, match=f"{path.name} is encoded as {encoding}") as error:
        io.read_scan(path)
    assert "damaged" not in str(error.value)


def test_12_bit_jpeg_extended_dicom_names_its_encoding():
    path = Path(pydicom.__file__).parent / "data/test_files/JPGExtended.dcm"
    assert_encoding_is_named(path, "JPEG Extended.* 12 bits")


def test_other_undecodable_files_name_their_encoding(tmp_path):
    (tmp_path / "a.nrrd").write_bytes(NRRD_HEADER % b"bzip2")
    assert_encoding_is_named(tmp_path / "a.nrrd", "bzip2")

    tifffile.imwrite(tmp_path / "a.tif", np.zeros((8, 8, 3), np.float32), photometric="rgb")
    assert_encoding_is_named(tmp_path / "a.tif", r"TIFF with 3 channel\(s\) of float32")

    Image.fromarray(CLASSES[..., 2]).save(tmp_path / "a.jpg")
    baseline_frame, extended_frame = b"\xff\xc0\x00\x0b\x08", b"\xff\xc1\x00\x0b\x0c"
    (tmp_path / "a.jpg").write_bytes(
        (tmp_path / "a.jpg").read_bytes().replace(baseline_frame, extended_frame)
    )
    assert_encoding_is_named(tmp_path / "a.jpg", "12-bit JPEG")
