"""The rules that match a label file to the scan or the prediction of its case."""

import re
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from monai_semiseg.io import MaskSource, ScanSource
from monai_semiseg.io.formats import RASTER, get_stem, get_suffix
from monai_semiseg.io.name_patterns import (
    FIRST_CHANNEL_PATTERN,
    IMAGE_SUFFIX_PATTERN,
    LABEL_SUFFIX_PATTERN,
    normalize_name,
)

LABEL_DIRECTORY = re.compile(r"(seg|segmentation|mask|gt|label|outline)s?(tr|ts)?")

type Directories = tuple[str, ...]
type Key = tuple[str, Hashable]
"""The name of a rule, and the value that it compares."""


def get_relative_directories(path: Path, root: Path) -> Directories:
    """Return the names of the directories between ``root`` and the file ``path``."""
    path, root = path.absolute(), root.absolute()
    return path.relative_to(root).parts[:-1] if path.is_relative_to(root) else ()


def get_normalized_directories(path: Path, root: Path) -> Directories:
    """Return :func:`get_relative_directories` without differences of letter case or Unicode form."""
    return tuple(map(normalize_name, get_relative_directories(path, root)))


def get_normalized_stem(path: Path) -> str:
    """Return the file name without its extension and without differences of letter case or Unicode form."""
    return normalize_name(get_stem(path))


def strip_role_suffixes(stem: str, is_mask: bool = True) -> str:
    """Return the case name in ``stem``. It is empty for a generic name such as ``mask`` or ``image``.

    >>> [strip_role_suffixes(stem) for stem in ("x_seg", "x_image", "x_0000_gt", "mask")]
    ['x', 'x', 'x', '']
    """
    if is_mask:
        stem = LABEL_SUFFIX_PATTERN.sub("", stem)
    return IMAGE_SUFFIX_PATTERN.sub("", FIRST_CHANNEL_PATTERN.sub("", stem))


@dataclass(frozen=True)
class Match[S]:
    """The ``candidates`` for one label. A lower ``rank`` means a more specific match."""

    candidates: Sequence[S] = ()
    rank: tuple[int, int] = (0, 0)


class CaseMatcher[S: (ScanSource, MaskSource)]:
    """An index of scans or predictions, in which a label is looked up by series UID, name and directory.

    Args:
        root: The path under which ``sources`` were found.
        label_root: The path under which the labels were found.
        series_names: The case name of each DICOM series UID. A SEG or an RTSTRUCT also has that name.
    """

    def __init__(
        self,
        sources: Sequence[S],
        root: Path,
        label_root: Path,
        series_names: Mapping[str, str] | None = None,
    ) -> None:
        self._label_root = label_root
        self._series_names = series_names or {}
        self._groups: dict[Key, _CandidateGroup[S]] = defaultdict(_CandidateGroup)
        for source in sources:
            directories = get_normalized_directories(source.paths[0], root)
            for key in self._list_source_keys(source, directories):
                self._groups[key].add_candidate(source, directories)

    def match_series(self, label: MaskSource) -> Match[S]:
        """Return the sources that belong to the DICOM series which ``label`` references."""
        group = self._groups.get(("series", label.referenced_series_uid))
        if group is None:
            return Match()
        directories = get_normalized_directories(label.paths[0], self._label_root)
        candidates = group.select_candidates(directories)
        if len(group.sources) > 1:  # One series can hold several volumes.
            name_matches = set(self.match_name(label).candidates)
            candidates = [source for source in group.sources if source in name_matches] or candidates
        return Match(candidates, (-1, 0))

    def match_name(self, label: MaskSource) -> Match[S]:
        """Return the sources that the first applicable rule finds for the path of ``label``."""
        directories = get_normalized_directories(label.paths[0], self._label_root)
        for rule_index, key in enumerate(self._list_label_keys(label, directories)):
            group = self._groups.get(key)
            if group is None:
                continue
            is_generic_name = key[0] == "name" and not strip_role_suffixes(str(key[1]))
            if is_generic_name and group.is_disjoint_from(directories):  # Such as p2/image and p1/image.
                continue
            return Match(group.select_candidates(directories), (rule_index, -group.count_shared(directories)))
        return Match()

    def _get_series_name(self, mask: MaskSource) -> str:
        return _flatten_name(self._series_names.get(mask.referenced_series_uid or "", ""))

    def _list_source_keys(self, source: S, directories: Directories) -> set[Key]:
        short_name = normalize_name(source.name).rpartition("/")[2]
        stem: str = get_normalized_stem(source.paths[0])
        names: set[str] = {short_name, _flatten_name(source.name)}
        if isinstance(source, MaskSource):
            series_uid = source.referenced_series_uid
            names.add(self._get_series_name(source))
        else:
            series_uid = source.series_uid
            stem = short_name if source.is_dicom else stem
        keys: set[Key] = {
            ("series", series_uid),
            ("case name", strip_role_suffixes(stem, is_mask=isinstance(source, MaskSource))),
            *(("name", name) for name in (stem, *names)),
            *(("directory", directory) for directory in directories),
        }
        ancestors = {("ancestors", directories[:depth]) for depth in range(len(directories) + 1)}
        return {key for key in keys if key[1]} | ancestors

    def _list_label_keys(self, label: MaskSource, directories: Directories) -> list[Key]:
        """Return one key per rule, most specific first. A rule that does not apply has the value None."""
        stem = get_normalized_stem(label.paths[0])
        name, case_name = LABEL_SUFFIX_PATTERN.sub("", stem), strip_role_suffixes(stem)
        series_name = self._get_series_name(label)
        # A generic name such as "mask", or the name of a DICOM file, does not identify the case.
        is_dicom = get_suffix(label.paths[0]) not in RASTER
        uses_directory = not series_name and (is_dicom or not case_name)
        return [
            ("name", stem if name else None),
            ("name", name),
            ("case name", case_name),
            ("directory", name),
            ("name", series_name),
            ("ancestors", directories if uses_directory else None),
            ("name", directories[-1] if uses_directory and directories else None),
            ("case name", directories[-1] if uses_directory and directories else None),
        ]


