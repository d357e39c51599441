"""Analyze pairs, MGH, HDF5 and archives."""

import zipfile

import h5py
import nibabel as nib
import numpy as np
import pytest

from monai_semiseg import io
from monai_semiseg.errors import UserError
from tests.io.builders import CLASS_TABLE, make_affine, make_label_map, save_volume

CLASSES = make_label_map()


@pytest.mark.parametrize(
    ("image_class", "name"), [(nib.AnalyzeImage, "a.img"), (nib.Nifti1Pair, "a.img"), (nib.MGHImage, "a.mgz")]
)
def test_other_nibabel_formats(tmp_path, image_class, name):
    image_class(CLASSES, make_affine()).to_filename(tmp_path / name)
    scan = io.read_scan(tmp_path)
    assert np.array_equal(scan.data[0], CLASSES)
    assert scan.grid.spacing == pytest.approx((0.8, 1.1, 2.5))
    assert np.array_equal(io.read_mask(tmp_path, on=scan).data, CLASSES)
    path = io.get_mask_path(scan.source, tmp_path)
    io.write_mask(CLASSES, scan, path, CLASS_TABLE)
    assert path.name == "a.nii.gz"
    assert np.allclose(nib.load(path).affine, nib.load(tmp_path / name).affine, atol=1e-4)


def test_header_without_its_data_file_is_named(tmp_path):
    nib.AnalyzeImage(CLASSES, make_affine()).to_filename(tmp_path / "a.img")
    (tmp_path / "a.img").unlink()
    with pytest.raises(UserError, match=r"a\.img is missing"):
        io.read_scan(tmp_path)


def test_hdf5_file_holds_a_scan_and_an_optional_label(tmp_path, info_logs):
    files = {
        "a": {"image": CLASSES + 0.5, "label": CLASSES},
        "b": {"image": CLASSES},
        "model": {"weight": [1]},
    }
    for name, arrays in files.items():
        with h5py.File(tmp_path / f"{name}.h5", "w") as file:
            file.update(arrays)
    scans, masks = io.find_scans([tmp_path]).sources, io.find_masks([tmp_path]).sources
    assert [source.name for source in (*scans, *masks)] == ["a", "b", "a"]
    scan = io.read_scan(scans[0])
    assert np.array_equal(scan.data[0], CLASSES + 0.5)
    assert np.array_equal(io.read_mask(masks[0], on=scan).data, CLASSES)
    assert not scan.has_spacing
    assert "model.h5" in info_logs.text


def test_hdf5_link_to_another_file_is_not_followed(tmp_path):
    with h5py.File(tmp_path / "other.h5", "w") as file:
        file["image"] = CLASSES
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["image"] = h5py.ExternalLink("other.h5", "image")
    with pytest.raises(UserError, match='stores no array named "image"'):
        io.read_scan(tmp_path / "a.h5")


def test_archive_is_an_error_until_it_is_unpacked(tmp_path):
    with zipfile.ZipFile(tmp_path / "case.zip", "w") as archive:
        archive.writestr("a.dcm", b"")
    assert "case.zip is an archive.\nUnpack it" in io.find_scans([tmp_path]).problems[0]
    save_volume(tmp_path / "case", CLASSES)
    assert np.array_equal(io.read_scan(tmp_path).data[0], CLASSES)
