"""Quality flags on the worst tenth of the held-out cases: ``python -m benchmarks.flags RUN...``."""

import csv
import math
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from monai_semiseg import predict
from monai_semiseg.dataset import Dataset
from monai_semiseg.runs import Run


def predict_volume_rows(run: Run, images: list[Path]) -> list[dict[str, str]]:
    """Return the rows of the ``volumes.csv`` that ``run`` writes for ``images``."""
    with TemporaryDirectory() as output_dir:
        predict(run, images, output_dir)
        with Path(output_dir, "volumes.csv").open(encoding="utf-8-sig") as file:
            return list(csv.DictReader(file))


def measure_flag_recall(run: Run) -> str:
    true_dice = {case.name: case.dice for case in run.read_finished_record().scores if case.dice is not None}
    dataset = Dataset.open(run.locate_dataset())
    cases = [case for _, case in dataset.manifest.iter_cases() if case.name in true_dice]
    rows = predict_volume_rows(run, [dataset.root / case.image for case in cases])
    flagged_cases = {row["case"] for row in rows if row["check"]}

    decile_size = math.ceil(len(true_dice) / 10)
    worst_cases = set(sorted(true_dice, key=true_dice.__getitem__)[:decile_size])
    # There is one row per class, so sorting ranks each case by its lowest expected_dice.
    sorted_rows = sorted(rows, key=lambda row: float(row["expected_dice"]))
    most_uncertain_cases = set(list(dict.fromkeys(row["case"] for row in sorted_rows))[:decile_size])
    return (
        f"{run.root}: {len(flagged_cases)} of {len(true_dice)} cases are flagged, and include "
        f"{len(flagged_cases & worst_cases)} of the worst {decile_size}. The {decile_size} with the lowest "
        f"expected_dice include {len(most_uncertain_cases & worst_cases)}."
    )


if __name__ == "__main__":
    for run_dir in sys.argv[1:]:
        print(measure_flag_recall(Run(Path(run_dir))))
