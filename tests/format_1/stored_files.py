"""Readers of the format-1 fixtures that do not depend on the package."""

import json

import nibabel
import numpy as np
from PIL import Image

MAX_DIFFERENT_VOXELS = 2
"""Another CPU's float32 kernels can change the argmax of a voxel on a boundary."""


def read_json(path):
    return json.loads(path.read_text(encoding="utf-8"))


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def find_changed_files(contents):
    return [path for path, content in contents.items() if path.read_bytes() != content]


def read_voxels(path):
    return np.asarray(Image.open(path) if path.suffix == ".png" else nibabel.load(path).dataobj)


def find_expected_mask(root, run_name):
    [path] = [*(root / "masks" / run_name).glob("*.nii.gz"), *(root / "masks" / run_name).glob("*.png")]
    return path


def assert_same_mask(actual_path, expected_path, tolerance=MAX_DIFFERENT_VOXELS):
    actual, expected = read_voxels(actual_path), read_voxels(expected_path)
    assert np.unique(expected).tolist() == [0, 2, 4]
    assert actual.shape == expected.shape
    assert np.count_nonzero(actual != expected) <= tolerance
    if expected_path.suffix != ".png":
        np.testing.assert_allclose(nibabel.load(actual_path).affine, nibabel.load(expected_path).affine)
