"""Merging the slices of one volume that an export or an anonymizer has given separate identifiers."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from monai_semiseg.console import log
from monai_semiseg.io.dicom.frames import CONTRAST_KEY_COUNT
from monai_semiseg.io.dicom.series_reader import Series
from monai_semiseg.io.dicom.stack import LATTICE_TOLERANCE, compute_plane_indices

_IDENTIFIERS: tuple[Callable[[Series], Hashable], ...] = (
    lambda series: series.key.patient_id,
    lambda series: series.key.study_uid,
    lambda series: series.frame_of_reference_uid,
    lambda series: series.key.uid,
    lambda series: series.description,
    lambda series: series.key.number,
)


def merge_single_plane_series(all_series: Sequence[Series]) -> list[Series]:
    """Merge series that each hold one plane and together form a stack; keep all others unchanged."""
    series_counts = Counter(series.frames[0].path.parent for series in all_series)

    def make_geometry_key(series: Series) -> Hashable:
        frame = series.frames[0]
        directory = frame.path.parent
        if series_counts[directory] == 1:  # some exports make a directory for each series
            directory = directory.absolute().parent
        directions = (frame.axes / frame.pixel_spacing).round(2)
        spacing = [f"{step:.3g}" for step in frame.pixel_spacing]
        contrast = frame.volume_keys[:CONTRAST_KEY_COUNT]
        return directory, series.modality, frame.size, *directions.flat, *spacing, *contrast

    candidates = [series for series in all_series if _is_single_plane(series)]
    replacements: dict[Series, Series | None] = {}
    for similar in _group_by(candidates, make_geometry_key):
        for group in _split_by_shared_identifiers(similar):
            if _is_stack(group):
                replacements |= dict.fromkeys(group[1:]) | {group[0]: _merge_series(group)}
            elif len(group) > 2 and _is_one_patient(group):
                log.warning(
                    "%d parallel slices, such as %s, have different series identifiers but do "
                    "not form one stack. Each is a separate case.",
                    *(len(group), group[0].frames[0].path),
                )
    return [merged for series in all_series if (merged := replacements.get(series, series))]


def _is_single_plane(series: Series) -> bool:
    first = series.frames[0]
    return (
        all(frame.has_position for frame in series.frames)
        and not compute_plane_indices(series.frames).any()
        and all(frame.is_parallel_to(first) for frame in series.frames)
    )


def _group_by(items: Iterable[Series], get_key: Callable[[Series], Hashable]) -> list[list[Series]]:
    groups = defaultdict(list)
    for series in items:
        groups[get_key(series)].append(series)
    return list(groups.values())


def _split_by_shared_identifiers(group: list[Series]) -> Iterator[list[Series]]:
    """Split by each identifier that some series share. One that differs for every series says nothing."""
    for get_identifier in _IDENTIFIERS:
        subgroups = _group_by(group, get_identifier)
        if 1 < len(subgroups) < len(group):
            for subgroup in subgroups:
                yield from _split_by_shared_identifiers(subgroup)
            return
    yield group


def _is_one_patient(group: Sequence[Series]) -> bool:
    patient_ids = {series.key.patient_id for series in group}
    study_uids = {series.key.study_uid for series in group}
    return any(len(values) == 1 and "" not in values for values in (patient_ids, study_uids))


def _is_stack(group: Sequence[Series]) -> bool:
    """Return whether the planes are distinct and their origins collinear, with plausible gaps.

    Slices of one study may have any gaps. Otherwise most gaps must match the slice spacing, or all be equal,
    so that a collection of unrelated 2D slices is never merged.
    """
    frames = [series.frames[0] for series in group]
    plane_indices = compute_plane_indices(frames)
    if len(group) < 2 or plane_indices.max() + 1 < len(group):
        return False
    first = frames[0]
    origins = np.array([frame.origin for frame in frames])[np.argsort(plane_indices)]
    positions = (origins - origins[0]) @ first.normal
    line = origins[0] + np.outer(positions / positions[-1], origins[-1] - origins[0])
    is_collinear = np.abs(origins - line).max() < first.pixel_spacing.min()
    if not is_collinear or np.linalg.norm(origins[-1] - origins[0]) > 2 * positions[-1]:
        return False
    gaps = np.diff(positions)
    if len(group) > 2 and np.ptp(gaps) < LATTICE_TOLERANCE * gaps.min():
        return True
    if len(group) > 2 and group[0].key.study_uid and group[0].key.study_uid == group[1].key.study_uid:
        return True
    is_contiguous = first.slice_spacing is not None and np.median(gaps) < 1.5 * first.slice_spacing
    return bool(is_contiguous and (len(group) > 2 or _is_one_patient(group)))


def _merge_series(group: Sequence[Series]) -> Series:
    log.info(
        "%d slices, such as %s, differ in their series identifiers but form one stack and are merged.",
        *(len(group), group[0].frames[0].path),
    )
    identifiers = dict.fromkeys(identifier for series in group for identifier in series.identifiers)
    frames = [frame for series in group for frame in series.frames]
    return replace(group[0], identifiers=tuple(identifiers), frames=frames)
