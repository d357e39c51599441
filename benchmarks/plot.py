"""The plot of Dice against minutes."""

from collections import defaultdict
from pathlib import Path
from statistics import mean

from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from benchmarks.experiments import TASKS
from benchmarks.tables import Groups

_STYLES = {
    "auto": {"marker": "o"},
    "supervised": {"marker": "x", "linestyle": ":"},
    "lrgcf": {"marker": "s"},
    "scdseg": {"marker": "^"},
}


def plot_dice_by_minutes(groups: Groups, path: Path) -> None:
    """A panel for each task that has a run of some minutes."""
    curves = defaultdict(lambda: defaultdict(list))
    for (experiment, machine), seeds in groups.items():
        dice = 100 * mean(result.scores["dice"] for result in seeds)
        if experiment.minutes and experiment.method in _STYLES:
            curves[experiment.task][experiment.method, machine, experiment.backbone].append(
                (experiment.minutes, dice)
            )
    colors = {method: f"C{index}" for index, method in enumerate(_STYLES)}
    figure = Figure(figsize=(10, 5.5), layout="constrained")
    for index, (task, lines) in enumerate(curves.items(), start=1):
        axes = figure.add_subplot(2, (len(curves) + 1) // 2, index)
        for (method, *_), points in lines.items():
            axes.plot(*zip(*sorted(points), strict=True), color=colors[method], **_STYLES[method])
        if published := TASKS[task].published:
            axes.axhline(published, color="grey", linestyle="--")
        axes.set(title=TASKS[task].title, xscale="log", xlim=(0.8, 25))
        axes.set_xticks(ticks := [1, 2, 5, 10, 20], map(str, ticks))
        axes.grid(alpha=0.3)
    figure.supxlabel("Minutes of training")
    figure.supylabel("Dice on the test cases")
    legend_handles = [
        Line2D([], [], label=method, color=colors[method], **style) for method, style in _STYLES.items()
    ]
    legend_handles.append(Line2D([], [], label="best published", color="grey", linestyle="--"))
    figure.legend(handles=legend_handles, loc="outside upper center", ncols=len(legend_handles))
    figure.savefig(path, dpi=100)
