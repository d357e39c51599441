"""Keeping absolute paths and identifying case names out of a run's files, so that it can be shared."""

import hashlib
import os
import re
from collections.abc import Iterable
from pathlib import Path, PureWindowsPath
from typing import Any

from monai_semiseg.dataset import Dataset

_ABSOLUTE_DIRECTORY = re.compile(r"(?<![\w.:/\\])(?:[A-Za-z]:)?[/\\](?:[^\s/\\]+[/\\])+")


def make_relative_path(target: Path, start: Path) -> str:
    """Return ``target`` relative to ``start``, or its last component if that would spell it from the root."""
    target, start = target.resolve(), start.resolve()
    shares_top_directory = target.parts[:2] == start.parts[:2]
    is_top_directory = target.anchor == start.anchor and len(target.parts) <= 2
    if shares_top_directory or is_top_directory:
        return Path(os.path.relpath(target, start)).as_posix()
    return target.name


def remove_absolute_paths(value: Any) -> Any:
    """Return a copy of a JSON value in which each absolute path is reduced to its last component."""
    if isinstance(value, dict):
        return {key: remove_absolute_paths(item) for key, item in value.items()}
    if isinstance(value, list):
        return [remove_absolute_paths(item) for item in value]
    if isinstance(value, str) and (path := PureWindowsPath(value)).root:  # It parses both separators.
        return path.name
    return value


def make_case_pseudonyms(dataset: Dataset) -> dict[str, str]:
    """Return a pseudonym for each identifying case name: ``case-`` and the start of the case's digest."""
    pseudonyms: dict[str, str] = {}
    used: set[str] = set()
    for _, case in dataset.manifest.iter_cases():
        if case.identifying:
            digest = case.digest or dataset.compute_case_hash(case)
            while digest[:12] in used:  # One image can be listed twice.
                digest = hashlib.sha256(digest.encode()).hexdigest()
            used.add(digest[:12])
            pseudonyms[case.name] = f"case-{digest[:12]}"
    return pseudonyms


class Redactor:
    """Replaces the identifying case names of ``dataset``, and absolute paths, in names and messages.

    Args:
        directories: further paths that messages may hold. Unlike others, they may contain spaces.
    """

    def __init__(self, dataset: Dataset, directories: Iterable[Path] = ()) -> None:
        self._pseudonyms = make_case_pseudonyms(dataset)
        self._replacements = dict(self._pseudonyms)
        for directory in (dataset.root, *directories):
            for path in (directory.absolute(), directory.resolve()):
                if path.name:
                    self._replacements[str(path)] = path.name
        longest_first = sorted(self._replacements, key=len, reverse=True)
        self._pattern = re.compile("|".join(rf"(?<![^\W_]){re.escape(text)}" for text in longest_first))

    def redact_name(self, case_name: str) -> str:
        return self._pseudonyms.get(case_name, case_name)

    def redact_text(self, text: str) -> str:
        text = self._pattern.sub(lambda match: self._replacements[match[0]], text)
        return _ABSOLUTE_DIRECTORY.sub("", text)
