"""Writing a bundle's configs, metadata and README."""

from collections.abc import Sequence
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path

from jinja2 import Template

from monai_semiseg import __version__
from monai_semiseg.bundle.config_tree import is_config_syntax
from monai_semiseg.bundle.configs import LOCATION_IMPORTS, build_evaluate_config, build_train_config
from monai_semiseg.bundle.prediction_configs import Config, build_inference_config
from monai_semiseg.bundle.summary import summarize_config
from monai_semiseg.dataset import Dataset
from monai_semiseg.errors import UserError
from monai_semiseg.files import write_json, write_text
from monai_semiseg.recipes.recipe import Recipe, TrainingDuration
from monai_semiseg.runs import Run, RunRecord

_SCHEMA = (
    "https://github.com/Project-MONAI/MONAI-extra-test-data/releases/download/0.8.1/meta_schema_20240725.json"
)
_TEMPLATES = files("monai_semiseg.bundle") / "templates"


def get_package_versions() -> dict[str, str]:
    names = ("monai", "torch", "numpy", "pytorch-ignite", "nibabel", "scipy")
    return {"monai-semiseg": __version__} | {name: version(name) for name in names}


def _escape_config_text(text: str) -> str:
    """Return ``text`` in a form that MONAI cannot take for an expression or a reference."""
    return f" {text}" if is_config_syntax(text) else text


def build_metadata(
    recipe: Recipe,
    description: str,
    modalities: Sequence[str],
    class_names: Sequence[str],
    versions: dict[str, str],
) -> Config:
    """Return ``metadata.json``, after MONAI's bundle specification, with the recipe behind the configs."""

    def describe_tensor(data_format: str, channel_names: Sequence[str]) -> Config:
        return {
            "type": "image",
            "format": data_format,
            "num_channels": len(channel_names),
            "spatial_shape": list(recipe.patch),
            "dtype": "float32",
            "value_range": [],
            "is_patch_data": True,
            "channel_def": {
                str(index): _escape_config_text(name) for index, name in enumerate(channel_names)
            },
        }

    return {
        "schema": _SCHEMA,
        "version": __version__,
        "changelog": {__version__: "Written by monai-semiseg."},
        "monai_version": versions["monai"],
        "pytorch_version": versions["torch"],
        "numpy_version": versions["numpy"],
        "required_packages_version": {"monai-semiseg": __version__},
        "name": recipe.method,
        "task": "Semantic segmentation",
        "description": _escape_config_text(description),
        "authors": "The monai-semiseg contributors",
        "copyright": "The monai-semiseg contributors",
        "intended_use": "Research only. Not for diagnosis or treatment.",
        "network_data_format": {
            "inputs": {
                "image": describe_tensor("magnitude", modalities)
                | {"modality": _escape_config_text(modalities[0])}
            },
            "outputs": {"pred": describe_tensor("segmentation", class_names)},
        },
        "recipe": recipe.model_dump(mode="json"),
        "units": "mm",
    }


def write_bundle(root: Path, train_config: Config, metadata: Config, imports: Sequence[str] = ()) -> None:
    """Write the configs and ``docs/README.md`` of a bundle, adding ``imports`` to each config.

    A bundle whose ``metadata`` has a ``preparation`` command is a shipped one, without weights.
    """
    run_dir = train_config["output_dir"]
    configs = {
        "train": train_config,
        "inference": build_inference_config(train_config, run_dir),
        "evaluate": build_evaluate_config(train_config, run_dir, metadata["units"]),
    }
    for name, config in configs.items():
        all_imports = list(dict.fromkeys([*config["imports"], *imports]))
        write_json(root / "configs" / f"{name}.json", config | {"imports": all_imports})
    write_json(root / "configs" / "metadata.json", metadata)
    write_text(root / "configs" / "logging.conf", (_TEMPLATES / "logging.conf").read_text(encoding="utf-8"))
    preparation = metadata.get("preparation")
    page = Template((_TEMPLATES / "README.md").read_text(encoding="utf-8"), trim_blocks=True).render(
        description=metadata["description"],
        summary=summarize_config(train_config),
        preparation=preparation,
        bundle_dir=f"bundles/{metadata['name']}" if preparation else ".",
    )
    write_text(root / "docs" / "README.md", page + "\n")


def write_run_bundle(run: Run, record: RunRecord, dataset: Dataset) -> None:
    """Write the bundle that resumes, evaluates and applies ``run``. It holds no absolute path."""
    recipe = record.recipe
    duration = TrainingDuration(steps=record.max_steps, minutes=record.minutes, seed=record.seed)
    train_config = build_train_config(
        recipe,
        duration,
        record.in_channels,
        len(record.classes),
        "$locate_dataset(@bundle_root)",
        "@bundle_root",
    )
    train_config["fold"] = record.fold
    train_config["init"] = "$locate_init(@bundle_root)" if "init" in record.input_paths else None
    class_names = [label_class.name for label_class in record.classes]
    description = f"A {recipe.method} model of {dataset.name}"
    metadata = build_metadata(recipe, description, dataset.modalities, class_names, get_package_versions())
    write_bundle(run.root, train_config, metadata | {"units": record.units}, LOCATION_IMPORTS)


def has_readable_configs(run: Run) -> bool:
    try:
        for name in ("metadata", "train", "inference", "evaluate"):
            run.read_config(name)
    except UserError:
        return False
    return True
