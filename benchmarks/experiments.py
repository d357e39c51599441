"""The runs behind the tables of results, and the published scores beside them."""

from dataclasses import dataclass

from monai_semiseg.recipes.methods import get_method


@dataclass(frozen=True)
class Task:
    title: str
    minutes: int
    seeds: int = 1
    published: float | None = None
    """The best published Dice."""
    paper_method: str | None = None
    """The method whose paper has this task, or one like it."""
    backbone: str | None = None
    """The backbone of ``paper_method`` and of the supervised run that it is compared with."""


TASKS = {
    "la8": Task("LA, 8 labeled", 20, seeds=3, published=92.35, paper_method="scdseg"),
    "la4": Task("LA, 4 labeled", 20, published=90.35, paper_method="scdseg"),
    "brats25": Task("BraTS 2019, 25 labeled", 20, published=86.25, paper_method="scdseg"),
    "brats50": Task("BraTS 2019, 50 labeled", 20, published=86.86, paper_method="scdseg"),
    "acdc7": Task("ACDC, 7 patients", 20, seeds=3, published=90.92, paper_method="lrgcf"),
    "acdc3": Task("ACDC, 3 patients", 20, published=89.46),
    "hippocampus4": Task("Hippocampus, 4 labeled", 10),
    "isic20": Task("ISIC subset, 20 labeled", 10, paper_method="lrgcf", backbone="dinov2"),
    "busi52": Task("BUSI, 52 labeled", 10, published=75.57, paper_method="lrgcf", backbone="dinov2"),
    "brats4": Task("BraTS subset, 4 labeled", 5),
}
"""By the name of the dataset's directory."""


@dataclass(frozen=True)
class Experiment:
    """One run, of some ``minutes`` or of some ``steps``."""

    task: str
    method: str
    minutes: float | None = None
    steps: int | None = None
    ablation: str | None = None
    seed: int = 0
    backbone: str | None = None

    @property
    def name(self) -> str:
        duration = f"{self.steps}steps" if self.steps else f"{self.minutes:g}min"
        parts = (self.task, self.method, self.backbone, self.ablation, duration, f"seed{self.seed}")
        return "-".join(filter(None, parts))

    @property
    def options(self) -> list[str]:
        """For ``semiseg train``."""
        duration = f"--steps={self.steps}" if self.steps else f"--minutes={self.minutes}"
        ablation = [f"--set=ablation={self.ablation}"] if self.ablation else []
        backbone = [f"--backbone={self.backbone}"] if self.backbone else []
        return [f"--method={self.method}", duration, f"--seed={self.seed}", *ablation, *backbone]


_SHORT_MINUTES = (1, 5)
_ABLATION_RUNS = {"scdseg": ("la4", 1000), "lrgcf": ("acdc3", 1000)}


def _list_task_experiments(name: str, task: Task) -> list[Experiment]:
    experiments = [Experiment(name, "auto", task.minutes, seed=seed) for seed in range(task.seeds)]
    if task.paper_method:
        experiments.append(Experiment(name, task.paper_method, task.minutes, backbone=task.backbone))
    experiments.append(Experiment(name, "supervised", task.minutes, backbone=task.backbone))
    return experiments + [
        Experiment(name, method, minutes)
        for method in ("auto", "supervised")
        for minutes in _SHORT_MINUTES
        if minutes < task.minutes
    ]


EXPERIMENTS = [
    *(experiment for name, task in TASKS.items() for experiment in _list_task_experiments(name, task)),
    Experiment("brats4", "self-training", TASKS["brats4"].minutes),
    Experiment("brats25", "lrgcf", TASKS["brats25"].minutes),
    *(
        Experiment(task, method, steps=steps, ablation=ablation, seed=seed)
        for method, (task, steps) in _ABLATION_RUNS.items()
        for ablation, seed in ((None, 0), (None, 1), *((name, 0) for name in get_method(method).ablations))
    ),
]
