"""A training config in a few lines, and how two configs differ."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from monai_semiseg.bundle.config_tree import MISSING, get_entry, is_component, is_config_syntax

_HIDDEN_TRANSFORM_ARGUMENTS = ("keys", "allow_missing_keys", "label_detail", "b_min", "b_max", "clip")


def _format_value(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_format_value, value))}]"
    return value if isinstance(value, str) else json.dumps(value)


def _format_arguments(entry: Mapping[str, Any], *hidden_keys: str) -> str:
    """Return the plain arguments of a component, without references and unset values."""
    return ", ".join(
        f"{key} {_format_value(value)}"
        for key, value in entry.items()
        if key not in ("_target_", *hidden_keys) and value not in (None, []) and not is_config_syntax(value)
    )


def _is_enabled(entry: Any) -> bool:
    if entry is None or entry is MISSING:
        return False
    return not is_component(entry) or str(entry.get("_disabled_")).strip().lower() not in ("true", "1")


def _format_entry(entry: Any, *hidden_keys: str) -> str:
    """Return a component as ``Name (arguments)``, and an override of any other form as it is."""
    if not isinstance(entry, dict):
        return _format_value(entry)
    name, arguments = (
        str(entry.get("_target_", "")).rpartition(".")[2],
        _format_arguments(entry, *hidden_keys),
    )
    return f"{name} ({arguments})" if name and arguments else name or arguments


def _format_entries(entries: Any, *hidden_keys: str) -> str:
    """Return the enabled ones of a list or a dict of entries."""
    if isinstance(entries, dict):
        entries = list(entries.values())
    enabled_entries = filter(_is_enabled, entries if isinstance(entries, list) else [entries])
    return "; ".join(_format_entry(entry, *hidden_keys) for entry in enabled_entries)


def summarize_config(config: Mapping[str, Any]) -> dict[str, str]:
    """Return the settings of a ``train.json`` that take effect, overrides included."""
    limits = [
        f"{config[key]} {unit}" for key, unit in (("max_steps", "steps"), ("minutes", "min")) if config[key]
    ]
    transforms = get_entry(config, "preprocessing::transforms")
    if isinstance(transforms, list):
        transforms = transforms[1:]  # The first one loads the files.
    phases = _format_entries(get_entry(config, "train::batches::phases"))
    augmentations = [get_entry(config, f"train::batches::{key}") for key in ("spatial", "intensity", "views")]
    optimization = [get_entry(config, key) for key in ("optimizer", "train::schedule", "average")]
    return {
        "Duration": f"{' or '.join(limits)}, seed {config['seed']}",
        "Preprocessing": _format_entries(transforms, *_HIDDEN_TRANSFORM_ARGUMENTS),
        "Batches": f"patch {_format_value(config['patch'])}; {phases}",
        "Augmentation": _format_entries(augmentations),
        "Network": _format_entry(config["network_def"]),
        "Losses": _format_entries(config["terms"], "name"),
        "Optimizer": _format_entries(optimization, "fused"),
    }


def diff_configs(previous: Any, current: Any, path: str = "") -> Iterator[str]:
    """Yield a line for each entry in which two JSON values differ."""
    are_lists = isinstance(previous, list) and isinstance(current, list)
    if are_lists and any(isinstance(item, dict) for item in previous):
        previous, current = dict(enumerate(previous)), dict(enumerate(current))
    if isinstance(previous, dict) and isinstance(current, dict):
        for key in previous | current:
            yield from diff_configs(previous.get(key), current.get(key), f"{path}.{key}" if path else key)
    elif previous != current:
        previous_text, current_text = (
            "not set" if value is None else _format_value(value) for value in (previous, current)
        )
        yield f"{path} was {previous_text} and is now {current_text}"
