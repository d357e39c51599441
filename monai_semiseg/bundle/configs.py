"""The template of ``train.json`` and ``evaluate.json``, for the shipped bundles and for each run."""

from monai_semiseg.bundle.config_tree import apply_overrides, convert_to_json
from monai_semiseg.bundle.prediction_configs import (
    Config,
    build_common_config,
    build_predict_config,
    build_prediction_config,
    build_preprocessing_config,
)
from monai_semiseg.recipes.components import make_component
from monai_semiseg.recipes.methods import get_method
from monai_semiseg.recipes.recipe import Recipe, TrainingDuration

OPTIMIZER_TARGETS = {
    "adamw": "torch.optim.AdamW",
    "muon": "monai_semiseg.engine.Muon",
    "sgd": "torch.optim.SGD",
}
_JOB_ARGUMENTS = (
    "dataset_dir",
    "output_dir",
    "device",
    "max_steps",
    "minutes",
    "seed",
    "init",
    "fold",
    "started_at",
)
RUNTIME_KEYS = (
    *_JOB_ARGUMENTS,
    "_meta_",
    "imports",
    "bundle_root",
    "reader",
    "job",
    "initialize",
    "run",
    "finalize",
)
"""The top-level entries of ``train.json`` that are not part of the recipe."""
LOCATION_IMPORTS = (
    "$from monai_semiseg.bundle import locate_dataset",
    "$from monai_semiseg.bundle import locate_init",
)
"""What a run's own configs import, to find its inputs without an absolute path."""


def build_train_config(
    recipe: Recipe,
    duration: TrainingDuration,
    in_channels: int,
    num_classes: int,
    dataset_dir: str,
    output_dir: str,
) -> Config:
    """Return ``train.json``. It also holds all that prediction needs, so the other configs follow from it.

    The recipe's bundle overrides are applied unchecked; see ``validate_no_custom_code``.
    """
    config = build_template_config(recipe, in_channels, num_classes) | {
        "dataset_dir": dataset_dir,
        "output_dir": output_dir,
        "max_steps": duration.steps,
        "minutes": duration.minutes,
        "seed": duration.seed,
    }
    return apply_overrides(config, recipe.get_bundle_overrides())


def _build_optimizer_config(recipe: Recipe) -> Config:
    settings = recipe.optimizer
    parameters: Config | str = "$@network.parameters()"
    if settings.encoder_lr:
        parameters = make_component(
            "engine.group_parameters", network="@network", encoder_lr=settings.encoder_lr
        )
    return {
        "_target_": OPTIMIZER_TARGETS[settings.name],
        **({} if settings.name == "adamw" else {"momentum": settings.momentum}),
        "params": parameters,
        "lr": settings.lr,
        "weight_decay": settings.weight_decay,
        "fused": True,
    }


def build_template_config(recipe: Recipe, in_channels: int, num_classes: int) -> Config:
    """Return ``train.json`` without the recipe's bundle overrides, and with no paths or duration."""
    method = get_method(recipe.method)
    recipe = method.apply_ablation(recipe)
    components = method.build_components(recipe)
    augment = recipe.augment.model_dump(mode="json")
    intensity = make_component("transforms.RandIntensityBatch", strength=augment.pop("intensity"))
    phases = [
        phase.model_dump() | ({} if components.uses_unlabeled else {"unlabeled": 0})
        for phase in recipe.phases
    ]
    schedule = recipe.optimizer.model_dump(include={"warmup", "warmup_shape", "power"})
    config = {
        **build_common_config("engine import place"),
        "dataset_dir": None,
        "output_dir": None,
        "max_steps": None,
        "minutes": None,
        "seed": 0,
        "init": None,
        "fold": None,
        "started_at": None,
        "patch": list(recipe.patch),
        "precision": recipe.precision,
        "job": make_component("bundle.TrainingJob", **{key: f"@{key}" for key in _JOB_ARGUMENTS}),
        "network_def": {"_target_": None, "in_channels": in_channels, "out_channels": num_classes}
        | components.network,
        "network": "$place(@network_def, @job.device)",
        "preprocessing": build_preprocessing_config(recipe, in_channels),
        "optimizer": _build_optimizer_config(recipe),
        "terms": components.losses,
        "average": make_component("handlers.WeightAverage", network="@network", decay=recipe.optimizer.ema),
        "train": {
            "preprocessing": "@preprocessing",
            "dataset": make_component(
                "engine.CachedDataset", data="$@job.labeled", transform="@train::preprocessing"
            ),
            "unlabeled": make_component(
                "engine.CachedDataset", data="$@job.unlabeled", transform="@preprocessing"
            ),
            "batches": make_component(
                "engine.PatchBatches",
                labeled="@train::dataset",
                unlabeled="@train::unlabeled",
                phases=phases,
                spatial=make_component("transforms.RandAffinePatchd", patch="@patch", **augment),
                intensity=intensity,
                views=components.batch_transform,
            ),
            "inferer": make_component("engine.MixedPrecisionInferer", precision="@precision"),
            "schedule": make_component("handlers.RateSchedule", **schedule),
            "trainer": make_component(
                "engine.SemiSupervisedTrainer",
                device="$@job.device",
                network="@network",
                optimizer="@optimizer",
                batches="@train::batches",
                budget="$@job.budget",
                inferer="@train::inferer",
                train_handlers="$[*filter(None, @terms.values()), @train::schedule, @average]",
                seed="$@job.seed",
                max_epochs=1,
            ),
        },
        "predict": build_predict_config(recipe, components.size_divisor),
        "initialize": ["$build('job', 'train::trainer', 'predict')"],
        "run": ["$@job.run(@train::trainer, @average)"],
    }
    return convert_to_json(config)


def build_evaluate_config(train: Config, run_dir: str, units: str) -> Config:
    """Return ``evaluate.json``, which scores the held-out cases of ``dataset_dir``."""
    settings = {
        "output_dir": "$str(@run_dir) + '/evaluation'",
        "split": None,
        "units": units,
        "fold": train["fold"],
    }
    scorer = make_component(
        "inference.CaseScorer", **{key: f"@{key}" for key in ("model", "dataset_dir", *settings)}
    )
    return build_prediction_config(train, run_dir, settings, "$@scorer.data") | {
        "scorer": scorer,
        "handlers": ["@scorer"],
    }
