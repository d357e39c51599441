"""A training step against plain PyTorch: ``python -m benchmarks.step [NAME...] [--set KEY=JSON]``.

A name is a paper's preset, or a method in its planned form. The baseline is the same network and losses in
eager float32, in the default memory format, with naive attention and the allocator's default settings.
"""

import argparse
import json
import time
from collections import defaultdict
from contextlib import ExitStack, nullcontext
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import NamedTuple
from unittest import mock

import torch
from ignite.engine import Events
from monai.engines import IterationEvents

from benchmarks import synthetic
from benchmarks.timing import format_ratio, run_python
from monai_semiseg.bundle import TrainingJob
from monai_semiseg.dataset import Dataset
from monai_semiseg.engine import SemiSupervisedTrainer
from monai_semiseg.networks.attention import compute_naive_attention
from monai_semiseg.recipes.methods import get_method
from monai_semiseg.recipes.planner import plan_recipe
from monai_semiseg.recipes.presets import PRESETS
from monai_semiseg.recipes.recipe import Recipe
from monai_semiseg.training import DEFAULT_MINUTES, GPU_CORES

CPU_CORE_MINUTES = 20.0
"""The budget of a planned recipe on a CPU: ten minutes on two cores."""
BASELINE_PATCHES = {
    "engine.precision._get_channels_last_format": lambda _: torch.contiguous_format,
    "engine.trainer.reuse_freed_memory": nullcontext,
    "networks.swin.compute_attention": lambda *arguments: compute_naive_attention(*arguments)[0],
}
"""The replacements, by name under ``monai_semiseg``, that disable each optimization."""


class Measurement(NamedTuple):
    stage_seconds: dict[str, float]
    """The median time of each stage of a step."""
    peak_gb: float
    """GPU memory on a GPU, and otherwise the process's resident memory."""

    @property
    def seconds(self) -> float:
        return sum(self.stage_seconds.values())


def build_trainer(recipe: Recipe, dataset_dir: Path, step_count: int, device: str) -> SemiSupervisedTrainer:
    """Return a trainer of the recipe's phase with the most unlabeled patches, with its cases preprocessed."""
    phase = max(recipe.phases, key=lambda phase: phase.unlabeled)
    recipe = recipe.model_copy(update={"phases": (phase.model_copy(update={"start": 0}),)})
    # The job is never run, so it writes nothing to its output directory.
    job = TrainingJob(dataset_dir, dataset_dir / "unused", recipe, device=device, max_steps=step_count)
    trainer, _ = job.build_trainer()
    for cached_dataset in (trainer.batches.labeled, trainer.batches.unlabeled):
        cached_dataset.prepare("Preprocessing")
    return trainer


def time_steps(trainer: SemiSupervisedTrainer) -> list[dict[str, float]]:
    """Run ``trainer``, and return the seconds of each step by stage."""
    steps: list[dict[str, float]] = []
    current_stage, stage_start = "other", 0.0

    def start_stage(stage: str) -> None:
        nonlocal current_stage, stage_start
        if trainer.state.device.type == "cuda":
            torch.cuda.synchronize()
        now = time.perf_counter()
        if steps:
            steps[-1][current_stage] += now - stage_start
        current_stage, stage_start = stage, now

    def start_step() -> None:
        start_stage("batch")
        steps.append(defaultdict(float))

    def start_losses(_network: object, _inputs: object, outputs: object) -> None:
        start_stage("losses")
        for output in outputs.values() if isinstance(outputs, dict) else [outputs]:
            if isinstance(output, torch.Tensor) and output.requires_grad:
                output.register_hook(lambda _: start_stage("network"))  # The losses' backward pass is done.

    trainer.network.register_forward_pre_hook(lambda *_: start_stage("network"))
    trainer.network.register_forward_hook(start_losses)
    trainer.add_event_handler(Events.ITERATION_STARTED, start_step)
    trainer.add_event_handler(IterationEvents.BACKWARD_COMPLETED, lambda: start_stage("optimizer"))
    trainer.add_event_handler(Events.ITERATION_COMPLETED, lambda: start_stage("other"))
    trainer.run()
    return steps


