"""Finding and reading SEG and RTSTRUCT files, and matching a label to the slices of a series."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from nibabel.orientations import apply_orientation, inv_ornt_aff, io_orientation
from pydicom import Dataset

from monai_semiseg.console import log, track_progress
from monai_semiseg.errors import UserError
from monai_semiseg.io.dicom import rtstruct, seg
from monai_semiseg.io.dicom.headers import LABEL_MODALITIES, get_text, open_dataset
from monai_semiseg.io.dicom.stack import Stack
from monai_semiseg.io.formats import get_stem
from monai_semiseg.io.grid import POSITION_TOLERANCE, Grid, apply_affine
from monai_semiseg.io.resampling import has_missing_affine
from monai_semiseg.io.segment_rules import SegmentRule
from monai_semiseg.io.segments import flatten_segments
from monai_semiseg.io.types import Mask, MaskSource, Scan


def find_labels(files: Sequence[Path], errors: list[str]) -> list[MaskSource]:
    """Return the SEG and RTSTRUCT files among ``files``. Add what cannot be read to ``errors``."""
    sources = []
    for path in track_progress(files, "Reading DICOM headers", len(files)):
        try:
            with open_dataset(path) as dataset:
                if get_text(dataset, "Modality") in LABEL_MODALITIES:
                    sources.append(MaskSource(get_stem(path), (path,), _get_referenced_series_uid(dataset)))
        except UserError as error:
            errors.append(str(error))
    return sources


def read_label(path: Path, on: Scan | Mask | None, rules: Sequence[SegmentRule] | None) -> Mask:
    """Read a SEG or an RTSTRUCT: on the grid of ``on`` if it lies on those slices, else on its own grid."""
    stack = on.header if isinstance(on, Scan) and isinstance(on.header, Stack) else None
    with open_dataset(path, pixels=True) as dataset:
        if isinstance(on, Scan) and stack:
            _validate_references(path, dataset, on)
        if get_text(dataset, "Modality") == "SEG":
            segments, grid = seg.read_segments(path, dataset, stack)
        elif on is None:
            raise UserError(
                f"{path} is an RTSTRUCT: it holds contours, and needs a scan's grid to become a mask.\n"
                "Use it together with its scan, or with a mask of that scan in another format."
            )
        else:
            segments, grid = rtstruct.read_segments(path, dataset, stack or on.grid, on.location), on.grid
        return flatten_segments(path, segments, grid, rules)


def match_slices(mask: Mask, scan: Scan) -> Mask:
    """Move a label with one plane per slice of a tilted or unevenly spaced series to the series' grid.

    Many editors display such a series as an orthogonal, evenly spaced volume, and save that geometry.
    """
    stack: Stack = scan.header
    data = mask.data
    if not has_missing_affine(mask):
        orientation = io_orientation(mask.grid.compute_index_map(stack.grid))
        data = apply_orientation(data, orientation)
        reoriented = Grid(data.shape, mask.grid.affine @ inv_ornt_aff(orientation, mask.grid.shape))
        corners = apply_affine(reoriented.compute_index_map(stack.grid), reoriented.get_corner_indices())
        offsets = np.abs(corners - stack.grid.get_corner_indices()).max(axis=1)
        shares_first_or_last_slice = min(offsets[0::2].max(), offsets[1::2].max()) < POSITION_TOLERANCE
        if reoriented.matches(stack.grid) or not shares_first_or_last_slice:
            return mask
    if data.shape != stack.shape or mask.grid.matches(stack.grid):
        return mask
    if len(stack.frames) > 1:
        log.warning(
            "%s does not give the slice positions of %s; it is matched slice for slice.",
            mask.path,
            scan.location,
        )
    return replace(mask, data=stack.resample_to_grid(data), grid=stack.grid, has_position=True)


def _get_referenced_series_uid(dataset: Dataset) -> str | None:
    series = [
        item
        for frame_of_reference in dataset.get("ReferencedFrameOfReferenceSequence") or []
        for study in frame_of_reference.get("RTReferencedStudySequence") or []
        for item in study.get("RTReferencedSeriesSequence") or []
    ]
    series += dataset.get("ReferencedSeriesSequence") or []
    return next(filter(None, (get_text(item, "SeriesInstanceUID") for item in series)), None)


def _validate_references(path: Path, dataset: Dataset, scan: Scan) -> None:
    """Require the scan's series, or its frame of reference, which the PET and the CT of one study share."""
    if _get_referenced_series_uid(dataset) == scan.source.series_uid:
        return
    items = (dataset, *(dataset.get("ReferencedFrameOfReferenceSequence") or []))
    label_uids = {get_text(item, "FrameOfReferenceUID") for item in items} - {""}
    with open_dataset(scan.source.paths[0]) as image:
        scan_uid = get_text(image, "FrameOfReferenceUID")
    if label_uids and scan_uid and scan_uid not in label_uids:
        raise UserError(
            f"{path} was drawn on another scan than {scan.location}: it references another series and "
            "frame of reference.\nGive its own series, or anonymize both in one run."
        )
