"""The parts that SEG and RTSTRUCT export share: the source headers and the new series' attributes."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import highdicom as hd
from pydicom import Dataset, uid

from monai_semiseg import __version__
from monai_semiseg.console import log
from monai_semiseg.errors import UserError
from monai_semiseg.files import write_atomically
from monai_semiseg.io.dicom.headers import get_text, open_dataset, suppress_warnings
from monai_semiseg.io.grid import LPS_TO_RAS
from monai_semiseg.io.types import LabelClass, Scan

MANUFACTURER = "monai-semiseg"
DESCRIPTION = "Automatic segmentation, for research use only"
_SERIES_NUMBER = 9001
_DEFAULT_SOP_CLASSES = {"MR": uid.MRImageStorage, "PT": uid.PositronEmissionTomographyImageStorage}
RAS_TO_LPS = LPS_TO_RAS[:3, :3]
# Type 2 attributes must be present, and valid or empty. Anonymizers remove them or insert placeholders.
_TYPE_2_PATTERNS = {
    **dict.fromkeys(("PatientID", "PatientName", "AccessionNumber", "StudyID"), r".*"),
    **dict.fromkeys(("PatientBirthDate", "StudyDate"), r"[12]\d{3}(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])"),
    "StudyTime": r"([01]\d|2[0-3])([0-5]\d([0-5]\d(\.\d{1,6})?)?)?",
    "PatientSex": r"[MFO]",
}


@contextmanager
def translate_export_errors(scan: Scan) -> Iterator[None]:
    """Replace highdicom's errors about nonconforming headers, which may quote identifying values."""
    try:
        with suppress_warnings():
            yield
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise UserError(
            f"{scan.location} has nonconforming headers, which a SEG or RTSTRUCT cannot reference.\n"
            "Use --format nifti or seg-nrrd."
        ) from error


def read_source_images(scan: Scan) -> dict[Path, Dataset]:
    """Read the series' headers, and restore the required attributes that an anonymizer removed."""
    if not scan.header.frames[0].has_position:
        raise UserError(
            f"{scan.location} gives no slice positions, which a SEG or RTSTRUCT needs.\nUse --format nifti."
        )
    images, generated_keywords = {}, set()
    series_uid = str(scan.source.series_uid)
    for file_index, path in enumerate(scan.source.paths):
        with open_dataset(path) as image:
            for keyword, pattern in _TYPE_2_PATTERNS.items():
                if keyword not in image or not re.fullmatch(pattern, get_text(image, keyword)):
                    setattr(image, keyword, "")
            fallback_uids = {
                "SOPClassUID": _DEFAULT_SOP_CLASSES.get(get_text(image, "Modality"), uid.CTImageStorage),
                "SeriesInstanceUID": series_uid,
                "StudyInstanceUID": uid.generate_uid(entropy_srcs=[series_uid, "study"]),
                "FrameOfReferenceUID": uid.generate_uid(entropy_srcs=[series_uid, "space"]),
                "SOPInstanceUID": uid.generate_uid(entropy_srcs=[series_uid, str(file_index)]),
            }
            for keyword in (keyword for keyword in fallback_uids if not get_text(image, keyword)):
                setattr(image, keyword, fallback_uids[keyword])
                generated_keywords.add(keyword)
            _move_geometry_to_shared_group(image)
            image.decode()  # text is re-encoded as UTF-8 when it is copied
        images[path] = image
    if generated_keywords:
        log.warning(
            "%s lacks %s, so a viewer may not link the exported label to it.",
            scan.location,
            ", ".join(sorted(generated_keywords)),
        )
    return images


def make_series_attributes() -> dict[str, Any]:
    """Return the keyword arguments that give a highdicom object its own series."""
    return {
        "series_instance_uid": hd.UID(),
        "sop_instance_uid": hd.UID(),
        "series_number": _SERIES_NUMBER,
        "instance_number": 1,
        "series_description": DESCRIPTION,
        "content_qualification": "RESEARCH",
        "manufacturer": MANUFACTURER,
        "manufacturer_model_name": MANUFACTURER,
        "software_versions": __version__,
        "specific_character_set": "ISO_IR 192",
    }


def format_class_name(label_class: LabelClass) -> str:
    """Return the class name as a valid LO value: one line of at most 64 characters, with no backslash."""
    return " ".join(label_class.name.replace("\\", "/").split())[:64]


def save_dataset(dataset: Dataset, path: Path) -> None:
    """Write ``dataset`` atomically."""
    with write_atomically(path) as partial:
        dataset.save_as(partial, enforce_file_format=True)


def _move_geometry_to_shared_group(image: Dataset) -> None:
    """highdicom requires SliceThickness, and reads multi-frame geometry only from the shared groups."""
    image.setdefault("SliceThickness", None)
    if frames := image.get("PerFrameFunctionalGroupsSequence"):
        image.SharedFunctionalGroupsSequence = image.get("SharedFunctionalGroupsSequence") or [Dataset()]
        for group in ("PixelMeasuresSequence", "PlaneOrientationSequence"):
            if group in frames[0]:
                image.SharedFunctionalGroupsSequence[0].add(frames[0][group])
