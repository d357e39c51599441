"""Sorting DICOM files into volumes."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydicom.uid import generate_uid

from monai_semiseg.console import log
from monai_semiseg.errors import UserError
from monai_semiseg.files import compute_file_hash
from monai_semiseg.io.case_names import CaseNameParts
from monai_semiseg.io.dicom.frames import CONTRAST_KEY_COUNT, VOLUME_KEY_TAGS, Frame
from monai_semiseg.io.dicom.series_merging import merge_single_plane_series
from monai_semiseg.io.dicom.series_reader import Series, read_series
from monai_semiseg.io.dicom.stack import compute_plane_indices
from monai_semiseg.io.formats import get_stem
from monai_semiseg.io.types import ScanSource


@dataclass(frozen=True)
class _Volume:
    """Sorted ``frames``, and the ``tag``, such as ``echo2``, that distinguishes them within ``series``."""

    series: Series
    frames: list[Frame]
    tag: str


def find_volumes(files: Sequence[Path], errors: list[str]) -> list[tuple[ScanSource, CaseNameParts]]:
    """Return the volumes in ``files``, not yet named. Add what cannot be read or sorted to ``errors``."""
    skipped: dict[str, list[Path]] = defaultdict(list)
    volumes: list[_Volume] = []
    for series in merge_single_plane_series(read_series(files, skipped, errors)):
        groups = _group_frames(series)
        has_several_parts = sum(len(group) > 1 for group in groups) > 1
        for number, group in enumerate(groups, start=1):
            try:
                parts = list(_split_volumes(group, f"part{number}" if has_several_parts else ""))
            except UserError as error:
                errors.append(str(error))
                continue
            volumes += [_Volume(series, frames, tag) for frames, tag in parts]
    # A single slice is a scan, unless its study or directory has a volume: then it is a scout or screenshot.
    multi_slice = [volume for volume in volumes if len(volume.frames) > 1]
    study_uids = {volume.series.key.study_uid for volume in multi_slice} - {""}
    directories = {volume.frames[0].path.parent for volume in multi_slice}
    cases = []
    for volume in volumes:
        path = volume.frames[0].path
        if len(volume.frames) == 1 and (
            volume.series.key.study_uid in study_uids or path.parent in directories
        ):
            skipped["single images beside a volume"].append(path)
        else:
            cases.append(_make_source(volume))
    for kind, paths in skipped.items():
        log.info("Skipped %d DICOM file(s) that are %s, such as %s.", len(paths), kind, paths[0])
    return cases


def _group_frames(series: Series) -> list[list[Frame]]:
    """Group frames by size and orientation. Frames without a position are grouped by file, or as slices."""
    positioned = [frame for frame in series.frames if frame.has_position]
    frames_by_file: dict[Path, list[Frame]] = defaultdict(list)
    for frame in series.frames:
        if not frame.has_position:
            frames_by_file[frame.path].append(frame)
    file_groups = list(frames_by_file.values())
    if positioned or not series.is_tomographic:
        return [*_group_parallel_frames(positioned), *file_groups]
    slices: dict[tuple, list[Frame]] = defaultdict(list)
    for frame, *other_frames in file_groups:
        if not other_frames:
            slices[frame.path.parent, frame.volume_keys[:CONTRAST_KEY_COUNT]].append(frame)
    slice_groups = [group for frames in slices.values() for group in _group_parallel_frames(frames)]
    return [*slice_groups, *(group for group in file_groups if len(group) > 1)]


def _group_parallel_frames(frames: Sequence[Frame]) -> list[list[Frame]]:
    """Group by size and orientation, dropping duplicates of a file within its directory."""
    groups: list[list[Frame]] = []
    seen_identities = set()
    for frame in frames:
        instance = frame.instance_uid or frame.path
        identity = (instance, frame.path.parent, frame.sort_key, frame.volume_keys, *frame.origin)
        if identity in seen_identities:
            continue
        seen_identities.add(identity)
        group = next((group for group in groups if group[0].is_parallel_to(frame)), None)
        if group is None:
            groups.append([frame])
        else:
            group.append(frame)
    return groups


def _split_volumes(frames: list[Frame], tag: str) -> Iterator[tuple[list[Frame], str]]:
    """Yield the sorted frames, one per plane, and the tag of each volume."""
    if not frames[0].has_position and frames[0].path != frames[-1].path:
        yield _sort_by_instance_number(frames), tag
        return
    plane_indices = compute_plane_indices(frames)
    frame_counts = np.bincount(plane_indices)
    if frame_counts.max() == 1:
        yield [frames[index] for index in np.argsort(plane_indices)], tag
        return
    key_columns = zip(*((*frame.volume_keys, frame.path.parent) for frame in frames), strict=True)
    for key_tag, keys in zip((*VOLUME_KEY_TAGS, ""), key_columns, strict=True):
        distinct_keys = sorted(set(keys), key=lambda key: (type(key).__name__, key))
        if 1 < len(distinct_keys) <= frame_counts.max():
            for number, selected_key in enumerate(distinct_keys, start=1):
                part = [frame for frame, key in zip(frames, keys, strict=True) if key == selected_key]
                yield from _split_volumes(part, f"{tag} {key_tag}{number}" if key_tag else tag)
            return
    if frame_counts.min() != frame_counts.max():
        raise UserError(
            f"{frames[0].path.parent} has a series with {frame_counts.max()} slices at some positions and "
            f"{frame_counts.min()} at others, and nothing in their headers says which belong together.\n"
            "Export the series again, or put each volume in its own directory."
        )
    assigned_counts: Counter[int] = Counter()
    volumes: list[list[Frame]] = [[] for _ in range(frame_counts.max())]
    for index in sorted(range(len(frames)), key=lambda index: frames[index].sort_key):
        volumes[assigned_counts[plane_indices[index]]].append(frames[index])
        assigned_counts[plane_indices[index]] += 1
    for number, volume in enumerate(volumes, start=1):
        yield from _split_volumes(volume, f"{tag} volume{number}")


def _sort_by_instance_number(frames: list[Frame]) -> list[Frame]:
    if len({frame.instance_number for frame in frames}) < len(frames):
        raise UserError(
            f"{frames[0].path.parent} has {len(frames)} slices with neither positions nor distinct "
            "InstanceNumber values, so their order is unknown.\nExport it again with ImagePositionPatient."
        )
    return sorted(frames, key=lambda frame: frame.instance_number)


def _make_source(volume: _Volume) -> tuple[ScanSource, CaseNameParts]:
    paths = tuple(dict.fromkeys(frame.path for frame in volume.frames))
    path_indices = {path: index for index, path in enumerate(paths)}
    key = volume.series.key
    source = ScanSource(
        name="",
        paths=paths,
        series_uid=key.uid or str(generate_uid(entropy_srcs=[compute_file_hash(paths[0])])),
        patient_id=key.patient_id or None,
        identifiers=volume.series.identifiers,
        frames=tuple((path_indices[frame.path], frame.index) for frame in volume.frames),
    )
    if len(paths) == 1:
        return source, CaseNameParts(paths[0].parent, get_stem(paths[0]), (key.number, volume.tag))
    directory = Path(os.path.commonpath([os.path.abspath(path) for path in paths]))  # noqa: PTH100
    return source, CaseNameParts(directory.parent, directory.name, (key.number, volume.tag))
