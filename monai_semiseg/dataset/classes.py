"""Deriving one class table from the values and segment names of many label files."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count

from monai_semiseg.console import log
from monai_semiseg.dataset.class_mapping import (
    BINARY_VALUES,
    ClassMapping,
    Encoding,
    format_classes,
    make_default_name,
)
from monai_semiseg.dataset.manifest import IGNORE
from monai_semiseg.errors import UserError
from monai_semiseg.io import LabelClass
from monai_semiseg.io.types import Color

BACKGROUND = LabelClass(name="background", value=0)

ClassNames = Sequence[str] | Mapping[int, str]
"""Names in the order of the label values, or by label value."""


@dataclass(frozen=True)
class Segment:
    """One foreground value of one label file."""

    case: str
    value: int
    voxels: int
    name: str | None = None
    color: Color | None = None
    background_color: Color | None = None


def map_segments_by_value(segments: Sequence[Segment], classes: Sequence[LabelClass]) -> dict[Segment, int]:
    """Return the index in ``classes`` of each segment's value."""
    mapping = ClassMapping(classes)
    index_by_segment = {}
    for segment in segments:
        indices = mapping.find_indices(segment.value, segment.name, Encoding.VALUE)
        if not indices:
            raise UserError(
                f"The label of {segment.case} holds the value {segment.value}, but the classes are "
                f"{format_classes(classes)}. Correct the label, or add the value to the classes."
            )
        index_by_segment[segment] = indices[0]
    return index_by_segment


def find_classes(
    segments: Sequence[Segment], names: ClassNames | None = None
) -> tuple[list[LabelClass], dict[Segment, int]]:
    """Return the classes of ``segments``, background first, and the class index of each segment."""
    _validate_background_colors(segments)
    if any(segment.name for segment in segments):
        class_values = _assign_values_by_name(segments)
    elif has_reordered_palettes(segments):
        class_values = _assign_values_by_color(segments)
    else:
        class_values = _assign_unnamed_values(segments, names)
    class_count = len(set(class_values.values()))
    if class_count >= IGNORE:
        raise UserError(
            f"The labels hold {class_count} values, and a dataset has at most {IGNORE - 1} classes. "
            "Give each type of structure one value, the same in every case."
        )
    class_by_value: dict[int, LabelClass] = {}
    for segment in sorted(segments, key=lambda segment: segment.name is None):
        value = class_values[segment]
        name = segment.name or ("foreground" if class_count == 1 else make_default_name(value))
        class_by_value.setdefault(value, LabelClass(name=name, value=value, color=segment.color))
    if names and class_by_value:
        class_by_value = _rename_classes(class_by_value, names)
    classes = [BACKGROUND, *(class_by_value[value] for value in sorted(class_by_value))]
    index_by_value = {label_class.value: index for index, label_class in enumerate(classes)}
    return classes, {segment: index_by_value[class_values[segment]] for segment in segments}


def _validate_background_colors(segments: Sequence[Segment]) -> None:
    """Reject a color that is the background of one palette mask and a class of another."""
    case_by_background = {segment.background_color: segment.case for segment in segments if not segment.name}
    for segment in segments:
        if segment.name or segment.color in (None, segment.background_color):
            continue
        if other_case := case_by_background.get(segment.color):
            raise UserError(
                f"The color {segment.color} is the background in the label of {other_case}, but has the "
                f"palette index {segment.value} in the label of {segment.case}.\n"
                "Save every mask with its background at palette index 0, or as RGB on a black background."
            )


def has_reordered_palettes(segments: Sequence[Segment]) -> bool:
    """Return whether unnamed, colored ``segments`` give one color different values in different files."""
    if any(segment.name or segment.color is None for segment in segments):
        return False
    if len({(segment.case, segment.color) for segment in segments}) < len(segments):
        return False  # Two classes of one file have the same color, so colors cannot identify classes.
    color_value_pairs = {(segment.color, segment.value) for segment in segments}
    return len(color_value_pairs) > len({segment.color for segment in segments})


def _assign_values_by_color(segments: Sequence[Segment]) -> dict[Segment, int]:
    """Return each segment's class value. Each color is a class."""
    log.info("The masks give one color different palette indices, so classes are matched by color.")
    named_segments = [replace(segment, name=str(segment.color)) for segment in segments]
    class_values = _assign_values_by_name(named_segments)
    return {segment: class_values[named] for segment, named in zip(segments, named_segments, strict=True)}


