"""Case names that are as short as possible, and unique even on a case-insensitive file system."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from monai_semiseg.io.name_patterns import normalize_name


@dataclass(frozen=True)
class CaseNameParts:
    """A case's parent ``directory``, its ``stem``, and ``tags`` that distinguish it from its siblings."""

    directory: Path
    stem: str
    tags: tuple[str, ...] = ()


def make_unique_names(cases: Sequence[CaseNameParts]) -> list[str]:
    """Resolve name collisions with tags within a directory, then parent directories, then numbers."""
    names = [case.stem if case.stem.strip(".") else "scan" for case in cases]
    directories = [case.directory.absolute() for case in cases]
    _append_tags(names, directories, [case.tags for case in cases])
    _prepend_directories(names, directories)
    _append_numbers(names)
    return names


def _append_tags(names: list[str], directories: Sequence[Path], tags: Sequence[tuple[str, ...]]) -> None:
    for level in range(max(map(len, tags), default=0)):
        paths = [f"{directory}/{name}" for directory, name in zip(directories, names, strict=True)]
        for group in _find_collisions(paths):
            tag_by_index = {index: "".join(tags[index][level : level + 1]) for index in group}
            if len(set(tag_by_index.values())) > 1:
                for index, tag in tag_by_index.items():
                    names[index] += f"_{_sanitize_tag(tag)}" if tag else ""


def _prepend_directories(names: list[str], directories: Sequence[Path]) -> None:
    parents = [[part for part in directory.parts[1:] if part != ".."] for directory in directories]
    while True:
        groups = _find_collisions(names)
        resolvable = [group for group in groups if len({tuple(parents[index]) for index in group}) > 1]
        if not resolvable:
            return
        for group in resolvable:
            for index in group:
                if parents[index]:
                    names[index] = f"{parents[index].pop()}/{names[index]}"


def _append_numbers(names: list[str]) -> None:
    used_names = set(map(normalize_name, names))
    for group in _find_collisions(names):
        numbers = count(1)
        for index in group:
            candidates = (f"{names[index]}_{number}" for number in numbers)
            names[index] = next(name for name in candidates if normalize_name(name) not in used_names)
            used_names.add(normalize_name(names[index]))


def _sanitize_tag(tag: str) -> str:
    """Remove path separators and other special characters, since a tag may come from a file's header."""
    return re.sub(r"[^A-Za-z0-9-]+", "_", tag).strip("_")


def _find_collisions(names: Sequence[str]) -> list[list[int]]:
    """Return the indices of each group of names that are equal after normalization."""
    groups = defaultdict(list)
    for index, name in enumerate(names):
        groups[normalize_name(name)].append(index)
    return [group for group in groups.values() if len(group) > 1]
