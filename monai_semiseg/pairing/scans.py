"""Pairing scans with their labels, for ``semiseg-prep scan``."""

import difflib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from monai_semiseg.console import log
from monai_semiseg.errors import UserError
from monai_semiseg.io import MaskSource, ScanSource, find_masks, find_scans
from monai_semiseg.io.formats import HDF5, SEG_NRRD, get_suffix
from monai_semiseg.io.name_patterns import LABEL_SUFFIX_PATTERN
from monai_semiseg.pairing.matcher import (
    LABEL_DIRECTORY,
    CaseMatcher,
    get_normalized_directories,
    get_normalized_stem,
    strip_role_suffixes,
)
from monai_semiseg.pairing.messages import MAX_LISTED, format_errors, format_paths
from monai_semiseg.pairing.predictions import is_map
from monai_semiseg.provenance import find_unedited_predictions


@dataclass(frozen=True)
class LabeledScan:
    """A scan, and its label if it has one."""

    scan: ScanSource
    label: MaskSource | None


def pair_scans_with_labels(
    images: Path, labels: Path | None, accept_predictions: bool = False
) -> tuple[list[LabeledScan], list[str]]:
    """Return every scan under ``images`` with its label, and an error message for each unreadable file.

    Args:
        accept_predictions: Use unedited predictions under ``labels`` as labels. They are never used as scans.

    Raises:
        UserError: If there is no scan or no label, or a label does not belong to exactly one scan.
    """
    for path in filter(None, (images, labels)):
        if not path.exists():
            raise UserError(f"{path} does not exist. Check the path.")
    scan_search, mask_search = find_scans([images]), find_masks([labels] if labels else [])
    read_errors = list(dict.fromkeys(scan_search.problems + mask_search.problems))
    scans, masks = _separate_scans_and_labels(scan_search.sources, mask_search.sources, images, labels)
    scans, accepted_masks = _exclude_predictions(scans, masks, accept_predictions)
    scans = _exclude_files_named_as_labels(scans, images)
    join_channels = not _has_label_for_later_channel(scans, accepted_masks)
    if len(scans) < len(scan_search.sources) or not join_channels:
        scans = _rediscover_scans(scans, join_channels)

    if not scans:
        raise UserError("\n".join([*read_errors, f"{images} holds no scans. Check the path."]))
    if labels and not accepted_masks:
        hint = "In a directory shared with the scans, a label's name ends in _seg, _mask, _gt or _label."
        if masks:
            hint = "Its masks are unedited predictions: correct them, or pass --accept-predictions."
        raise UserError("\n".join([*read_errors, f"{labels} holds no labels. {hint}"]))
    label_by_scan, pairing_errors = _assign_labels(scans, accepted_masks, images, labels or images)
    if pairing_errors:
        raise UserError("\n".join(read_errors + pairing_errors))
    return [LabeledScan(scan, label_by_scan.get(scan.name)) for scan in scans], read_errors


def _assign_labels(
    scans: list[ScanSource], masks: list[MaskSource], images: Path, labels: Path
) -> tuple[dict[str, MaskSource], list[str]]:
    """Return the label of each scan by scan name, and error messages for the labels that do not fit."""
    if len(masks) == len(scans) == 1 and labels.is_file() and not masks[0].referenced_series_uid:
        return {scans[0].name: masks[0]}, []
    matcher = CaseMatcher(scans, images, labels)
    has_dicom = any(scan.is_dicom for scan in scans)
    label_by_scan: dict[str, MaskSource] = {}
    unpaired: list[tuple[MaskSource, Sequence[ScanSource]]] = []
    duplicate_errors = []
    for mask in masks:
        match = (
            matcher.match_series(mask)
            if mask.referenced_series_uid and has_dicom
            else matcher.match_name(mask)
        )
        if len(match.candidates) != 1:
            unpaired.append((mask, match.candidates))
            continue
        [scan] = match.candidates
        first_mask = label_by_scan.setdefault(scan.name, mask)
        if first_mask is not mask:
            duplicate_errors.append(
                f"{first_mask.paths[0]} and {mask.paths[0]} are both labels of {scan.location}. "
                "Keep one, or merge them into one file."
            )
    return label_by_scan, [
        *format_errors(
            unpaired,
            lambda item: _format_unpaired_error(*item, scans),
            "label(s) do not match exactly one scan",
        ),
        *format_errors(duplicate_errors, str, "label(s) belong to a scan that already has one"),
    ]


def _format_unpaired_error(
    mask: MaskSource, candidates: Sequence[ScanSource], scans: Sequence[ScanSource]
) -> str:
    path = mask.paths[0]
    if candidates:
        names = " or ".join(scan.name for scan in candidates[:MAX_LISTED])
        return (
            f"{path} could be the label of {names}. "
            "Name it after one, or put it in a subdirectory named as that scan's."
        )
    if mask.referenced_series_uid:
        return f"{path} references a DICOM series that is not among the scans. Add that series, or remove it."
    [nearest] = difflib.get_close_matches(mask.name, [scan.name for scan in scans], n=1, cutoff=0)
    return (
        f"{path} has no scan of that name; the nearest is {nearest}. "
        "Name a label as its scan, or add _seg, _mask, _gt, _label or _segmentation to that name."
    )