def _assign_unnamed_values(segments: Sequence[Segment], names: ClassNames | None) -> dict[Segment, int]:
    """Return each segment's class value: its own, except that 0/1 masks and 0/255 masks are one class."""
    value_counts = Counter(segment.value for segment in segments)
    has_one_segment_per_case = len({segment.case for segment in segments}) == len(segments)
    if value_counts.keys() == BINARY_VALUES and has_one_segment_per_case and len(names or ()) < 2:
        value = (
            next(iter(names)) if names and isinstance(names, Mapping) else value_counts.most_common(1)[0][0]
        )
        log.info("Some masks are 0/1 and some 0/255: both are one class, with the value %d.", value)
        return dict.fromkeys(segments, value)
    return {segment: segment.value for segment in segments}


def _assign_values_by_name(segments: Sequence[Segment]) -> dict[Segment, int]:
    """Return each segment's class value. Each name is a class; unnamed segments join one by their value."""
    use_counts = Counter((segment.name.casefold(), segment.value) for segment in segments if segment.name)
    value_by_name = _select_class_values(use_counts)
    index_by_name = {name: index for index, name in enumerate(value_by_name, start=1)}
    mapping = ClassMapping(
        [BACKGROUND, *(LabelClass(name=name, value=value) for name, value in value_by_name.items())],
        [(value, index_by_name[name]) for name, value in use_counts],
    )
    segment_counts = Counter(segment.case for segment in segments)
    class_values = {}
    for segment in segments:
        if segment.name:
            indices = mapping.find_indices(segment.value, segment.name, Encoding.NAME)
        elif len(value_by_name) == 1 and segment_counts[segment.case] == 1:
            is_binary = segment.value in {*BINARY_VALUES, *value_by_name.values()}
            indices = mapping.find_indices(segment.value, None, Encoding.BINARY) if is_binary else []
        else:
            indices = mapping.find_indices(segment.value, None, Encoding.VALUE)
        if len(indices) != 1:
            raise UserError(
                f"The label of {segment.case} has no segment names, and the other labels do not determine "
                f"which of {', '.join(value_by_name)} its value {segment.value} is. "
                "Save it with names (as .seg.nrrd, for example), or use the same values in every label."
            )
        class_values[segment] = mapping.classes[indices[0]].value
    return class_values


def _select_class_values(use_counts: Counter[tuple[str, int]]) -> dict[str, int]:
    """Give each name its most frequent value that no other name has, or else the lowest free value."""
    value_by_name: dict[str, int] = {}
    used_values = set()
    for (name, value), _ in use_counts.most_common():
        if name not in value_by_name and value not in used_values:
            value_by_name[name] = value
            used_values.add(value)
    free_values = (value for value in count(1) if value not in used_values)
    for name, _ in use_counts:
        if name not in value_by_name:
            value_by_name[name] = next(free_values)
    return value_by_name


def _rename_classes(class_by_value: dict[int, LabelClass], names: ClassNames) -> dict[int, LabelClass]:
    """Apply ``--classes``. A name that the label files already use must keep its value."""
    description = format_classes(class_by_value[value] for value in sorted(class_by_value))
    value_by_name = {label_class.name.casefold(): value for value, label_class in class_by_value.items()}
    if not isinstance(names, Mapping):
        if len(names) != len(class_by_value):
            raise UserError(
                f"--classes gives {len(names)} names, but the labels hold {description}. "
                "Give one name for each, or name them by value: --classes 1=liver,2=tumor."
            )
        known = {value_by_name[name.casefold()]: name for name in names if name.casefold() in value_by_name}
        names = known if len(known) == len(names) else dict(zip(sorted(class_by_value), names, strict=True))
    if unnamed := sorted(class_by_value.keys() - names.keys()):
        raise UserError(
            f"The labels hold {description}, and --classes does not name {unnamed[0]}. "
            f"Name it, or exclude it from the loss with --ignore {unnamed[0]}."
        )
    renamed = {}
    for value, name in names.items():
        if value_by_name.get(name.casefold(), value) != value:
            raise UserError(
                f"--classes would give the name {name} to the value {value}, but the labels hold "
                f"{description}. Omit --classes, or select and rename segments with --segments."
            )
        color = class_by_value[value].color if value in class_by_value else None
        renamed[value] = LabelClass(name=name, value=value, color=color)
    return renamed