def make_recipe(name: str, options: argparse.Namespace) -> Recipe:
    if name in PRESETS:
        recipe = PRESETS[name].recipe
    else:
        core_minutes = CPU_CORE_MINUTES if options.device == "cpu" else GPU_CORES * DEFAULT_MINUTES
        recipe = plan_recipe(Dataset.open(options.dataset_dir), get_method(name), core_minutes)
    assignments = (setting.split("=", 1) for setting in options.set)
    return recipe.with_overrides({key: json.loads(value) for key, value in assignments})


def measure_variant(name: str, options: argparse.Namespace) -> Measurement:
    """Measure ``options.variant`` in this process. ``peak_gb`` is 0 on a CPU."""
    recipe, is_cpu = make_recipe(name, options), options.device == "cpu"
    step_count = options.steps or (3 if name in PRESETS and is_cpu else 30)
    with ExitStack() as stack:
        if options.variant == "baseline":
            recipe = recipe.with_overrides({"precision": "float32"})
            for target, replacement in BASELINE_PATCHES.items():
                stack.enter_context(mock.patch(f"monai_semiseg.{target}", replacement))
        steps = time_steps(build_trainer(recipe, options.dataset_dir, step_count, options.device))[1:]
    stage_seconds = {stage: median(step[stage] for step in steps) for stage in steps[0]}
    return Measurement(stage_seconds, 0.0 if is_cpu else torch.cuda.max_memory_allocated() / 1e9)


def run_variant(name: str, variant: str, dataset_dir: Path, options: argparse.Namespace) -> Measurement:
    """Measure ``variant`` in a subprocess, with the cache beside ``dataset_dir``."""
    arguments = [
        *(f"--variant={variant}", f"--dataset-dir={dataset_dir}"),
        *(f"--device={options.device}", f"--steps={options.steps}"),
        *(f"--set={setting}" for setting in options.set),
    ]
    result = run_python("-m", "benchmarks.step", name, *arguments, SEMISEG_CACHE=str(dataset_dir.parent))
    stage_seconds, gpu_gb = json.loads(result.output.splitlines()[-1])
    return Measurement(stage_seconds, gpu_gb or result.peak_gb)


def compare_with_baseline(name: str, options: argparse.Namespace) -> str:
    case_spec = synthetic.ACDC if name.startswith("lrgcf") or options.slices else synthetic.LA
    optimized, baseline = [], []
    with TemporaryDirectory() as directory:
        dataset_dir = synthetic.make_dataset(Path(directory, "data"), case_spec)
        for _ in range(options.rounds):
            optimized.append(run_variant(name, "optimized", dataset_dir, options))
            baseline.append(run_variant(name, "baseline", dataset_dir, options))
    median_seconds = (median(result.seconds for result in results) for results in (optimized, baseline))
    last = optimized[-1]
    fractions = (f"{stage} {seconds / last.seconds:.0%}" for stage, seconds in last.stage_seconds.items())
    return (
        f"{format_ratio(name, *median_seconds)}, in {last.peak_gb:.1f} GB against "
        f"{baseline[-1].peak_gb:.1f} GB; {', '.join(fractions)}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["supervised", "scdseg", "lrgcf"])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--steps", type=int, default=0, help="The first one is not counted.")
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--slices", action="store_true", help="Plan for anisotropic scans, in 2D.")
    parser.add_argument("--variant", choices=["optimized", "baseline"], help=argparse.SUPPRESS)
    parser.add_argument("--dataset-dir", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    for name in options.names:
        if options.variant:
            print(json.dumps(measure_variant(name, options)))
        else:
            print(compare_with_baseline(name, options), flush=True)
