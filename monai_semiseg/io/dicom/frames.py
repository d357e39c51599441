"""The geometry and acquisition parameters of each frame of a DICOM file."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset, uid
from pydicom.multival import MultiValue

from monai_semiseg.io.dicom.headers import get_frame_count, get_frame_value, get_functional_groups, get_text
from monai_semiseg.io.grid import LPS_TO_RAS, validate_size
from monai_semiseg.io.size_limits import validate_stored_size

# The attributes that distinguish the volumes of one series: (case name tag, functional group, keywords).
_VOLUME_ATTRIBUTES = (
    ("echo", "MREchoSequence", ("EffectiveEchoTime", "EchoNumbers")),
    ("echo", "", ("EchoTime",)),
    ("type", "MRImageFrameTypeSequence", ("FrameType", "ImageType")),
    ("phase", "FrameContentSequence", ("TemporalPositionIndex", "TemporalPositionIdentifier")),
    ("b", "MRDiffusionSequence", ("DiffusionBValue",)),
    ("stack", "FrameContentSequence", ("StackID",)),
    ("phase", "CardiacSynchronizationSequence", ("NominalCardiacTriggerDelayTime", "TriggerTime")),
    ("acquisition", "FrameContentSequence", ("FrameAcquisitionNumber", "AcquisitionNumber")),
)
VOLUME_KEY_TAGS = tuple(tag for tag, _, _ in _VOLUME_ATTRIBUTES)
CONTRAST_KEY_COUNT = 5
"""The first volume keys are constant within a volume; the others may also vary from slice to slice."""

_PIXEL_SPACING_KEYWORDS = (
    *("PixelSpacing", "ImagerPixelSpacing", "ImagePlanePixelSpacing", "NominalScannedPixelSpacing"),
)
_ULTRASOUND_2D_FORMAT = 1
_ULTRASOUND_UNIT_CM = 3
_AXIAL_DIRECTIONS = np.eye(3, 2)
_UNCOMPRESSED_SYNTAXES = (uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian, uid.ExplicitVRBigEndian)


@dataclass(frozen=True, eq=False)
class Frame:
    """One plane of pixels: frame ``index`` of the file ``path``.

    Args:
        size: The number of columns and of rows.
        axes: ``(3, 2)``: the step to the next column and to the next row, in RAS mm.
        origin: The center of the first pixel, in RAS mm.
        has_position: If false, ``axes`` are axial and ``origin`` is a placeholder.
        has_pixel_spacing: If false, ``axes`` have a placeholder length of 1.
        slice_spacing: ``SpacingBetweenSlices``, else ``SliceThickness``.
        rescale: The slope and the intercept.
        volume_keys: One value for each of :data:`VOLUME_KEY_TAGS`.
    """

    path: Path
    index: int
    size: tuple[int, int]
    axes: np.ndarray
    origin: np.ndarray
    has_position: bool
    has_pixel_spacing: bool
    slice_spacing: float | None
    slice_location: float | None
    rescale: tuple[float, float]
    volume_keys: tuple[Any, ...]
    instance_number: float
    instance_uid: str = field(repr=False)

    @property
    def normal(self) -> np.ndarray:
        direction = np.cross(self.axes[:, 0], self.axes[:, 1])
        return direction / np.linalg.norm(direction)

    @property
    def pixel_spacing(self) -> np.ndarray:
        """The distance between adjacent columns and between adjacent rows."""
        return np.linalg.norm(self.axes, axis=0)

    @property
    def sort_key(self) -> tuple[float, int]:
        return self.instance_number, self.index

    def is_parallel_to(self, other: Frame) -> bool:
        """Return whether both have the same size, and their axes diverge by less than half a pixel."""
        divergence = np.abs(self.axes - other.axes).max() * max(self.size)
        return self.size == other.size and bool(divergence < 0.5 * self.pixel_spacing.min())


def read_frames(path: Path, dataset: Dataset) -> list[Frame]:
    """Return every frame of an image or a SEG, in the file's order."""
    frame_count = get_frame_count(dataset)
    shape = (int(dataset.Columns), int(dataset.Rows), frame_count)
    if get_text(dataset, "Modality") != "SEG":  # a SEG has a frame for each segment on each slice
        validate_size(path, shape)
        if frame_count > 1 and dataset.file_meta.TransferSyntaxUID in _UNCOMPRESSED_SYNTAXES:
            voxel_bytes = int(dataset.get("BitsAllocated") or 8) // 8
            validate_stored_size(
                path,
                shape,
                voxel_bytes,
                stored_bytes=path.stat().st_size,
                is_compressed=False,
                is_label=False,
            )
    if frame_count > path.stat().st_size:
        raise ValueError(f"it claims {frame_count:,} frames in {path.stat().st_size:,} bytes")
    return [_read_frame(path, dataset, index) for index in range(frame_count)]


