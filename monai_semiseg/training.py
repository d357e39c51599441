"""``semiseg train``: plan a recipe for each model of the command, and run a job for it."""

import time
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch
from pydantic import Field, ValidationError

from monai_semiseg.bundle.config_tree import convert_to_json
from monai_semiseg.bundle.configs import build_train_config
from monai_semiseg.bundle.job import TrainingJob
from monai_semiseg.bundle.memory import fits_in_memory
from monai_semiseg.bundle.resume import validate_unchanged
from monai_semiseg.bundle.run_loader import migrate_recipe
from monai_semiseg.bundle.summary import diff_configs
from monai_semiseg.console import log
from monai_semiseg.dataset import Dataset, validate_trainable
from monai_semiseg.dataset.folds import Fold, select_fold
from monai_semiseg.engine import resolve_device
from monai_semiseg.engine.precision import get_autocast_dtype
from monai_semiseg.errors import UserError, format_validation_error
from monai_semiseg.recipes.backbone_selection import choose_backbone
from monai_semiseg.recipes.method_selection import choose_method
from monai_semiseg.recipes.methods import AUTO_METHODS
from monai_semiseg.recipes.planner import plan_fine_tuning, plan_recipe
from monai_semiseg.recipes.presets import get_preset
from monai_semiseg.recipes.recipe import Recipe, TrainingDuration
from monai_semiseg.runs import Run
from monai_semiseg.runs.leakage import validate_fine_tuning
from monai_semiseg.runs.privacy import remove_absolute_paths

DEFAULT_MINUTES = 10.0
GPU_CORES = 60.0
"""How many CPU cores a GPU counts as. It is a conservative estimate, not a measurement."""
_MAX_USEFUL_CPU_CORES = 8
_STEPS_PER_CORE_MINUTE = 400
_METHOD_SETTINGS = ("network", "views", "terms", "ablation", "phases")
"""The settings that a baseline does not take over."""
_SUPERVISED_METHOD, _SEMI_SUPERVISED_METHOD = AUTO_METHODS


class TrainOptions(TrainingDuration):
    """The options of ``semiseg train`` for one model."""

    method: str
    backbone: str | None
    preset: str | None
    set: dict[str, Any]
    init: Path | None
    baseline: bool
    folds: int | None
    fold: Fold | None = None
    baseline_of: TrainOptions | None = Field(default=None, exclude=True)
    """For a baseline, the options of the model that it is compared with, whose backbone it shares."""

    def iter_models(self, run: Run) -> Iterator[tuple[Run, TrainOptions]]:
        """Yield each model to train. ``run`` comes last, because its report uses the others."""
        if self.baseline:
            settings = {key: value for key, value in self.set.items() if not key.startswith(_METHOD_SETTINGS)}
            updates = {"method": _SUPERVISED_METHOD, "preset": None, "set": settings, "baseline": False}
            yield from self.model_copy(update=updates | {"baseline_of": self}).iter_models(run.baseline)
        for number in range(1, (self.folds or 0) + 1):
            fold_updates = {"fold": (number, self.folds), "folds": None, "baseline": False}
            yield run.fold(number), self.model_copy(update=fold_updates)
        yield run, self

    def make_request(self) -> dict[str, Any]:
        """Return the options as ``run.json`` stores them, without absolute paths."""
        return remove_absolute_paths(self.model_dump(mode="json")) | {"init": self.init and self.init.name}


