"""Rasterizing the contours of an RTSTRUCT on a scan's slices."""

from functools import partial
from pathlib import Path

import numpy as np
from pydicom import Dataset
from pydicom.dataelem import RawDataElement

from monai_semiseg.console import log
from monai_semiseg.errors import UserError
from monai_semiseg.io.dicom.headers import get_text
from monai_semiseg.io.dicom.polygons import compute_signed_area, fill_contours
from monai_semiseg.io.dicom.stack import Stack, find_nearest_planes, rank_positions
from monai_semiseg.io.grid import LPS_TO_RAS, Grid, apply_affine
from monai_semiseg.io.resampling import validate_outside_fraction
from monai_semiseg.io.segments import Segment
from monai_semiseg.io.types import Color

_CLOSED_TYPES = ("CLOSED_PLANAR", "CLOSEDPLANAR_XOR")
_MAX_CONTOUR_THICKNESS_VOXELS = 0.5
_MAX_SLICE_SPACING_MM = 10.0
_SAME_PLANE_VOXELS = 0.1


def read_segments(
    path: Path, dataset: Dataset, target: Stack | Grid, image_name: Path | str
) -> list[Segment]:
    """Return one segment per ROI, on the grid of ``target``. Points and open contours are skipped."""
    if "RTROIObservationsSequence" not in dataset and not _has_complete_contours(dataset):
        raise ValueError("it ends before its last contour")
    items_by_number = {int(item.ReferencedROINumber): item for item in dataset.ROIContourSequence}
    segments = []
    for roi in dataset.StructureSetROISequence:
        number = int(roi.ROINumber)
        item = items_by_number.get(number, Dataset())
        contours = item.get("ContourSequence") or []
        closed = [
            contour for contour in contours if get_text(contour, "ContourGeometricType") in _CLOSED_TYPES
        ]
        if closed or not contours:
            name = get_text(roi, "ROIName") or f"ROI {number}"
            load_mask = partial(_rasterize_roi, f'"{name}" in {path}', closed, target, image_name)
            segments.append(Segment(name, number, _read_color(item), load_mask))
    return segments


def _has_complete_contours(dataset: Dataset) -> bool:
    """Compare the sequence with its stated length, since pydicom reads a truncated file without an error."""
    raw = dataset.get_item("ROIContourSequence")
    return raw.length == len(raw.value or b"") if isinstance(raw, RawDataElement) else raw is not None


def _rasterize_roi(
    roi_name: str, items: list[Dataset], target: Stack | Grid, image_name: Path | str
) -> np.ndarray:
    contours = [_convert_to_indices(_parse_points(item), target) for item in items]
    mask = np.zeros(target.shape, dtype=bool, order="F")
    if contours := [contour for contour in contours if len(contour) > 2]:
        _fill_mask(mask, contours, target, roi_name, image_name)
    return target.resample_to_grid(mask) if isinstance(target, Stack) else mask


def _parse_points(contour: Dataset) -> np.ndarray:
    """Parse the raw bytes to RAS points; pydicom would create an object for each of a million numbers."""
    raw = contour.get_item("ContourData", keep_deferred=True)
    numbers = raw.value.strip(b" \0").split(b"\\") if raw is not None and raw.value else []
    return apply_affine(LPS_TO_RAS, np.array(numbers, dtype=float).reshape(-1, 3))


def _convert_to_indices(points: np.ndarray, target: Stack | Grid) -> np.ndarray:
    if isinstance(target, Stack):
        return target.compute_slice_indices(points)
    return apply_affine(np.linalg.inv(target.affine), points)


def _fill_mask(
    mask: np.ndarray, contours: list[np.ndarray], target: Stack | Grid, roi_name: str, image_name: Path | str
) -> None:
    """Fill ``mask`` in place from ``contours`` in its indices, along the axis on which they are planar."""
    thickness = np.max([np.ptp(contour, axis=0) for contour in contours], axis=0)
    axis = int(thickness.argmin())
    if thickness[axis] > _MAX_CONTOUR_THICKNESS_VOXELS:
        raise UserError(
            f"The contours of {roi_name} do not lie in the slices of {image_name}.\n"
            "Give the series that they were drawn on."
        )
    contour_positions = np.array([contour[:, axis].mean() for contour in contours])
    ranks = rank_positions(contour_positions, _SAME_PLANE_VOXELS)
    positions = np.bincount(ranks, weights=contour_positions) / np.bincount(ranks)
    spacing = 1.0 if isinstance(target, Stack) else _estimate_contour_spacing(positions, target.spacing[axis])
    polygons = [np.delete(contour, axis, axis=1) for contour in contours]
    planes = np.moveaxis(mask, axis, 0)
    for plane, rank in zip(planes, find_nearest_planes(positions, len(planes), spacing), strict=True):
        if rank >= 0:
            plane[...] = fill_contours(
                [polygons[index] for index in np.flatnonzero(ranks == rank)], plane.shape
            )
    is_in_range = (contour_positions > -1) & (contour_positions < len(planes))
    outside_fraction = _compute_outside_fraction(polygons, is_in_range, planes.shape[1:])
    if outside_fraction == 1:
        raise UserError(f"{roi_name} does not overlap {image_name}.\nCheck that it was drawn on this image.")
    validate_outside_fraction(outside_fraction, roi_name, image_name)
    if spacing > 1.5:
        log.warning(
            "The contours of %s lie %.2g slices of %s apart; each fills the slices nearest to it.",
            *(roi_name, spacing, image_name),
        )


def _compute_outside_fraction(
    polygons: list[np.ndarray], is_in_range: np.ndarray, shape: tuple[int, ...]
) -> float:
    """Return the fraction of area outside planes of ``shape``, or on planes not ``is_in_range``."""
    areas = np.abs([compute_signed_area(polygon) for polygon in polygons])
    clipped_areas = np.abs([compute_signed_area(np.clip(polygon, -1, shape)) for polygon in polygons])
    return round(1 - float(clipped_areas[is_in_range].sum() / areas.sum()), 6) if areas.any() else 0.0


def _estimate_contour_spacing(positions: np.ndarray, plane_spacing_mm: float) -> float:
    """Return the distance, in grid planes, between the slices that the contours were drawn on."""
    if len(positions) < 3:
        return 1.0
    gaps = np.diff(positions)
    is_on_planes = np.abs(positions - np.rint(positions)).max() < _SAME_PLANE_VOXELS
    spacing = float(gaps.min() if is_on_planes else np.median(gaps))
    return spacing if 1 < spacing <= _MAX_SLICE_SPACING_MM / plane_spacing_mm else 1.0


def _read_color(item: Dataset) -> Color | None:
    if len(item.get("ROIDisplayColor") or ()) != 3:
        return None
    red, green, blue = (int(component) for component in item.ROIDisplayColor)
    return red, green, blue
