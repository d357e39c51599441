"""Opening a run as data: its validated recipe and its network, with nothing from it executed."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import nn

from monai_semiseg.bundle.builder import create_parser, instantiate_entry, seed_torch
from monai_semiseg.bundle.config_tree import apply_overrides, get_section
from monai_semiseg.bundle.configs import build_template_config
from monai_semiseg.bundle.custom_code import validate_no_custom_code
from monai_semiseg.bundle.overrides import derive_recipe
from monai_semiseg.bundle.prediction_configs import Config
from monai_semiseg.errors import UserError
from monai_semiseg.inference.model import load_tensors
from monai_semiseg.recipes.recipe import Recipe
from monai_semiseg.runs import Run, RunRecord

_PREDICTION_SECTIONS = ("patch", "precision", "reader", "network_def", "preprocessing", "predict")


@dataclass(frozen=True)
class LoadedRun:
    """A finished run, ready for prediction."""

    run: Run
    record: RunRecord
    config: Config
    """The prediction entries of ``train.json``, generated from the recipe and not read from the run."""
    network: nn.Module
    """With the run's weights, on the CPU, in eval mode."""

    @property
    def recipe(self) -> Recipe:
        return self.record.recipe

    def instantiate(self, config_id: str, overrides: Mapping[str, Any] | None = None) -> Any:
        """Return a new instance of an entry of ``config``, such as ``predict::inferer``."""
        return instantiate_entry(create_parser(apply_overrides(self.config, overrides or {})), config_id)


def migrate_recipe(run: Run, record: RunRecord) -> RunRecord:
    """Return ``record`` with the recipe that really ran. Format 1 kept bundle overrides in train.json."""
    if record.format_version != 1:
        return record
    recipe = derive_recipe(run.read_config("train"), record.recipe, record.in_channels, len(record.classes))
    return record.model_copy(update={"format_version": 2, "recipe": recipe})


def load_record(run: Run) -> RunRecord:
    """Return the record of a finished run, with bundle overrides in its recipe whatever its format."""
    return migrate_recipe(run, run.read_finished_record())


def load_run(run: Run | Path | str, *, allow_custom_code: bool = False) -> LoadedRun:
    """Build a finished run's network from its recipe, and load its weights after verifying their checksum.

    Args:
        allow_custom_code: evaluate the expressions and import the classes that bundle overrides name.

    Raises:
        UserError: if the run is unfinished or damaged, or needs custom code that is not allowed.
    """
    run = Run.from_path(run)
    record = load_record(run)
    template = build_template_config(record.recipe, record.in_channels, len(record.classes))
    overrides = record.recipe.get_bundle_overrides()
    if allow_custom_code:
        config = apply_overrides(template, overrides)
    else:
        # An override of a loss or of the optimizer plays no part in prediction.
        template = {key: template[key] for key in _PREDICTION_SECTIONS}
        config = apply_overrides(
            template, {key: value for key, value in overrides.items() if get_section(key) in template}
        )
        validate_no_custom_code(config, template, str(run.root))
    run.validate_weights()
    with seed_torch(record.seed):
        network = instantiate_entry(create_parser(config), "network_def")
    try:
        network.load_state_dict(load_tensors(run.weights))
    except AttributeError, RuntimeError:
        raise UserError(
            f"{run.weights} does not fit the network that {run.record_file} describes.\n"
            "Restore both files from one copy of the run."
        ) from None
    return LoadedRun(run, record, config, network.eval())