def train(
    dataset: Path | str,
    out: Path | str,
    *,
    method: str = "auto",
    backbone: str | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
    preset: str | None = None,
    init: Run | Path | str | None = None,
    baseline: bool = False,
    folds: int | None = None,
    device: str = "auto",
    started_at: float | None = None,
    allow_custom_code: bool = False,
) -> Run:
    """Train a model on a dataset. The same call resumes an unfinished run, and returns a finished one.

    Args:
        backbone: the network or encoder; by default the V-Net, or DINOv2 where it suits 2D images.
        minutes: the wall-clock budget of the whole call; 10 if ``steps`` is not given either.
        steps: a fixed step count, which with ``seed`` gives the same weights each time on one CPU.
        settings: overrides of the recipe by dotted key, as in ``{"optimizer.lr": 1e-3}``.
        preset: a paper's recipe, named as its bundle is, instead of a planned one.
        init: an earlier run to fine-tune, with its recipe.
        baseline: also train a supervised model, in ``out/baseline``, and compare with it in the report.
        folds: also cross-validate by patient, in ``out/folds``. ``minutes`` is divided among all models.
        started_at: when the budget began, as ``time.time()``; by default, now.
        allow_custom_code: execute the custom components of ``init``, or of the run that is resumed.

    Raises:
        UserError: with the file, the cause and the next step.
    """
    started_at = started_at or time.time()
    if minutes is not None and steps is not None:
        raise UserError("Give either --minutes or --steps, not both.")
    try:
        options = TrainOptions(
            minutes=minutes,
            steps=steps,
            seed=seed,
            method=_resolve_method(method, preset, baseline),
            backbone=backbone,
            preset=preset,
            set=convert_to_json(dict(settings or {})),
            init=Run.from_path(init).root if init else None,
            baseline=baseline,
            folds=folds,
        )
    except ValidationError as error:
        raise UserError(format_validation_error(error)) from None
    opened_dataset, run = Dataset.open(dataset), Run(Path(out))
    _validate_options(options, opened_dataset)
    models = list(options.iter_models(run))
    duration = _get_model_duration(options, len(models))
    torch_device = resolve_device(device)
    with torch.random.fork_rng(devices=[]):
        # Every recipe is planned first, so that a mistake is found before any training.
        plans = [
            _read_plan(model, model_options)
            or (_plan_model(model_options, opened_dataset, duration, torch_device), duration)
            for model, model_options in models
        ]
        for (model, model_options), (recipe, model_duration) in zip(models, plans, strict=True):
            TrainingJob(
                opened_dataset.root,
                model.root,
                recipe,
                device=str(torch_device),
                max_steps=model_duration.steps,
                minutes=model_duration.minutes,
                seed=seed,
                init=model_options.init,
                fold=model_options.fold,
                started_at=started_at,
                request=model_options.make_request(),
                allow_custom_code=allow_custom_code,
            ).run()
            started_at = time.time()
    return run


def _resolve_method(method: str, preset: str | None, baseline: bool) -> str:
    if preset:
        preset_method = get_preset(preset).recipe.method
        if method not in ("auto", preset_method):
            raise UserError(f"The preset {preset} is for {preset_method}, not {method}. Omit --method.")
        return preset_method
    return _SEMI_SUPERVISED_METHOD if baseline and method == "auto" else method


def _validate_options(options: TrainOptions, dataset: Dataset) -> None:
    if options.init and (options.preset or options.baseline):
        raise UserError(
            "--init brings its own recipe and weights, so it takes neither --preset nor --baseline."
        )
    if options.baseline:
        if options.method == _SUPERVISED_METHOD:
            raise UserError(f"--baseline compares a method with `{options.method}`. Choose another --method.")
        if not (options.folds or dataset.validation or dataset.test):
            raise UserError(f"{dataset.root} has no held-out case to compare on.\nAdd --folds 3.")
        if not dataset.unlabeled:
            raise UserError(f"{dataset.root} has no unlabeled scans to measure.\nOmit --baseline.")
    if options.folds is not None:
        select_fold(dataset, (1, options.folds))


def _get_model_duration(options: TrainOptions, model_count: int) -> TrainingDuration:
    """Return the duration of each of the command's models."""
    if options.steps or (options.preset and not options.minutes):
        steps = options.steps or get_preset(str(options.preset)).steps
        return TrainingDuration(steps=steps, seed=options.seed)
    minutes = options.minutes or DEFAULT_MINUTES
    if model_count > 1 or options.minutes is None:
        log.info("This will take %g minutes, for %d model(s). --minutes changes that.", minutes, model_count)
    return TrainingDuration(minutes=minutes / model_count, seed=options.seed)


