"""Mapping the values and segment names of a label file to the indices of a known class table."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from enum import Enum, auto

import numpy as np

from monai_semiseg.errors import UserError
from monai_semiseg.io import LabelClass, Mask
from monai_semiseg.io.types import Color

BINARY_VALUES = frozenset({1, 255})
"""The foreground values that tools write in a binary mask."""


class Encoding(Enum):
    """How a label file identifies the class of a segment."""

    NAME = auto()
    """By the segment name, in any letter case."""
    VALUE = auto()
    """By the user's original label value."""
    COLOR = auto()
    """By the palette color."""
    INDEX = auto()
    """By the class index."""
    BINARY = auto()
    """Not at all: the file and the class table each have one foreground class."""


class ClassMapping:
    """A class table, in which a segment is looked up under an :class:`Encoding`.

    Args:
        classes: The background first.
        value_indices: The ``(value, class index)`` pairs that label files use. One value can stand for
            several classes in different files. By default each class has its own ``value``.
    """

    def __init__(
        self, classes: Sequence[LabelClass], value_indices: Iterable[tuple[int, int]] | None = None
    ) -> None:
        self.classes = list(classes)
        self._index_by_name = {
            label_class.name.casefold(): index for index, label_class in enumerate(classes)
        }
        if value_indices is None:
            value_indices = [(label_class.value, index) for index, label_class in enumerate(classes)]
        self._indices_by_value: dict[int, set[int]] = defaultdict(set)
        for value, index in value_indices:
            self._indices_by_value[value].add(index)

    def find_indices(
        self, value: int, name: str | None, encoding: Encoding, color: Color | None = None
    ) -> list[int]:
        """Return the class indices that a segment can have: none if it is unknown, several if ambiguous."""
        match encoding:
            case Encoding.NAME:
                index = self._index_by_name.get((name or "").casefold())
                return [] if index is None else [index]
            case Encoding.VALUE:
                return sorted(self._indices_by_value.get(value, ()))
            case Encoding.COLOR:
                return [index for index in range(1, len(self.classes)) if self.classes[index].color == color]
            case Encoding.INDEX:
                return [value] if 0 <= value < len(self.classes) else []
            case Encoding.BINARY:
                return [1]

    def add_class(self, value: int, name: str | None, color: Color | None = None) -> int:
        """Append a class for an unknown segment and return its index. A used ``value`` gets a free one."""
        used_values = {label_class.value for label_class in self.classes}
        class_value = max(used_values) + 1 if value in used_values else value
        index = len(self.classes)
        self.classes.append(
            LabelClass(name=name or make_default_name(class_value), value=class_value, color=color)
        )
        if name:
            self._index_by_name.setdefault(name.casefold(), index)
        return index

    def add_value(self, value: int, index: int) -> None:
        """Record that label files use ``value`` for the class ``index``."""
        self._indices_by_value[value].add(index)


def make_default_name(value: int) -> str:
    """Return the name of a class that no file or option names."""
    return f"label {value}"


def format_classes(classes: Iterable[LabelClass]) -> str:
    """List classes for a message, as ``1 (liver), 4``. A default name is omitted."""
    return ", ".join(
        str(label_class.value)
        if label_class.name == make_default_name(label_class.value)
        else f"{label_class.value} ({label_class.name})"
        for label_class in classes
    )


def map_mask_to_classes(
    mask: Mask,
    classes: Sequence[LabelClass],
    fallback_names: Mapping[int, str] | None = None,
    holds_indices: bool = False,
) -> np.ndarray:
    """Return ``mask`` as uint8 indices into ``classes``.

    Named segments are matched by name. Unnamed values are class indices or original label values, whichever
    fits all of them.

    Args:
        fallback_names: The segment name of each value, used only if the file itself has no names.
        holds_indices: Whether unnamed values are known to be class indices.

    Raises:
        UserError: If no encoding fits, or two fit with different results.
    """
    values = [value for value in np.unique(mask.data).tolist() if value]
    names = mask.names or fallback_names or {}
    if names:
        encodings = [Encoding.NAME]
    elif len(classes) == 2 and len(values) == 1:
        encodings = [Encoding.BINARY]
    else:
        encodings = [Encoding.INDEX] if holds_indices else [Encoding.INDEX, Encoding.VALUE]

    mapping = ClassMapping(classes)
    solutions = set()
    for encoding in encodings:
        candidates = [mapping.find_indices(value, names.get(value), encoding) for value in values]
        if all(len(indices) == 1 for indices in candidates):
            solutions.add(tuple(indices[0] for indices in candidates))
    if len(solutions) != 1:
        segments = ", ".join(f"{value} {names.get(value, '')}".strip() for value in values)
        raise UserError(
            f"{mask.location} holds {segments}, which cannot be mapped unambiguously to the classes "
            f"{format_classes(classes[1:])}.\nGive its segments these class names, and save it again."
        )
    label_map = np.zeros(mask.data.shape, np.uint8)
    for value, index in zip(values, solutions.pop(), strict=True):
        label_map[mask.data == value] = index
    return label_map
