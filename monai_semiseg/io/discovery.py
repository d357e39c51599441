"""Discovering the scans or the labels in files and directories, and naming their cases."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from monai_semiseg.console import log
from monai_semiseg.errors import UserError
from monai_semiseg.io.case_names import CaseNameParts, make_unique_names
from monai_semiseg.io.file_listing import Listing, list_files
from monai_semiseg.io.formats import (
    HDF5,
    IMAGE_2D,
    RASTER,
    READABLE_FORMAT_NAMES,
    SEG_NRRD,
    get_stem,
    get_suffix,
)
from monai_semiseg.io.types import MaskSource, ScanSource, SearchResult

_CHANNEL_FILE_STEM = re.compile(r"(.+)_(\d{4})")
_MAX_CHANNELS = 16
_MAX_CHANNELS_WITHOUT_CASE_NUMBER = 4


def find_scans(inputs: Sequence[Path], *, join_channels: bool = True) -> SearchResult[ScanSource]:
    """Find the scans in files and directories. ``join_channels`` joins ``x_0000`` and ``x_0001``."""
    listing = _list_inputs(inputs, is_label=False)
    files = [path for path in listing.rasters if get_suffix(path) != SEG_NRRD or path in inputs]
    groups = _group_channels(files) if join_channels else ((get_stem(path), [path]) for path in files)
    cases = [
        (ScanSource(stem, tuple(paths), get_suffix(paths[0]) in IMAGE_2D), _make_name_parts(paths[0], stem))
        for stem, paths in groups
    ]
    if listing.dicom:
        from monai_semiseg.io.dicom.series import find_volumes

        cases += find_volumes(listing.dicom, listing.errors)
    return _assign_names(cases, listing.errors)


def find_masks(inputs: Sequence[Path]) -> SearchResult[MaskSource]:
    """Find the labels in files and directories, including DICOM SEG and RTSTRUCT but not DICOM images."""
    listing = _list_inputs(inputs, is_label=True)
    sources = [MaskSource(get_stem(path), (path,)) for path in listing.rasters]
    if listing.dicom:
        from monai_semiseg.io.dicom.labels import find_labels

        sources += find_labels(listing.dicom, listing.errors)
    cases = [(source, _make_name_parts(source.paths[0], source.name)) for source in sources]
    return _assign_names(cases, listing.errors)


def find_single_scan(path: Path) -> ScanSource:
    """Return the only scan in a file or a directory."""
    if get_suffix(path) in RASTER and not path.is_dir():
        return ScanSource(get_stem(path), (path,), get_suffix(path) in IMAGE_2D)
    return _get_single_source(path, find_scans([path]), "scan")


def find_single_mask(path: Path) -> MaskSource:
    """Return the only label in a file or a directory."""
    return _get_single_source(path, find_masks([path]), "label")


def _get_single_source[S: (ScanSource, MaskSource)](path: Path, result: SearchResult[S], noun: str) -> S:
    if result.problems:
        raise UserError("\n".join(result.problems))
    if not result.sources:
        raise UserError(f"{path} holds no {noun}.\nCheck the path.")
    if len(result.sources) > 1:
        names = ", ".join(source.name for source in result.sources[:5])
        raise UserError(f"{path} holds {len(result.sources)} {noun}s ({names}), not one.\nName one of them.")
    return result.sources[0]


def _list_inputs(inputs: Sequence[Path], *, is_label: bool) -> Listing:
    listing = list_files([Path(path) for path in inputs])
    if skipped := listing.unsupported:
        log.warning(
            "Skipped %d file(s) that are not %s, such as %s.", len(skipped), READABLE_FORMAT_NAMES, skipped[0]
        )
    if hdf5_paths := [path for path in listing.rasters if get_suffix(path) in HDF5]:
        excluded_paths = _find_hdf5_without_array(hdf5_paths, listing.errors, is_label=is_label)
        listing.rasters = [path for path in listing.rasters if path not in excluded_paths]
    return listing


def _find_hdf5_without_array(paths: Sequence[Path], errors: list[str], *, is_label: bool) -> set[Path]:
    """Return the files that are unreadable or lack the array. A missing label means an unlabeled case."""
    from monai_semiseg.io.hdf5 import has_array

    unreadable, missing = [], []
    for path in paths:
        try:
            if not has_array(path, is_label=is_label):
                missing.append(path)
        except UserError as error:
            errors.append(str(error))
            unreadable.append(path)
    if missing and not is_label:
        log.warning('Skipped %d HDF5 file(s) without an "image" array, such as %s.', len(missing), missing[0])
    return {*unreadable, *missing}


def _make_name_parts(path: Path, stem: str) -> CaseNameParts:
    return CaseNameParts(path.parent, stem, (get_suffix(path),))


def _assign_names[S: (ScanSource, MaskSource)](
    cases: Sequence[tuple[S, CaseNameParts]], errors: list[str]
) -> SearchResult[S]:
    names = make_unique_names([name_parts for _, name_parts in cases])
    sources = [replace(source, name=name) for (source, _), name in zip(cases, names, strict=True)]
    return SearchResult(sorted(sources, key=lambda source: source.name), errors)


def _group_channels(files: Sequence[Path]) -> Iterator[tuple[str, list[Path]]]:
    """Yield each case's stem and files. A few files numbered consecutively from 0000 are its channels."""
    groups: dict[tuple[Path, str, str], dict[int, Path]] = defaultdict(dict)
    for path in files:
        match = _CHANNEL_FILE_STEM.fullmatch(get_stem(path))
        group = groups[path.parent, match[1], get_suffix(path)] if match else {}
        if match and int(match[2]) not in group:
            group[int(match[2])] = path
        else:
            yield get_stem(path), [path]
    for (directory, stem, _), group in groups.items():
        paths = [group[channel_index] for channel_index in sorted(group)]
        max_channels = _MAX_CHANNELS if re.search(r"\d", stem) else _MAX_CHANNELS_WITHOUT_CASE_NUMBER
        if max(group) != len(group) - 1 or len(group) > max_channels:
            yield from ((get_stem(path), [path]) for path in paths)
            continue
        if len(group) > 1 and len(groups) == 1:
            log.info("The %d files %s are read as channels of one scan.", len(group), directory / f"{stem}_*")
        yield stem, paths
