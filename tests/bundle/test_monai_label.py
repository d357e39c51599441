"""A run predicts through the task of MONAI Label's stock ``monaibundle`` app."""

import sys
from importlib.util import find_spec
from unittest.mock import MagicMock

import nibabel as nib
import numpy as np
import pytest

from tests.cases import compute_dice, make_sphere_case


def test_the_stock_task_writes_a_mask_on_the_grid_of_the_scan(volume_run, tmp_path, monkeypatch):
    pytest.importorskip("monailabel")
    if not find_spec("torchvision"):  # MONAI Label imports it for a transform that this task does not use.
        for name in ("torchvision", "torchvision.utils"):
            monkeypatch.setitem(sys.modules, name, MagicMock())
    from monailabel.tasks.infer.bundle import BundleInferTask

    case = make_sphere_case(50)
    scan, reference = (
        nib.Nifti1Image(array, case.grid.affine).as_reoriented(np.array([[1, -1], [2, 1], [0, -1]]))
        for array in (case.image, case.label)
    )
    nib.save(scan, tmp_path / "scan.nii")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    task = BundleInferTask(str(volume_run.root), {}, load_strict=True)
    mask_file, _ = task({"image": str(tmp_path / "scan.nii"), "device": "cpu"})
    mask = nib.load(mask_file)
    assert np.allclose(mask.affine, scan.affine)
    assert compute_dice(mask.get_fdata(), reference.get_fdata()) > 0.9
    assert not (volume_run.root / "masks").exists()
