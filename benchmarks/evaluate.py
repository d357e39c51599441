"""``semiseg evaluate`` against medpy: ``python -m benchmarks.evaluate PREDICTION_DIR REFERENCE_DIR``.

Both directories hold NIfTI masks of one class, under the same names.
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import nibabel as nib
import numpy as np
from medpy.metric import binary

from benchmarks.timing import SEMISEG, format_ratio, run_python, time_alternately

MaskPair = tuple[np.ndarray, np.ndarray, tuple[float, ...]]
"""A prediction, its reference and their spacing."""


def read_mask_pairs(prediction_dir: str, reference_dir: str) -> Iterator[MaskPair]:
    for path in sorted(Path(prediction_dir).glob("*.nii.gz")):
        prediction = nib.Nifti1Image.from_filename(path)
        reference = nib.Nifti1Image.from_filename(Path(reference_dir, path.name))
        yield np.asarray(prediction.dataobj), np.asarray(reference.dataobj), reference.header.get_zooms()


def score_with_medpy(pair: MaskPair) -> list[float]:
    return [binary.dc(*pair[:2]), binary.jc(*pair[:2]), binary.hd95(*pair), binary.asd(*pair)]


def compare_computation(pairs: list[MaskPair]) -> str:
    # Imported here, so that the medpy process does not pay for it.
    from monai_semiseg.evaluation.metrics import METRICS, score_case

    actual: list[list[float]] = []
    expected: list[list[float]] = []

    def score_with_semiseg(pair: MaskPair) -> list[float]:
        [metrics] = score_case("", *pair, [1])
        return [getattr(metrics, name) for name in METRICS]

    seconds = time_alternately(
        2,
        semiseg=lambda: actual.extend(map(score_with_semiseg, pairs)),
        medpy=lambda: expected.extend(map(score_with_medpy, pairs)),
    )
    np.testing.assert_allclose(actual, expected, rtol=1e-6)
    return format_ratio(f"Equal metrics for {len(pairs)} cases", seconds["semiseg"], seconds["medpy"])


def compare_commands(*directories: str) -> str:
    with TemporaryDirectory() as output_dir:
        csv_path = Path(output_dir, "metrics.csv")
        seconds = time_alternately(
            2,
            semiseg=lambda: run_python(*SEMISEG, "evaluate", *directories, "--out", csv_path),
            medpy=lambda: run_python("-m", "benchmarks.evaluate", "--medpy", *directories),
        )
    return format_ratio("With startup and reading", seconds["semiseg"], seconds["medpy"])


if __name__ == "__main__":
    if sys.argv[1] == "--medpy":
        print([score_with_medpy(pair) for pair in read_mask_pairs(*sys.argv[2:])])
    else:
        print(compare_computation(list(read_mask_pairs(*sys.argv[1:]))))
        print(compare_commands(*sys.argv[1:]))
