"""``results.json``, and the tables of ``results.md`` that follow from it."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from statistics import mean

import numpy as np

from benchmarks.experiments import EXPERIMENTS, TASKS, Experiment
from monai_semiseg.evaluation.comparison import CaseDice, compare_scores
from monai_semiseg.files import write_text

TrainingSummary = tuple[str, int, int]
"""The method that ran, its steps and its seconds."""


@dataclass(frozen=True, kw_only=True)
class Result(Experiment):
    machine: str
    trained: TrainingSummary
    scores: dict[str, float]
    patients: list[float]
    """The Dice of each, in the order of the test list."""


Groups = dict[tuple[Experiment, str], list[Result]]
"""The seeds of each experiment on each machine."""


def read_results(docs_dir: Path) -> dict[str, Result]:
    file = docs_dir / "results.json"
    results = [Result(**entry) for entry in json.loads(file.read_bytes())] if file.exists() else []
    return {result.name: result for result in results}


def is_pending(docs_dir: Path, experiment: Experiment) -> bool:
    """Whether it is still to run. Where ``auto`` chose its method, that run stands for both."""
    results = read_results(docs_dir)
    auto = results.get(replace(experiment, method="auto").name)
    return experiment.name not in results and not (auto and auto.trained[0] == experiment.method)


def group_results(results: dict[str, Result]) -> Groups:
    groups = defaultdict(list)
    for experiment in sorted(EXPERIMENTS, key=lambda value: list(TASKS).index(value.task)):
        if result := results.get(experiment.name):
            groups[replace(experiment, seed=0), result.machine].append(result)
    return dict(groups)


def _format_dice(seeds: list[Result]) -> str:
    seed_dice = [100 * result.scores["dice"] for result in seeds]
    return f"{mean(seed_dice):.2f}" + (
        f" ({', '.join(f'{value:.2f}' for value in seed_dice)})" if seed_dice[1:] else ""
    )


def _format_method(experiment: Experiment) -> str:
    return f"`{experiment.method}`" + (f" on `{experiment.backbone}`" if experiment.backbone else "")


def _format_gain(base: list[Result] | None, seeds: list[Result]) -> str:
    """The difference in Dice, paired by patient, with its 95% interval."""
    if not base or base is seeds:
        return ""
    score_lists = (
        [
            CaseDice(name="", patient=str(index), digest=str(index), dice=dice)
            for index, dice in enumerate(np.mean([result.patients for result in results], 0))
        ]
        for results in (base, seeds)
    )
    comparison = compare_scores(*score_lists, ("base", "run"))
    interval = (
        " ({:+.2f} to {:+.2f})".format(*100 * np.array(comparison.interval)) if comparison.interval else ""
    )
    return f"{100 * comparison.difference:+.2f}{interval}"


def _format_tables(header: Sequence[str], rows: Iterable[tuple[str, Sequence[object]]]) -> str:
    """One table for each machine."""
    by_machine = defaultdict(lambda: [header, ["---"] * len(header)])
    for machine, row in rows:
        by_machine[machine].append(row)
    return "\n".join(
        f"On {machine}:\n\n" + "".join(f"| {' | '.join(map(str, row))} |\n" for row in table)
        for machine, table in by_machine.items()
    )


def _format_main_table(groups: Groups) -> str:
    def format_row(experiment: Experiment, machine: str, seeds: list[Result]) -> list[object]:
        task = TASKS[experiment.task]
        steps = round(mean(result.trained[1] for result in seeds))
        jaccard, *distances = (mean(r.scores[key] for r in seeds) for key in ("jaccard", "hd95", "asd"))
        return [
            *(task.title, _format_method(experiment), experiment.minutes, steps, _format_dice(seeds)),
            *(f"{value:.2f}" for value in (100 * jaccard, *distances)),
            _format_gain(groups.get((replace(experiment, method="supervised"), machine)), seeds),
            task.published or "",
        ]

    header = (
        "Task",
        "Method",
        "Minutes",
        "Steps",
        "Dice",
        "Jaccard",
        "95HD",
        "ASD",
        "Over `supervised`",
        "Best published",
    )
    rows = (
        (m, format_row(e, m, seeds)) for (e, m), seeds in groups.items() if e.minutes == TASKS[e.task].minutes
    )
    return _format_tables(header, rows)


def _format_short_table(groups: Groups) -> str:
    def format_row(experiment: Experiment, machine: str, seeds: list[Result]) -> list[object]:
        gain = _format_gain(groups.get((replace(experiment, method="supervised"), machine)), seeds)
        method, steps, _ = seeds[0].trained
        return [
            TASKS[experiment.task].title,
            experiment.minutes,
            f"`{method}`",
            steps,
            _format_dice(seeds),
            gain,
        ]

    rows = (
        (m, format_row(e, m, seeds))
        for (e, m), seeds in groups.items()
        if e.minutes and e.minutes != TASKS[e.task].minutes
        if e.method == "auto" or (replace(e, method="auto"), m) not in groups
    )
    return _format_tables(("Task", "Minutes", "Method", "Steps", "Dice", "Over `supervised`"), rows)


def _format_ablation_table(groups: Groups) -> str:
    def format_row(experiment: Experiment, machine: str, seeds: list[Result]) -> list[object]:
        full_method = groups.get((replace(experiment, ablation=None), machine))
        form = f"`{experiment.ablation}`" if experiment.ablation else "whole"
        title = TASKS[experiment.task].title
        return [
            title,
            f"`{experiment.method}`",
            experiment.steps,
            form,
            _format_dice(seeds),
            _format_gain(full_method, seeds),
        ]

    rows = ((m, format_row(e, m, seeds)) for (e, m), seeds in groups.items() if e.steps)
    return _format_tables(("Task", "Method", "Steps", "Form", "Dice", "Against the whole"), rows)


def write_results(docs_dir: Path, *new: Result) -> None:
    """Save the ``new`` results with the others, and fill each ``<!-- NAME -->`` to ``<!-- end -->``."""
    results = read_results(docs_dir) | {result.name: result for result in new}
    entries = ",\n".join(json.dumps(asdict(result)) for result in results.values())
    write_text(docs_dir / "results.json", f"[\n{entries}\n]\n")
    groups, page = group_results(results), docs_dir / "results.md"
    text = page.read_text(encoding="utf-8")
    for name, table in (
        ("results", _format_main_table),
        ("short", _format_short_table),
        ("ablations", _format_ablation_table),
    ):
        filled = table(groups) or "None has been run.\n"
        text = re.sub(rf"(?s)(?<=<!-- {name} -->\n).*?(?=<!-- end -->)", f"\n{filled}\n", text, count=1)
    write_text(page, text)
