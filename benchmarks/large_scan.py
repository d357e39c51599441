"""The peak memory of predicting 512×512×600 voxels: ``python -m benchmarks.large_scan [NUM_CLASSES...]``.

The target spacing equals the scan's, which is the worst case: a coarser one needs less memory.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import synthetic
from benchmarks.timing import SEMISEG, run_python

SHAPE, SPACING = (512, 512, 600), (1.0, 1.0, 1.0)
TRAIN_OPTIONS = ("--steps", 100, "--set", "grid.spacing=1,1,1", "--set", "patch=48,48,48")
WRITE_SCAN_SCRIPT = """
import pathlib, sys
from benchmarks import large_scan, synthetic
from monai_semiseg.io.nifti import write_nifti
case = synthetic.make_shell_case(9, large_scan.SHAPE, large_scan.SPACING, int(sys.argv[1]))
write_nifti(case.image, case.grid, pathlib.Path(sys.argv[2]))
"""
"""Runs in a subprocess, because the peak memory of a child includes that of its parent."""


def measure_peak_memory(num_classes: int, directory: Path) -> str:
    case_spec = synthetic.CaseSpec((96, 96, 96), SPACING, num_classes)
    dataset_dir = synthetic.make_dataset(directory / "data", case_spec, unlabeled_count=0)
    run_dir, scan_path = directory / "run", directory / "scan.nii.gz"
    run_python(*SEMISEG, "train", dataset_dir, "--out", run_dir, *TRAIN_OPTIONS, SEMISEG_CACHE=str(directory))
    run_python("-c", WRITE_SCAN_SCRIPT, num_classes, scan_path)
    result = run_python(*SEMISEG, "predict", run_dir, scan_path, "--out", directory / "masks")
    return f"{num_classes} classes: {result.peak_gb:.2f} GB at peak, {result.seconds:.0f} s"


if __name__ == "__main__":
    for num_classes in map(int, sys.argv[1:] or ("2", "30")):
        with TemporaryDirectory() as directory:
            print(measure_peak_memory(num_classes, Path(directory)), flush=True)
