"""Reading and editing a bundle config as plain data, by MONAI's ``a::b::0`` ids."""

import copy
import json
from collections.abc import Iterator, Mapping
from typing import Any

from monai_semiseg.errors import UserError

ID_SEPARATOR = "::"
MISSING: Any = object()
"""What :func:`get_entry` returns for an id that a config lacks."""
_SYNTAX_PREFIXES = ("$", "@", "%")


def is_config_syntax(value: Any) -> bool:
    """Return whether MONAI would take ``value`` for an expression, a reference or a macro."""
    return isinstance(value, str) and value.startswith(_SYNTAX_PREFIXES)


def is_component(value: Any) -> bool:
    return isinstance(value, dict) and "_target_" in value


def is_plain_data(value: Any) -> bool:
    """Return whether ``value`` holds no config syntax and no component, at any depth."""
    return not any(is_config_syntax(entry) or is_component(entry) for _, entry in iter_entries(value))


def join_id(parent_id: str, key: str | int) -> str:
    return f"{parent_id}{ID_SEPARATOR}{key}" if parent_id else str(key)


def get_section(config_id: str) -> str:
    """Return the top-level key of ``config_id``."""
    return config_id.partition(ID_SEPARATOR)[0]


def iter_entries(value: Any, config_id: str = "") -> Iterator[tuple[str, Any]]:
    """Yield ``value`` and everything nested in it, each with its id."""
    yield config_id, value
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from iter_entries(item, join_id(config_id, key))


def get_entry(config: Any, config_id: str) -> Any:
    """Return the entry at ``config_id``, or ``MISSING``."""
    for key in config_id.split(ID_SEPARATOR) if config_id else ():
        if isinstance(config, dict) and key in config:
            config = config[key]
        elif isinstance(config, list) and key.isdecimal() and int(key) < len(config):
            config = config[int(key)]
        else:
            return MISSING
    return config


def apply_overrides(config: dict[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of ``config`` with each id of ``overrides`` set to its value."""
    config = copy.deepcopy(config)
    for config_id, value in overrides.items():
        parent_id, _, key = config_id.rpartition(ID_SEPARATOR)
        parent = get_entry(config, parent_id)
        if isinstance(parent, dict):
            parent[key] = copy.deepcopy(value)
        elif get_entry(parent, key) is not MISSING:
            parent[int(key)] = copy.deepcopy(value)
        else:
            raise UserError(
                f"The bundle override {config_id!r} does not apply, because the recipe has no {parent_id!r}."
                "\nKeep the method and the settings that it was written for."
            )
    return config


def convert_to_json(value: Any) -> Any:
    """Return a copy of ``value`` as JSON holds it: tuples become lists, and other objects strings."""
    return json.loads(json.dumps(value, default=str))
