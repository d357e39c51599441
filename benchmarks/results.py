"""Train and score what ``docs/results.json`` lacks: ``python -m benchmarks.results DATA [PATTERN...]``.

``DATA`` holds a dataset for each task. Patterns, such as ``'la8-auto-*'``, choose runs by name. An
interrupted run resumes. The tables and the plot of ``docs/results.md`` are written after each run.
"""

import argparse
import platform
import re
from collections import defaultdict
from dataclasses import asdict
from fnmatch import fnmatch
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory

import torch

from benchmarks import tables
from benchmarks.experiments import EXPERIMENTS, Experiment
from benchmarks.plot import plot_dice_by_minutes
from benchmarks.timing import SEMISEG, run_python
from monai_semiseg import evaluate, predict
from monai_semiseg.dataset import Dataset
from monai_semiseg.engine.precision import get_autocast_dtype
from monai_semiseg.evaluation.metrics import METRICS, summarize_metrics
from monai_semiseg.runs import Run


def describe_machine() -> str:
    """Runs of equal minutes compare only on one kind of machine."""
    info = Path("/proc/cpuinfo")
    match = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    dtype = str(get_autocast_dtype(torch.device("cpu"))).removeprefix("torch.")
    cores = f"{count} cores" if (count := torch.get_num_threads()) > 1 else "1 core"
    return f"{cores} of {match[1] if match else platform.machine()}, {dtype}"


def train_semiseg(experiment: Experiment, dataset: Dataset, directory: Path) -> tables.TrainingSummary:
    """Train with a cold cache, and predict the test cases into ``directory/masks``."""
    with TemporaryDirectory() as cache:
        options = ("--out", directory, "--device=cpu", *experiment.options)
        run_python(*SEMISEG, "train", dataset.root, *options, SEMISEG_CACHE=cache)
    predict(directory, dataset.root, directory / "masks", device="cpu")
    record = Run(directory).read_finished_record()
    return record.recipe.method, record.steps, round(record.seconds)


def run_experiment(experiment: Experiment, dataset: Dataset, directory: Path) -> tables.Result:
    """Train, then score the last checkpoint on the test cases, in voxels."""
    trained = train_semiseg(experiment, dataset, directory)
    evaluation = evaluate(directory / "masks", dataset.root / "labelsTs", units="voxel")
    if evaluation.problems:
        raise SystemExit("\n".join(evaluation.problems))
    patients = defaultdict(list)
    for case in dataset.test:
        patients[case.patient].append(
            summarize_metrics(s for s in evaluation.scores if s.case == case.name).dice
        )
    return tables.Result(
        **asdict(experiment),
        machine=describe_machine(),
        trained=trained,
        scores={metric: round(getattr(evaluation.summary, metric), 5) for metric in METRICS},
        patients=[round(mean(scores), 4) for scores in patients.values()],
    )


def publish_results(docs_dir: Path, *new: tables.Result) -> None:
    tables.write_results(docs_dir, *new)
    plot_dice_by_minutes(
        tables.group_results(tables.read_results(docs_dir)), docs_dir / "images" / "dice-by-minutes.png"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("patterns", nargs="*", default=["*"])
    parser.add_argument("--runs", type=Path, default=Path("runs/results"))
    parser.add_argument("--docs", type=Path, default=Path("docs"))
    options = parser.parse_args()
    for experiment in EXPERIMENTS:
        name = experiment.name
        if any(fnmatch(name, p) for p in options.patterns) and tables.is_pending(options.docs, experiment):
            result = run_experiment(
                experiment, Dataset.open(options.data / experiment.task), options.runs / name
            )
            print(name, result.trained, result.scores, flush=True)
            publish_results(options.docs, result)
    publish_results(options.docs)