class _CandidateGroup[S]:
    """The sources that have one key, indexed by their directories."""

    def __init__(self) -> None:
        self.sources: list[S] = []
        self._sources_by_path: dict[Directories, list[S]] = defaultdict(list)
        self._paths_by_directory: dict[str, set[Directories]] = defaultdict(set)
        self._selections: dict[tuple[frozenset[str], bool], list[S]] = {}

    def add_candidate(self, source: S, directories: Directories) -> None:
        self.sources.append(source)
        self._sources_by_path[directories].append(source)
        for directory in directories:
            self._paths_by_directory[directory].add(directories)

    def count_shared(self, directories: Directories) -> int:
        """Count those of a label's ``directories`` that contain a candidate."""
        return sum(directory in self._paths_by_directory for directory in directories)

    def is_disjoint_from(self, directories: Directories) -> bool:
        """Return whether the label and every candidate are in subdirectories, with none in common."""
        is_nested = any(not LABEL_DIRECTORY.fullmatch(directory) for directory in directories)
        return is_nested and () not in self._sources_by_path and not self.count_shared(directories)

    def select_candidates(self, directories: Directories) -> list[S]:
        """Return the candidates whose directories best match a label's ``directories``."""
        if directories in self._sources_by_path:
            return self._sources_by_path[directories]
        shared = frozenset(directory for directory in directories if directory in self._paths_by_directory)
        has_unknown = any(not LABEL_DIRECTORY.fullmatch(name) for name in set(directories) - shared)
        if (shared, has_unknown) not in self._selections:  # The cache keeps many unmatched labels linear.
            self._selections[shared, has_unknown] = self._select_containing(shared, has_unknown)
        return self._selections[shared, has_unknown]

    def _select_containing(self, shared: frozenset[str], has_unknown: bool) -> list[S]:
        """Return the candidates that are in all ``shared`` directories, or every candidate if none fits.

        Args:
            has_unknown: Whether the label is also in a directory that contains no candidate. The label
                ``site/p3/x`` then does not select ``site/p1/x``, because ``p1`` identifies another case.
        """
        if not shared:
            return self.sources
        paths = min((self._paths_by_directory[directory] for directory in shared), key=len)
        selection = []
        for path in sorted(path for path in paths if shared.issubset(path)):
            if not has_unknown or all(map(self._contains_all_candidates, set(path) - shared)):
                selection += self._sources_by_path[path]
        return selection or self.sources

    def _contains_all_candidates(self, directory: str) -> bool:
        return len(self._paths_by_directory[directory]) == len(self._sources_by_path)


def _flatten_name(name: str) -> str:
    """Return a unique case name such as ``a/image`` as it is written in a file name: ``a_image``."""
    return normalize_name(name).replace("/", "_")
