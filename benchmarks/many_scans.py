"""Training on 100 and on 1,000 unlabeled scans of LA's size: ``python -m benchmarks.many_scans``."""

import os
import sys
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import psutil

from benchmarks import synthetic
from benchmarks.timing import run_python
from monai_semiseg.dataset import Dataset

UNLABELED_COUNTS = (1000, 100)
"""In descending order, because each measurement truncates the dataset's list."""


def measure_training(dataset_dir: Path, unlabeled_count: int, step_count: int = 100) -> str:
    # Imported here, so that the parent process does not hold torch in memory.
    from ignite.engine import Events

    from benchmarks.step import CPU_CORE_MINUTES, build_trainer, time_steps
    from monai_semiseg.recipes.methods import get_method
    from monai_semiseg.recipes.planner import plan_recipe

    manifest = Dataset.open(dataset_dir).manifest
    manifest = manifest.model_copy(update={"unlabeled": manifest.unlabeled[:unlabeled_count]})
    manifest.write(dataset_dir / "dataset.json")
    recipe = plan_recipe(Dataset.open(dataset_dir), get_method("scdseg"), CPU_CORE_MINUTES)
    trainer = build_trainer(recipe, dataset_dir, step_count, "cpu")
    private_bytes: list[int] = []

    def record_private_memory() -> None:
        memory = psutil.Process().memory_info()
        private_bytes.append(memory.rss - memory.shared)

    # The trainer returns freed memory to the operating system when it finishes, so read it before that.
    trainer.add_event_handler(Events.ITERATION_COMPLETED, record_private_memory)
    seconds = median(sum(stages.values()) for stages in time_steps(trainer))
    return (
        f"{unlabeled_count} scans: {seconds:.3f} s a step, {private_bytes[-1] / 1e9:.2f} GB of private memory"
    )


if __name__ == "__main__":
    if sys.argv[1:]:
        print(measure_training(Path(sys.argv[1]), int(sys.argv[2])))
    else:
        with TemporaryDirectory() as directory:
            os.environ["SEMISEG_CACHE"] = directory
            dataset_dir = Path(directory, "data")
            synthetic.make_dataset(dataset_dir, synthetic.LA, unlabeled_count=UNLABELED_COUNTS[0])
            for unlabeled_count in UNLABELED_COUNTS:
                result = run_python("-m", "benchmarks.many_scans", dataset_dir, unlabeled_count)
                print(result.output.splitlines()[-1], flush=True)
