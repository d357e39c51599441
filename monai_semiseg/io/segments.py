"""Flattening named segments, which may overlap, into a label map."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from monai_semiseg.console import log
from monai_semiseg.errors import UserError
from monai_semiseg.io.grid import Grid
from monai_semiseg.io.segment_rules import SegmentRule, format_segments_option
from monai_semiseg.io.types import Color, Mask, select_integer_dtype

_MIN_NESTED_FRACTION = 0.5
"""A class is nested, and keeps its voxels, if larger classes cover at least this fraction of it."""


@dataclass(frozen=True)
class Segment:
    """A named region. ``load_mask`` builds its boolean array on demand, so that only one is in memory."""

    name: str
    value: int
    color: Color | None
    load_mask: Callable[[], np.ndarray]


@dataclass(frozen=True)
class _SegmentClass:
    name: str
    segments: list[Segment]


def flatten_segments(
    path: Path, segments: Sequence[Segment], grid: Grid, rules: Sequence[SegmentRule] | None
) -> Mask:
    """Return a label map with the file's own values, or with 1, 2, ... in the order of ``rules``.

    Without ``rules``, overlap is an error. With them, a nested class is kept whole, whatever its position
    in ``rules``; in any other overlap the later class takes the voxels.
    """
    classes = _select_classes(path, segments, rules) if rules else _group_by_name(segments)
    names = {value: segment_class.name for value, segment_class in classes.items()}
    label_map = np.zeros(grid.shape, dtype=select_integer_dtype(0, max(classes, default=0)))
    voxel_counts: dict[int, int] = {}
    packed_masks: dict[int, np.ndarray] = {}
    overlaps: list[tuple[int, int]] = []
    for value, segment_class in classes.items():
        class_mask = _merge_masks(segment_class.segments)
        overlaps += [(other, value) for other in np.unique(label_map[class_mask]).tolist() if other]
        label_map[class_mask] = value
        voxel_counts[value] = int(np.count_nonzero(class_mask))
        if rules:
            packed_masks[value] = np.packbits(class_mask)
    if overlaps and not rules:
        raise _make_overlap_error(path, overlaps, names, voxel_counts)
    if overlaps:
        _restore_nested_classes(label_map, packed_masks, voxel_counts)
        _validate_no_class_erased(path, label_map, names, voxel_counts)
    colors = {
        value: segment.color
        for value, segment_class in classes.items()
        for segment in reversed(segment_class.segments)
        if segment.color is not None
    }
    return Mask(label_map, grid, names=names, colors=colors, path=path)


def _merge_masks(segments: Sequence[Segment]) -> np.ndarray:
    merged = segments[0].load_mask()
    for segment in segments[1:]:
        merged = merged | segment.load_mask()
    return merged


def _sort_by_size(voxel_counts: Mapping[int, int]) -> list[int]:
    """Return the class values, largest class first."""
    return sorted(voxel_counts, key=lambda value: -voxel_counts[value])


def _restore_nested_classes(
    label_map: np.ndarray, packed_masks: Mapping[int, np.ndarray], voxel_counts: Mapping[int, int]
) -> None:
    """Give each nested class, in place, the voxels that larger classes took from it."""
    for value in _sort_by_size(voxel_counts)[1:]:
        class_mask = (
            np.unpackbits(packed_masks[value], count=label_map.size).view(bool).reshape(label_map.shape)
        )
        owners = label_map[class_mask]
        larger_values = [other for other, count in voxel_counts.items() if count > voxel_counts[value]]
        is_taken = np.isin(owners, larger_values)
        if is_taken.sum() >= _MIN_NESTED_FRACTION * voxel_counts[value]:
            label_map[class_mask] = np.where(is_taken, value, owners)


def _validate_no_class_erased(
    path: Path, label_map: np.ndarray, names: Mapping[int, str], voxel_counts: Mapping[int, int]
) -> None:
    for value, voxel_count in voxel_counts.items():
        if voxel_count and not (label_map == value).any():
            raise UserError(
                f'In {path}, all {voxel_count:,} voxels of "{names[value]}" also belong to other classes in '
                "--segments, and a label map has one class per voxel.\n"
                "Remove that class or those that cover it, or merge them as NAME=FIRST+SECOND."
            )


def _make_overlap_error(
    path: Path, overlaps: Sequence[tuple[int, int]], names: Mapping[int, str], voxel_counts: Mapping[int, int]
) -> UserError:
    pairs = "; ".join(f'"{names[first]}" and "{names[second]}"' for first, second in overlaps)
    option = format_segments_option([names[value] for value in _sort_by_size(voxel_counts)])
    return UserError(
        f"{path} has segments that overlap: {pairs}.\nSelect the classes with {option}, or a subset. "
        "In this order, the smaller of two overlapping segments is kept whole."
    )


def _group_by_name(segments: Sequence[Segment]) -> dict[int, _SegmentClass]:
    """Make one class per segment name. A value that another layer uses is replaced by an unused one."""
    segments_by_name: dict[str, list[Segment]] = {}
    for segment in segments:
        segments_by_name.setdefault(segment.name, []).append(segment)
    classes: dict[int, _SegmentClass] = {}
    max_value = max((segment.value for segment in segments), default=0)
    for name, members in segments_by_name.items():
        value = members[0].value
        if value in classes or value < 1:
            max_value += 1
            value = max_value
        classes[value] = _SegmentClass(name, members)
    return classes


def _select_classes(
    path: Path, segments: Sequence[Segment], rules: Sequence[SegmentRule]
) -> dict[int, _SegmentClass]:
    classes, missing_names = {}, []
    for value, rule in enumerate(rules, start=1):
        if members := [segment for segment in segments if rule.matches_segment(segment.name)]:
            classes[value] = _SegmentClass(rule.name, members)
        else:
            missing_names.append(f'"{rule.name}"')
    available = ", ".join(f'"{segment.name}"' for segment in segments) or "none"
    message = f"{path} has no segment for {', '.join(missing_names)}. Its segments are {available}."
    if segments and not classes:
        raise UserError(f"{message}\nCorrect --segments; merge spellings of one class as NAME=FIRST+SECOND.")
    if missing_names:
        log.warning("%s", message)
    return classes
