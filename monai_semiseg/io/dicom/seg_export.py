"""Writing a mask as DICOM SEG, on its series' own slices and in its study."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import highdicom as hd
import numpy as np
from pydicom import Dataset
from pydicom.sr.codedict import codes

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
from monai_semiseg.io.dicom.headers import get_frame_count
from monai_semiseg.io.dicom.stack import Stack
from monai_semiseg.io.types import LabelClass, Scan

_SERIES_KEYWORDS = ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID")


def write_seg(label_map: np.ndarray, scan: Scan, path: Path, class_table: Sequence[LabelClass]) -> None:
    """Write a binary SEG whose segment ``k`` is class ``k``."""
    stack: Stack = scan.header
    planes = stack.resample_to_slices(label_map).T.astype(np.uint8 if len(class_table) <= 256 else np.uint16)
    with translate_export_errors(scan):
        images = list(read_source_images(scan).values())
        # highdicom accepts either one multi-frame image, or the single-frame images of one series.
        source_images = images if _is_single_frame_series(images) else images[:1]
        geometry: dict[str, Any] = {}
        if len(images) == 1 and get_frame_count(images[0]) == len(planes):
            planes = planes[np.argsort([frame.index for frame in stack.frames])]
        elif len(source_images) == 1:
            geometry = _make_plane_geometry(stack)
        segmentation = hd.seg.Segmentation(
            source_images=source_images,
            pixel_array=planes,
            segmentation_type="BINARY",
            segment_descriptions=[
                _make_segment_description(label_class, number)
                for number, label_class in enumerate(class_table[1:], start=1)
            ],
            pixel_measures=_make_pixel_measures(stack),
            omit_empty_frames=stack.is_regular,  # with uneven gaps, a reader cannot infer omitted frames
            content_label="SEGMENTATION",
            content_description=DESCRIPTION,
            device_serial_number="0",
            **geometry,
            **make_series_attributes(),
        )
        for image in images[len(source_images) :]:
            _add_image_reference(segmentation, image)
        save_dataset(segmentation, path)


def _is_single_frame_series(images: Sequence[Dataset]) -> bool:
    series_keys = {tuple(image.get(keyword) for keyword in _SERIES_KEYWORDS) for image in images}
    has_frames = any(
        get_frame_count(image) > 1 or "PerFrameFunctionalGroupsSequence" in image for image in images
    )
    return len(series_keys) == 1 and not has_frames


def _make_pixel_measures(stack: Stack) -> hd.PixelMeasuresSequence:
    first = stack.frames[0]
    slice_spacing = abs(float(stack.grid.affine[:3, 2] @ first.normal))
    return hd.PixelMeasuresSequence(
        pixel_spacing=first.pixel_spacing[::-1].tolist(),
        slice_thickness=slice_spacing if stack.is_regular else first.slice_spacing or slice_spacing,
        spacing_between_slices=slice_spacing if stack.is_regular else None,
    )


def _make_plane_geometry(stack: Stack) -> dict[str, Any]:
    """Return explicit positions, for planes that do not correspond one to one to the source frames."""
    first = stack.frames[0]
    cosines = (RAS_TO_LPS @ first.axes / first.pixel_spacing).T.ravel().tolist()
    return {
        "plane_orientation": hd.PlaneOrientationSequence("PATIENT", cosines),
        "plane_positions": [
            hd.PlanePositionSequence("PATIENT", (RAS_TO_LPS @ frame.origin).tolist())
            for frame in stack.frames
        ],
    }


def _add_image_reference(segmentation: Dataset, image: Dataset) -> None:
    """List ``image`` among the source images, and among the referenced instances if it is in their series."""
    reference = Dataset()
    reference.ReferencedSOPClassUID = image.SOPClassUID
    reference.ReferencedSOPInstanceUID = image.SOPInstanceUID
    segmentation.SourceImageSequence.append(reference)
    series = segmentation.ReferencedSeriesSequence[0]
    if series.SeriesInstanceUID == image.SeriesInstanceUID:
        series.ReferencedInstanceSequence.append(reference)


def _make_segment_description(label_class: LabelClass, number: int) -> hd.seg.SegmentDescription:
    return hd.seg.SegmentDescription(
        segment_number=number,
        segment_label=format_class_name(label_class),
        segmented_property_category=codes.SCT.Tissue,
        segmented_property_type=codes.SCT.Tissue,
        algorithm_type="AUTOMATIC",
        algorithm_identification=hd.AlgorithmIdentificationSequence(
            name=MANUFACTURER, version=__version__, family=codes.DCM.ArtificialIntelligence
        ),
        display_color=hd.color.CIELabColor.from_rgb(*get_display_color(label_class, number)),
    )