def _separate_scans_and_labels(
    scans: list[ScanSource], masks: list[MaskSource], images: Path, labels: Path | None
) -> tuple[list[ScanSource], list[MaskSource]]:
    """Give one role to each file that is under both ``images`` and ``labels``.

    If ``labels`` is strictly inside ``images``, all its files are labels. Otherwise the name decides.
    An HDF5 file keeps both roles, because it stores an image and its label as separate arrays.
    """
    if labels and images.resolve() not in labels.resolve().parents:
        scan_paths = {path.resolve() for scan in scans for path in scan.paths if get_suffix(path) not in HDF5}
        masks = [
            mask
            for mask in masks
            if mask.paths[0].resolve() not in scan_paths or _is_named_as_label(mask.paths[0], images)
        ]
    label_paths = {mask.paths[0].resolve() for mask in masks if get_suffix(mask.paths[0]) not in HDF5}
    return [scan for scan in scans if scan.paths[0].resolve() not in label_paths], masks


def _exclude_predictions(
    scans: list[ScanSource], masks: list[MaskSource], accept_predictions: bool
) -> tuple[list[ScanSource], list[MaskSource]]:
    """Remove the unedited outputs of ``semiseg predict``, with a warning."""
    prediction_paths = find_unedited_predictions(
        [*(scan.paths[0] for scan in scans), *(mask.paths[0] for mask in masks)]
    )
    if excluded_scans := [scan for scan in scans if scan.paths[0] in prediction_paths]:
        log.warning(
            "%d file(s) among the scans are unedited predictions and are excluded: %s.",
            len(excluded_scans),
            format_paths(excluded_scans),
        )
    predicted_masks = [mask for mask in masks if mask.paths[0] in prediction_paths and not is_map(mask)]
    if accept_predictions:
        prediction_paths -= {mask.paths[0] for mask in predicted_masks}
    elif predicted_masks:
        log.warning(
            "%d file(s) among the labels are unedited predictions and are not used as ground truth: %s. "
            "Correct them, or pass --accept-predictions if you have checked them.",
            len(predicted_masks),
            format_paths(predicted_masks),
        )
    return (
        [scan for scan in scans if scan.paths[0] not in prediction_paths],
        [mask for mask in masks if mask.paths[0] not in prediction_paths],
    )


def _exclude_files_named_as_labels(scans: list[ScanSource], images: Path) -> list[ScanSource]:
    """Remove ``x_seg`` if there is a scan ``x``, and files with a generic name such as ``mask``."""
    label_like_scans = []
    case_names = {""}
    for scan in scans:
        if not scan.is_dicom and _is_named_as_label(scan.paths[0], images):
            label_like_scans.append(scan)
        else:
            case_names.add(strip_role_suffixes(get_normalized_stem(scan.paths[0]), is_mask=False))
    excluded = [
        scan
        for scan in label_like_scans
        if strip_role_suffixes(get_normalized_stem(scan.paths[0])) in case_names
    ]
    if excluded:
        log.warning(
            "%d file(s) among the scans are named as labels and are excluded: %s. "
            "To use them, pass --labels %s.",
            len(excluded),
            format_paths(excluded),
            images,
        )
    excluded_names = {scan.name for scan in excluded}
    return [scan for scan in scans if scan.name not in excluded_names]


def _has_label_for_later_channel(scans: list[ScanSource], masks: list[MaskSource]) -> bool:
    """Return whether a file such as ``x_0001`` has its own label, which makes it a case, not a channel."""
    labeled_stems = {LABEL_SUFFIX_PATTERN.sub("", get_normalized_stem(mask.paths[0])) for mask in masks}
    later_channels = (path for scan in scans if not scan.is_dicom for path in scan.paths[1:])
    return any(get_normalized_stem(path) in labeled_stems for path in later_channels)


def _rediscover_scans(scans: list[ScanSource], join_channels: bool) -> list[ScanSource]:
    """Group and name the files of ``scans`` again: collisions with excluded files lengthened their names."""
    paths = [path for scan in scans if not scan.is_dicom for path in scan.paths]
    return [scan for scan in scans if scan.is_dicom] + find_scans(paths, join_channels=join_channels).sources


def _is_named_as_label(path: Path, root: Path) -> bool:
    return (
        any(LABEL_DIRECTORY.fullmatch(directory) for directory in get_normalized_directories(path, root))
        or get_suffix(path) == SEG_NRRD
        or bool(LABEL_SUFFIX_PATTERN.search(get_normalized_stem(path)))
    )