def _read_frame(path: Path, dataset: Dataset, index: int) -> Frame:
    groups = get_functional_groups(dataset, index)
    get_value = partial(get_frame_value, dataset, groups)
    plane = _read_plane(dataset, get_value)
    origin, directions = plane or (np.zeros(3), _AXIAL_DIRECTIONS)
    pixel_spacing = _read_pixel_spacing(get_value) or _read_ultrasound_spacing(dataset)
    slice_spacing = float(
        get_value("PixelMeasuresSequence", "SpacingBetweenSlices")
        or get_value("PixelMeasuresSequence", "SliceThickness")
        or 0
    )
    if index and not (plane and groups):  # frames without their own position follow the first
        origin = origin + index * (slice_spacing or 1) * np.cross(*directions.T)
    slope = get_value("PixelValueTransformationSequence", "RescaleSlope")
    intercept = get_value("PixelValueTransformationSequence", "RescaleIntercept")
    volume_keys = (get_value(group, *keywords) for _, group, keywords in _VOLUME_ATTRIBUTES)
    slice_location = None if plane else get_value("", "SliceLocation")
    return Frame(
        path=path,
        index=index,
        size=(int(dataset.Columns), int(dataset.Rows)),
        axes=LPS_TO_RAS[:3, :3] @ directions * (pixel_spacing or (1.0, 1.0)),
        origin=LPS_TO_RAS[:3, :3] @ origin,
        has_position=plane is not None,
        has_pixel_spacing=pixel_spacing is not None,
        slice_spacing=abs(slice_spacing) or None,
        slice_location=None if slice_location is None else float(slice_location),
        rescale=(float(slope or 1), float(intercept or 0)),
        volume_keys=tuple(float(key) if isinstance(key, int | float) else str(key) for key in volume_keys),
        instance_number=float(dataset.get("InstanceNumber") or 0),
        instance_uid=get_text(dataset, "SOPInstanceUID"),
    )


def _read_plane(dataset: Dataset, get_value: Callable[..., Any]) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the origin and the ``(3, 2)`` direction cosines in LPS, or None if they are absent or zero."""
    detector = (dataset.get("DetectorInformationSequence") or [Dataset()])[0]  # nuclear medicine
    position = get_value("PlanePositionSequence", "ImagePositionPatient")
    position = position or detector.get("ImagePositionPatient")
    cosines = get_value("PlaneOrientationSequence", "ImageOrientationPatient")
    cosines = cosines or detector.get("ImageOrientationPatient")
    if not (position and cosines and any(cosines)):
        return None
    directions = np.array(cosines, dtype=float).reshape(2, 3).T
    if not np.linalg.norm(np.cross(*directions.T)) > 0.5:
        raise ValueError(f"its ImageOrientationPatient {directions.T.ravel().tolist()} is not valid")
    return np.array(position, dtype=float), directions


def _read_pixel_spacing(get_value: Callable[..., Any]) -> tuple[float, float] | None:
    """Return the first valid (column, row) spacing in mm. Uncalibrated equipment writes zeros."""
    for keyword in _PIXEL_SPACING_KEYWORDS:
        spacing = get_value("PixelMeasuresSequence", keyword)
        if (
            isinstance(spacing, MultiValue)
            and len(spacing) == 2
            and all(step and step > 0 for step in spacing)
        ):
            return float(spacing[1]), float(spacing[0])
    return None


def _read_ultrasound_spacing(dataset: Dataset) -> tuple[float, float] | None:
    """Return the (column, row) spacing in mm if all 2D regions agree. Doppler regions are skipped."""
    spacings = {
        (
            round(10 * abs(region.get("PhysicalDeltaX") or 0), 6),
            round(10 * abs(region.get("PhysicalDeltaY") or 0), 6),
        )
        for region in dataset.get("SequenceOfUltrasoundRegions") or []
        if region.get("RegionSpatialFormat") == _ULTRASOUND_2D_FORMAT
        and region.get("PhysicalUnitsXDirection")
        == region.get("PhysicalUnitsYDirection")
        == _ULTRASOUND_UNIT_CM
    }
    valid_spacings = [spacing for spacing in spacings if min(spacing) > 0]
    return valid_spacings[0] if len(valid_spacings) == 1 else None
