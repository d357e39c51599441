"""What a config calls under ``python -m monai.bundle run``. Only this module looks at the active parser."""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from monai.bundle import ConfigParser, ConfigWorkflow

from monai_semiseg.bundle.builder import instantiate_entry, seed_torch
from monai_semiseg.bundle.config_tree import (
    ID_SEPARATOR,
    apply_overrides,
    convert_to_json,
    is_component,
    is_config_syntax,
    iter_entries,
    join_id,
)
from monai_semiseg.bundle.configs import build_template_config
from monai_semiseg.bundle.job import TrainingJob
from monai_semiseg.bundle.overrides import derive_recipe
from monai_semiseg.bundle.prediction_configs import Config, build_preprocessing_config
from monai_semiseg.bundle.run_loader import load_record
from monai_semiseg.console import exit_on_user_error
from monai_semiseg.dataset import Dataset
from monai_semiseg.errors import UserError, raise_on_errors
from monai_semiseg.inference import ScanEvaluator
from monai_semiseg.recipes.recipe import parse_recipe, suggest_close_matches
from monai_semiseg.runs import Run

_ENTRY_POINTS = (
    "_meta_",
    "imports",
    "bundle_root",
    "dataset_dir",
    "initialize",
    "run",
    "finalize",
    "train::trainer",
    "predict::inferer",
    "predict::cleanup",
)
"""The entries that are read although no other entry refers to them."""
_REFERENCE = re.compile(r"@(\w+(?:(?:::|#)\w+)*)")


class BundleJob(TrainingJob):
    """A job that ends the process with one message on a user's mistake. MONAI would print a traceback."""

    def run(self, *components: Any) -> Run:  # type: ignore[override]
        with exit_on_user_error():
            return super().run(*components)


def bundle_root() -> str:
    """Return the directory of the running bundle, wherever it has been moved to."""
    workflow = _find_caller(ConfigWorkflow)
    return str(workflow.config_root_path.resolve().parent) if workflow else "."


def locate_dataset(run_dir: str) -> str:
    """Return the ``dataset_dir`` of a run, whose files hold no absolute path."""
    return str(Run(Path(run_dir)).locate_input("dataset"))


def locate_init(run_dir: str) -> str:
    """Return the directory of the run that ``run_dir`` was fine-tuned from."""
    return str(Run(Path(run_dir)).locate_input("init"))


@exit_on_user_error()
def build(*config_ids: str) -> None:
    """Instantiate these entries of the running config, after rejecting any entry that nothing uses."""
    parser = _find_caller(ConfigParser)
    if parser is None:
        raise RuntimeError("build() can only be called from an expression in a bundle config.")
    config = convert_to_json(parser.config)
    _validate_entries_used(config)
    if "model" in config_ids and "preparation" in config.get("_meta_", {}):
        _validate_shipped_preprocessing(config, Run(Path(str(instantiate_entry(parser, "run_dir")))))
    seed = _configure_job(parser, config).seed if "job" in config_ids else 0
    with seed_torch(seed):
        for config_id in config_ids:
            instantiate_entry(parser, config_id)


@exit_on_user_error()
def run_evaluator(evaluator: ScanEvaluator) -> None:
    """Run ``evaluator``, and fail at the end if any input did."""
    evaluator.run()
    raise_on_errors(evaluator.problems)


def _find_caller[T](caller_type: type[T]) -> T | None:
    """Return the instance of ``caller_type`` that is evaluating a config now.

    MONAI passes a config neither its own path nor its overrides, and a run must record both.
    """
    frame = inspect.currentframe()
    while frame and not isinstance(frame.f_locals.get("self"), caller_type):
        frame = frame.f_back
    return frame.f_locals["self"] if frame else None


def _configure_job(parser: ConfigParser, config: Config) -> TrainingJob:
    """Give the config's ``job`` the recipe that the config describes, overrides included."""
    metadata = config.get("_meta_", {})
    if "recipe" not in metadata:
        raise UserError(
            "The bundle's metadata has no recipe.\n"
            "Keep metadata.json beside train.json, or pass it as --meta_file."
        )
    dataset_dir = Path(str(instantiate_entry(parser, "job::dataset_dir")))
    if not dataset_dir.exists() and "preparation" in metadata:
        raise UserError(
            f"There is no dataset in {dataset_dir}. Convert the download with\n"
            f"  {metadata['preparation']}\nor pass your own as --dataset_dir."
        )
    dataset = Dataset.open(dataset_dir)
    base_recipe = parse_recipe(metadata["recipe"], "metadata.json")
    recipe = derive_recipe(config, base_recipe, dataset.channels, len(dataset.classes))
    parser.update(recipe.get_bundle_overrides())
    parser["job"] |= {
        "_target_": f"{__name__}.{BundleJob.__name__}",
        "recipe": recipe,
        "units": metadata.get("units", "mm"),
        "allow_custom_code": True,  # The user has chosen to execute this config.
    }
    return instantiate_entry(parser, "job")


def _validate_shipped_preprocessing(config: Config, run: Run) -> None:
    """Reject a shipped config's default preprocessing for a run that was trained with an override of it."""
    record = load_record(run)
    shipped_recipe = parse_recipe(config["_meta_"]["recipe"], "metadata.json")
    default = build_preprocessing_config(shipped_recipe, record.in_channels)
    template = build_template_config(record.recipe, record.in_channels, len(record.classes))
    trained = apply_overrides(template, record.recipe.get_bundle_overrides())["preprocessing"]
    if config["preprocessing"] == convert_to_json(default) != convert_to_json(trained):
        raise UserError(
            f"{run.root} was trained with other preprocessing than this config describes.\n"
            f"Use the configs in {run.config('inference').parent}."
        )


def _validate_entries_used(config: Config) -> None:
    """Reject a mistyped override. Inside a component, its constructor does that."""
    used_ids = set(_ENTRY_POINTS)
    for _, value in iter_entries(config):
        if is_config_syntax(value):
            used_ids.update(match.replace("#", ID_SEPARATOR) for match in _REFERENCE.findall(value))
    for config_id, hint in _iter_unused_entries(config, used_ids):
        raise UserError(f"The config has no setting {config_id!r}. {hint}")
    for name, loss in config.get("terms", {}).items():
        if not (loss is None or is_component(loss) or is_config_syntax(loss)):
            raise UserError(f"'terms::{name}' must be a loss handler with a _target_, not {loss!r}.")


def _iter_unused_entries(group: Config, used_ids: set[str], group_id: str = "") -> Iterator[tuple[str, str]]:
    """Yield the id of each entry of ``group`` that nothing reads, with a suggestion of what was meant."""

    def is_used(key: str) -> bool:
        prefix = join_id(group_id, key) + ID_SEPARATOR
        return any((used_id + ID_SEPARATOR).startswith(prefix) for used_id in used_ids)

    for key, entry in group.items():
        config_id = join_id(group_id, key)
        if not is_used(key):
            yield config_id, suggest_close_matches(key, sorted(filter(is_used, group)))
        elif config_id not in used_ids and isinstance(entry, dict) and not is_component(entry):
            yield from _iter_unused_entries(entry, used_ids, config_id)
