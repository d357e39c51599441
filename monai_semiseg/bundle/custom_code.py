"""Finding what in a recipe's bundle overrides would execute code that is not known to be harmless."""

import re
from collections.abc import Iterator
from importlib import import_module
from typing import Any

from monai.transforms import Transform
from torch import nn
from torch.optim import Optimizer

from monai_semiseg.bundle.config_tree import (
    get_entry,
    get_section,
    is_component,
    is_config_syntax,
    iter_entries,
)
from monai_semiseg.bundle.prediction_configs import Config
from monai_semiseg.errors import UserError
from monai_semiseg.handlers import LossTerm

_COMPONENT_SECTIONS = ("network_def", "preprocessing", "optimizer", "terms", "average", "train", "predict")
_TRUSTED_CLASSES: dict[str, type] = {
    "monai.networks.nets": nn.Module,
    "monai.transforms.intensity.dictionary": Transform,
    "monai_semiseg.engine": Optimizer,
    "monai_semiseg.handlers": LossTerm,
    "monai_semiseg.networks": nn.Module,
    "monai_semiseg.transforms": object,
    "torch.optim": Optimizer,
}
"""The modules whose classes need no consent, each with the base class that they must have."""
_MONAI_PACKAGES = ("monai.networks.nets", "monai.transforms")
_TRUSTED_REFERENCES = (
    "@average",
    "@job",
    "@network_def::out_channels",
    "@patch",
    "@precision",
    "@predict::inferer",
    "@reader",
    "$@job.class_statistics",
)
"""How the template's components refer to each other. They resolve within the generated config."""
_LOADING_ARGUMENT = re.compile(r"pretrain|reader|path|url|file|dir$|download|(?<!use_)checkpoint|^weights$")
"""The arguments through which a trusted class would download, read a file or import a class by name."""
_RESERVED_KEYS = ("_target_", "_disabled_", "_desc_")


def validate_no_custom_code(config: Config, template: Config, source: str) -> None:
    """Raise :class:`UserError` if ``config`` differs from ``template`` by more than trusted components.

    Args:
        source: what the overrides came from, for the message.
    """
    for config_id, value in _iter_custom_code(config, template):
        raise UserError(
            f"{source} needs custom code: its entry {config_id!r} is {str(value)[:200]!r}.\n"
            "If you trust its author, pass --allow-custom-code (in Python, allow_custom_code=True)."
        )


def _iter_custom_code(config: Config, template: Config) -> Iterator[tuple[str, Any]]:
    for key, section in config.items():
        for config_id, value in iter_entries(section, key):
            expected = get_entry(template, config_id)
            if value == expected:
                continue
            if get_section(config_id) not in _COMPONENT_SECTIONS or (
                is_config_syntax(value) and value not in _TRUSTED_REFERENCES
            ):
                yield config_id, value
            elif is_component(value):
                yield from _iter_untrusted_arguments(
                    value, expected if is_component(expected) else {}, config_id
                )


def _iter_untrusted_arguments(
    component: Config, expected: Config, config_id: str
) -> Iterator[tuple[str, Any]]:
    if "_target_" not in expected or component["_target_"] != expected["_target_"]:
        expected = {}
        if not _is_trusted_target(component["_target_"]):
            yield config_id, component["_target_"]
    for key, value in component.items():
        if key in _RESERVED_KEYS or (key in expected and value == expected[key]):
            continue
        if key.startswith("_") or (_LOADING_ARGUMENT.search(key) and value and value != "@reader"):
            yield f"{config_id}::{key}", value


def _is_trusted_target(target: Any) -> bool:
    """Return whether ``target`` names a trusted class. Only the trusted modules are imported to decide."""
    if not isinstance(target, str):
        return False
    package, _, name = target.rpartition(".")
    for module_name, base_class in _TRUSTED_CLASSES.items():
        candidate = vars(import_module(module_name)).get(name)
        if not (isinstance(candidate, type) and issubclass(candidate, base_class)):
            continue
        if not candidate.__module__.startswith(module_name):
            continue  # The module only imports it.
        # MONAI's classes also go by their bare names, and by those of their public packages.
        aliases = [alias for alias in _MONAI_PACKAGES if module_name.startswith(alias)]
        if package in (module_name, candidate.__module__, *aliases) or (aliases and not package):
            return True
    return False