def _read_plan(run: Run, options: TrainOptions) -> tuple[Recipe, TrainingDuration] | None:
    """Return the recipe and duration that ``run`` was started with, or ``None`` if it has not started."""
    record = run.read_resumable_record()
    if record is None:
        return None
    if record.request is None:
        validate_unchanged(run, ["a bundle or a script started it"])
    validate_unchanged(run, diff_configs(record.request, options.make_request()))
    duration = TrainingDuration(steps=record.max_steps, minutes=record.minutes, seed=record.seed)
    return migrate_recipe(run, record).recipe, duration


def _plan_model(
    options: TrainOptions, dataset: Dataset, duration: TrainingDuration, device: torch.device
) -> Recipe:
    """Return the recipe of a new run, with the ``--set`` options applied."""
    validate_trainable(select_fold(dataset, options.fold))
    planned = _plan_base_recipe(options, dataset, duration, device)
    recipe = planned.with_overrides(options.set, reason="Set with --set.")
    build_config = partial(
        build_train_config,
        duration=duration,
        in_channels=dataset.channels,
        num_classes=len(dataset.classes),
        dataset_dir="",
        output_dir="",
    )
    config = build_config(recipe)  # The method validates its settings here.
    if recipe.bundle_overrides:
        for key in options.set:
            other_settings = {name: value for name, value in options.set.items() if name != key}
            without_key = planned.with_overrides(other_settings)
            is_changed = without_key != planned.with_overrides(options.set)
            if is_changed and build_config(without_key) == config:
                raise UserError(
                    f"--set {key} has no effect, because {options.init} has the bundle overrides "
                    f"{', '.join(recipe.bundle_overrides)}.\nOmit it, or override that run's train.json."
                )
    return recipe


def _plan_base_recipe(
    options: TrainOptions, dataset: Dataset, duration: TrainingDuration, device: torch.device
) -> Recipe:
    if options.preset:
        recipe = get_preset(options.preset).recipe
        if options.backbone not in (None, recipe.backbone):
            raise UserError(f"The preset {options.preset} has its own network. Omit --backbone or --preset.")
        return recipe
    # A plan in steps is the same on every CPU: that of five minutes on two cores.
    core_count = 1.0 if duration.steps and device.type == "cpu" else _estimate_core_count(device)
    core_minutes = core_count * (duration.minutes or DEFAULT_MINUTES)
    method_core_minutes = duration.steps / _STEPS_PER_CORE_MINUTE if duration.steps else core_minutes
    fold_dataset = select_fold(dataset, options.fold)
    if options.init:
        init = Run(options.init)
        init_recipe = migrate_recipe(init, validate_fine_tuning(init, fold_dataset)).recipe
        return plan_fine_tuning(
            fold_dataset, init_recipe, options.method, method_core_minutes, options.backbone
        )
    # The whole dataset decides the method, so that folds measure the one that the run itself uses.
    backbone, reasons = options.backbone, {}
    compared = options.baseline_of or options
    if backbone is None and (
        selected := choose_backbone(dataset, compared.method, method_core_minutes, compared.set)
    ):
        backbone, reasons = selected.value, {"backbone": selected.reason}
    choice = choose_method(dataset, options.method, method_core_minutes, backbone)
    fits = partial(fits_in_memory, channels=dataset.channels, classes=len(dataset.classes), device=device)
    recipe = plan_recipe(fold_dataset, choice.value, core_minutes, fits, backbone)
    return recipe.with_reasons({"method": choice.reason} | reasons)


def _estimate_core_count(device: torch.device) -> float:
    """Return the device's speed in CPU cores that have bfloat16. Small networks gain little from many."""
    if device.type == "cuda":
        return GPU_CORES
    core_speed = 1.0 if get_autocast_dtype(device) == torch.bfloat16 else 0.5
    return min(torch.get_num_threads(), _MAX_USEFUL_CPU_CORES) * core_speed
