"""``semiseg predict`` against dense windows: ``python -m benchmarks.predict DATASET VNET_RUN RUN...``.

The baseline is the papers' protocol: the V-Net of ``VNET_RUN`` in float32 and the default memory format, in
sliding windows of 112×112×80 at strides 18/18/4. Each measurement is a process that reads the dataset's test
images and writes their masks.
"""

import sys
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.timing import SEMISEG, format_ratio, run_python
from monai_semiseg import evaluate

BASELINE_OVERRIDES: dict[str, Any] = {
    "patch": [112, 112, 80],
    "inferer::stride": [18, 18, 4],
    "precision": "float32",
}


def predict_baseline(run_dir: str, image_dir: str, output_dir: str) -> None:
    from unittest import mock

    import torch
    from monai import bundle

    with (
        mock.patch(
            "monai_semiseg.engine.precision._get_channels_last_format", lambda _: torch.contiguous_format
        ),
        mock.patch("monai_semiseg.inference.model.fuse_batch_norms", torch.nn.Module.eval),
    ):
        config_file = str(Path(run_dir, "configs", "inference.json"))
        bundle.run(config_file=config_file, inputs=[image_dir], output_dir=output_dir, **BASELINE_OVERRIDES)


def compare_with_baseline(dataset_dir: Path, run_dirs: list[str], output_dir: Path) -> None:
    image_dir, baseline_dir = dataset_dir / "imagesTs", output_dir / "baseline"
    mask_dirs = {run_dir: output_dir / str(index) for index, run_dir in enumerate(run_dirs)}

    def time_runs() -> dict[str, float]:
        return {
            run_dir: run_python(*SEMISEG, "predict", run_dir, image_dir, "--out", mask_dir).seconds
            for run_dir, mask_dir in mask_dirs.items()
        }

    def format_dice(mask_dir: Path) -> str:
        return f"{100 * evaluate(mask_dir, dataset_dir / 'labelsTs').summary.dice:.2f}"

    seconds_before = time_runs()
    baseline = run_python("-m", "benchmarks.predict", "--baseline", run_dirs[0], image_dir, baseline_dir)
    seconds_after = time_runs()
    for run_dir, mask_dir in mask_dirs.items():
        seconds = fmean([seconds_before[run_dir], seconds_after[run_dir]])
        ratio = format_ratio(run_dir, seconds, baseline.seconds)
        print(f"{ratio}; Dice {format_dice(mask_dir)} against {format_dice(baseline_dir)}")


if __name__ == "__main__":
    if sys.argv[1] == "--baseline":
        predict_baseline(*sys.argv[2:])
    else:
        with TemporaryDirectory() as directory:
            compare_with_baseline(Path(sys.argv[1]), sys.argv[2:], Path(directory))
