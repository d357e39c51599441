"""The config entries for prediction: preprocessing, the inferer, post-processing and ``inference.json``."""

from typing import Any

from monai_semiseg.recipes.method import make_component
from monai_semiseg.recipes.recipe import Recipe

Config = dict[str, Any]

_LABEL_DETAIL = 2


def build_common_config(*imports: str) -> Config:
    """Return the entries of every config, with further ``imports`` of the form ``module import name``."""
    return {
        "imports": [
            f"$from monai_semiseg.{line}"
            for line in ("bundle import build", "bundle import bundle_root", *imports)
        ],
        "bundle_root": "$bundle_root()",
        "device": "auto",
        "reader": None,
    }


def build_preprocessing_config(recipe: Recipe, channels: int) -> Config:
    """Return the ``preprocessing`` entry: loading, resampling and intensity normalization."""
    window = recipe.intensity.window
    grid = make_component(
        "transforms.ToWorkingGridd",
        keys=["image", "label"],
        **recipe.grid.model_dump(mode="json"),
        slices=recipe.spatial_dims == 2,
        label_detail=_LABEL_DETAIL,
        allow_missing_keys=True,
    )
    if window:  # Clip first, so that padding values far below air are not interpolated into the scan.
        limits = {"a_min": window[0], "a_max": window[1], "b_min": -2.0, "b_max": 2.0, "clip": True}
        steps = [{"_target_": "ScaleIntensityRanged", "keys": "image", **limits}, grid]
    else:
        skip_background = recipe.intensity.skip_background
        steps = [grid, make_component("transforms.ZScored", keys="image", skip_background=skip_background)]
    load = make_component("transforms.LoadScand", channels=channels, reader="@reader")
    return {"_target_": "Compose", "transforms": [load, *steps]}


def build_predict_config(recipe: Recipe, size_divisor: int | None) -> Config:
    """Return the ``predict`` entry of ``train.json``: the inferer and the post-processing switch."""
    stride, mirror_axes = recipe.inference.stride, recipe.inference.mirror_axes
    return {
        "inferer": make_component(
            "inference.WorkingGridInferer",
            patch="@patch",
            classes="@network_def::out_channels",
            stride=list(stride) if stride else None,
            multiple=size_divisor,
            precision="@precision",
            turns=recipe.inference.turns,
            shifts=recipe.inference.shifts,
            zooms=recipe.inference.zooms,
            **({"mirror_axes": list(mirror_axes)} if mirror_axes else {}),
        ),
        "cleanup": recipe.inference.cleanup,
    }


def build_prediction_config(train: Config, run_dir: str, settings: Config, data: str) -> Config:
    """Return the entries that ``inference.json`` and ``evaluate.json`` share."""
    steps = [
        make_component("transforms.ToSourceGridd", keys="pred", argmax=True),
        make_component("inference.DropStraysd", model="@model", enabled="@cleanup"),
    ]
    return {
        **build_common_config("bundle import run_evaluator"),
        "run_dir": run_dir,
        "dataset_dir": train["dataset_dir"],
        **settings,
        "cleanup": train["predict"]["cleanup"],
        **{key: train[key] for key in ("patch", "precision", "network_def", "preprocessing")},
        "model": make_component(
            "inference.TrainedModel", run_dir="@run_dir", network="@network_def", device="@device"
        ),
        "dataset": {"_target_": "monai.data.Dataset", "data": data, "transform": "@preprocessing"},
        "inferer": train["predict"]["inferer"],
        "postprocessing": {"_target_": "Compose", "transforms": steps},
        "evaluator": make_component(
            "inference.ScanEvaluator",
            **{key: f"@{key}" for key in ("model", "dataset", "inferer", "postprocessing")},
            val_handlers="@handlers",
        ),
        "initialize": ["$build('model', 'evaluator')"],
        "run": ["$run_evaluator(@evaluator)"],
    }


def build_inference_config(train: Config, run_dir: str) -> Config:
    """Return ``inference.json``, which writes masks for the scans in ``dataset_dir``."""
    options = {"format": None, "probabilities": False, "uncertainty": False}
    settings = {"inputs": ["@dataset_dir"], "output_dir": "$str(@run_dir) + '/masks'", **options}
    config = build_prediction_config(
        train, run_dir, settings, "$[{'image': scan} for scan in @scans.sources]"
    )
    config["evaluator"] |= {
        # MONAI Label reuses the top-level `postprocessing` entry, which therefore must not write files.
        "postprocessing": "$monai.transforms.Compose([@postprocessing, @saver])",
        "problems": "$@scans.problems",
        "keep_voxels": False,
    }
    return config | {
        "scans": make_component("inference.find_inputs", inputs="@inputs", output_dir="@output_dir"),
        "saver": make_component(
            "inference.SaveMaskd", **{key: f"@{key}" for key in ("model", "output_dir", *options)}
        ),
        "handlers": ["@saver"],
    }
