"""``semiseg suggest`` against random selection: ``python -m benchmarks.suggest DATASET``.

The dataset's training cases must all be labeled. For each seed, a model trains on two of them, and forty more
form the unlabeled pool. Two of the pool are then labeled, and a new model is scored on the held-out cases.
"""

import random
import sys
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

from monai_semiseg import suggest, train
from monai_semiseg.dataset import Case, Dataset
from monai_semiseg.runs import Run

INITIAL_COUNT, ADDED_COUNT, POOL_SIZE, STEP_COUNT = 2, 2, 40, 150
_NO_LABEL = {"label": None, "label_sha256": None, "voxels": None}


def train_subset(dataset: Dataset, directory: Path, labeled: list[Case], pool: list[Case], seed: int) -> Run:
    """Train on ``labeled``, in a linked copy of ``dataset`` where the rest of ``pool`` is unlabeled."""
    subset_dir = directory / "data"
    subset_dir.mkdir(parents=True)
    for subdirectory in filter(Path.is_dir, dataset.root.resolve().iterdir()):
        (subset_dir / subdirectory.name).symlink_to(subdirectory)
    unlabeled = [case.model_copy(update=_NO_LABEL) for case in pool if case not in labeled]
    manifest = dataset.manifest.model_copy(update={"training": labeled, "unlabeled": unlabeled})
    manifest.write(subset_dir / "dataset.json")
    return train(subset_dir, directory / "run", method="supervised", steps=STEP_COUNT, seed=seed)


def train_selections(dataset: Dataset, directory: Path, seed: int) -> dict[str, Run]:
    """Return the initial run, and one run for each way to select the added cases."""
    cases = random.Random(seed).sample(dataset.training, INITIAL_COUNT + POOL_SIZE)
    initial_cases, pool = cases[:INITIAL_COUNT], cases[INITIAL_COUNT:]
    initial_run = train_subset(dataset, directory / "initial", initial_cases, pool, seed)
    suggested_names = {suggestion.name for suggestion in suggest(initial_run, count=ADDED_COUNT)}
    selections = {
        "random": pool[:ADDED_COUNT],
        "suggest": [case for case in pool if case.name in suggested_names],
    }
    return {"initial": initial_run} | {
        name: train_subset(dataset, directory / name, initial_cases + added_cases, pool, seed)
        for name, added_cases in selections.items()
    }


def compute_mean_dice(run: Run) -> float:
    return fmean(case.dice for case in run.read_finished_record().scores if case.dice is not None)


if __name__ == "__main__":
    for seed in range(3):
        with TemporaryDirectory() as directory:
            runs = train_selections(Dataset.open(sys.argv[1]), Path(directory), seed)
            scores = [f"{name} {100 * compute_mean_dice(run):.2f}" for name, run in runs.items()]
        print(f"seed {seed}:", ", ".join(scores))
