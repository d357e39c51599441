"""Writing a mask as an RTSTRUCT, on its series' own slices and in its study."""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import highdicom as hd
import numpy as np
from pydicom import Dataset, uid

from monai_semiseg import __version__
from monai_semiseg.io.colors import get_display_color
from monai_semiseg.io.dicom.export import (
    DESCRIPTION,
    MANUFACTURER,
    RAS_TO_LPS,
    format_class_name,
    make_series_attributes,
    read_source_images,
    save_dataset,
    translate_export_errors,
)
from monai_semiseg.io.dicom.frames import Frame
from monai_semiseg.io.dicom.headers import get_frame_count
from monai_semiseg.io.dicom.polygons import trace_contours
from monai_semiseg.io.dicom.stack import Stack
from monai_semiseg.io.types import LabelClass, Scan

_STUDY_COMPONENT_CLASS = "1.2.840.10008.3.1.2.3.1"


def write_rtstruct(label_map: np.ndarray, scan: Scan, path: Path, class_table: Sequence[LabelClass]) -> None:
    """Write an unapproved structure set whose ROI ``k`` is class ``k``."""
    stack: Stack = scan.header
    slices = stack.resample_to_slices(label_map)
    with translate_export_errors(scan):
        images = read_source_images(scan)
        first = next(iter(images.values()))
        structure_set = hd.SOPClass(
            study_instance_uid=first.StudyInstanceUID,
            sop_class_uid=uid.RTStructureSetStorage,
            modality="RTSTRUCT",
            transfer_syntax_uid=uid.ImplicitVRLittleEndian,  # explicit VR cannot hold a contour over 64 kB
            **make_series_attributes(),
        )
        structure_set.copy_patient_and_study_information(first)
        now = datetime.now()
        series = _make_item(
            SeriesInstanceUID=first.SeriesInstanceUID,
            ContourImageSequence=[_make_image_reference(images, frame) for frame in stack.frames],
        )
        study = _make_item(
            ReferencedSOPClassUID=_STUDY_COMPONENT_CLASS,
            ReferencedSOPInstanceUID=first.StudyInstanceUID,
            RTReferencedSeriesSequence=[series],
        )
        frame_of_reference_uid = first.FrameOfReferenceUID
        structure_set.update(
            _make_item(
                OperatorsName="",
                FrameOfReferenceUID=frame_of_reference_uid,
                PositionReferenceIndicator="",
                StructureSetLabel="AUTO RESEARCH",
                StructureSetDescription=DESCRIPTION,
                StructureSetDate=f"{now:%Y%m%d}",
                StructureSetTime=f"{now:%H%M%S}",
                ApprovalStatus="UNAPPROVED",
                ReferencedFrameOfReferenceSequence=[
                    _make_item(FrameOfReferenceUID=frame_of_reference_uid, RTReferencedStudySequence=[study])
                ],
                StructureSetROISequence=[],
                ROIContourSequence=[],
                RTROIObservationsSequence=[],
            )
        )
        for number, label_class in enumerate(class_table[1:], start=1):
            _add_roi(structure_set, label_class, number, _make_contours(slices == number, stack, images))
        save_dataset(structure_set, path)


def _add_roi(structure_set: Dataset, label_class: LabelClass, number: int, contours: list[Dataset]) -> None:
    structure_set.StructureSetROISequence.append(
        _make_item(
            ROINumber=number,
            ReferencedFrameOfReferenceUID=structure_set.FrameOfReferenceUID,
            ROIName=format_class_name(label_class),
            ROIGenerationAlgorithm="AUTOMATIC",
            ROIGenerationDescription=f"{MANUFACTURER} {__version__}",
        )
    )
    roi_contour = _make_item(
        ReferencedROINumber=number, ROIDisplayColor=list(get_display_color(label_class, number))
    )
    if contours:
        roi_contour.ContourSequence = contours
    structure_set.ROIContourSequence.append(roi_contour)
    structure_set.RTROIObservationsSequence.append(
        _make_item(
            ObservationNumber=number, ReferencedROINumber=number, RTROIInterpretedType="", ROIInterpreter=""
        )
    )


def _make_contours(mask: np.ndarray, stack: Stack, images: dict[Path, Dataset]) -> list[Dataset]:
    contours = []
    for slice_index in np.flatnonzero(mask.any(axis=(0, 1))):
        frame = stack.frames[slice_index]
        for polygon in trace_contours(mask[..., slice_index]):
            points = (frame.origin + polygon @ frame.axes.T) @ RAS_TO_LPS
            contours.append(
                _make_item(
                    ContourImageSequence=[_make_image_reference(images, frame)],
                    ContourGeometricType="CLOSED_PLANAR",
                    NumberOfContourPoints=len(points),
                    ContourData=[f"{coordinate:.4f}" for coordinate in points.ravel()],
                )
            )
    return contours


def _make_image_reference(images: dict[Path, Dataset], frame: Frame) -> Dataset:
    image = images[frame.path]
    item = _make_item(ReferencedSOPClassUID=image.SOPClassUID, ReferencedSOPInstanceUID=image.SOPInstanceUID)
    if get_frame_count(image) > 1:
        item.ReferencedFrameNumber = frame.index + 1
    return item


def _make_item(**elements: Any) -> Dataset:
    item = Dataset()
    for keyword, value in elements.items():
        setattr(item, keyword, value)
    return item
