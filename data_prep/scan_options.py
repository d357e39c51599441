"""The options of ``semiseg-prep scan`` that a dataset stores for its next update."""

from collections.abc import Mapping

from monai_semiseg.console import log
from monai_semiseg.dataset.classes import ClassNames
from monai_semiseg.dataset.manifest import Manifest
from monai_semiseg.errors import UserError


def merge_options(requested: Mapping[str, str | None], previous: Manifest | None) -> dict[str, str]:
    """Return the options to use: one that is None keeps its stored value, and an empty one is removed."""
    stored = _read_stored_options(previous) if previous else {}
    if previous and requested.get("classes") == previous.options.get("classes"):
        requested = {**requested, "classes": None}  # Repeating a command must not swap names either.
    kept = {key: value for key, value in stored.items() if requested.get(key) is None}
    if kept:
        log.info("As before: %s.", " ".join(f"--{key} {value}" for key, value in kept.items()))
    return kept | {key: value for key, value in requested.items() if value}


def _read_stored_options(previous: Manifest) -> dict[str, str]:
    """Bind positional class names to the values that they had, in case the labels now have other values."""
    names = parse_classes(previous.options.get("classes", ""))
    if not isinstance(names, list) or len(previous.classes) < 3:
        return previous.options
    return previous.options | {"classes": ",".join(f"{row.value}={row.name}" for row in previous.classes[1:])}


def parse_classes(text: str) -> ClassNames | None:
    """Parse ``liver,tumor``, in the order of the label values, or ``1=liver,4=tumor``."""
    pairs = []
    for item in filter(str.strip, text.split(",")):
        value, _, name = (part.strip() for part in item.rpartition("="))
        if value != "0" and (value or name.casefold() != "background"):
            pairs.append((value, name))
    names = [name for _, name in pairs]
    names_by_value = {int(value): name for value, name in pairs if value.isdecimal()}
    has_values = any(value for value, _ in pairs)
    are_distinct = all(names) and len({name.casefold() for name in names}) == len(names)
    if not are_distinct or (has_values and len(names_by_value) < len(names)):
        raise UserError(
            f'--classes "{text}" must give each class a distinct name: liver,tumor or 1=liver,4=tumor.'
        )
    return (names_by_value if has_values else names) or None
