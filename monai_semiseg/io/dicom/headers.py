"""Opening a DICOM file and reading values from its header."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pydicom
from pydicom import Dataset, uid
from pydicom.multival import MultiValue

from monai_semiseg.io.formats import translate_read_errors

LABEL_MODALITIES = ("SEG", "RTSTRUCT")

_IDENTIFYING_KEYWORDS = (
    *("PatientName", "PatientID", "PatientBirthDate", "PatientBirthName"),
    *("OtherPatientIDs", "OtherPatientNames", "AccessionNumber"),
)


@contextmanager
def suppress_warnings() -> Iterator[None]:
    """Suppress pydicom's and highdicom's warnings, which quote values that may identify a patient."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


@contextmanager
def open_dataset(path: Path, *, pixels: bool = False) -> Iterator[Dataset]:
    """Yield a file's dataset. pydicom parses values on access, so errors in the block name the file too."""
    with translate_read_errors(path), suppress_warnings(), path.open("rb") as file:
        dataset = pydicom.dcmread(file, force=True, stop_before_pixels=not pixels)
        is_dicom = "SOPClassUID" in dataset or "Rows" in dataset
        # pydicom reads a truncated file without an error; a complete one has groups after group 8.
        if not (is_dicom and max(dataset.keys()).group > 8) and not _is_dicomdir(dataset):
            raise ValueError("its DICOM header is missing or ends early")
        is_deflated = dataset.file_meta.get("TransferSyntaxUID") == uid.DeflatedExplicitVRLittleEndian
        if "Rows" in dataset and not (pixels or is_deflated or file.read(1)):
            raise ValueError("it ends before its pixels")
        if "TransferSyntaxUID" not in dataset.file_meta:
            is_implicit_vr = dataset.original_encoding[0]
            dataset.file_meta.TransferSyntaxUID = (
                uid.ImplicitVRLittleEndian if is_implicit_vr else uid.ExplicitVRLittleEndian
            )
        yield dataset


def get_text(dataset: Dataset, keyword: str) -> str:
    """Return a value as text, or an empty string if it is absent."""
    value = dataset.get(keyword)
    if isinstance(value, MultiValue):
        return "\\".join(map(str, value))
    return "" if value is None else str(value).strip()


def get_identifiers(dataset: Dataset) -> tuple[str, ...]:
    """Return the patient's names (complete and by component), birth date and IDs."""
    identifiers = []
    for keyword in _IDENTIFYING_KEYWORDS:
        for value in get_text(dataset, keyword).split("\\"):
            identifiers += [value.strip("^ "), *(re.split(r"[\^=]", value) if "Name" in keyword else ())]
    return tuple(dict.fromkeys(value.strip() for value in identifiers if len(value.strip()) > 1))


def get_frame_count(dataset: Dataset) -> int:
    """Return ``NumberOfFrames``, which a single-frame image omits."""
    return int(dataset.get("NumberOfFrames") or 1)


def get_functional_groups(dataset: Dataset, frame_index: int) -> list[Dataset]:
    """Return a frame's per-frame functional groups, then the shared ones."""
    per_frame = dataset.get("PerFrameFunctionalGroupsSequence")
    shared = dataset.get("SharedFunctionalGroupsSequence") or []
    return [per_frame[frame_index], *shared] if per_frame else list(shared)


def get_frame_value(dataset: Dataset, groups: list[Dataset], sequence_keyword: str, *keywords: str) -> Any:
    """Return the first of ``keywords`` set in ``sequence_keyword`` of ``groups``, else in ``dataset``."""
    items = [item for group in groups if sequence_keyword for item in group.get(sequence_keyword) or []]
    values = (item.get(keyword) for item in (*items, dataset) for keyword in keywords)
    return next((value for value in values if value is not None and value != ""), None)


def _is_dicomdir(dataset: Dataset) -> bool:
    return dataset.file_meta.get("MediaStorageSOPClassUID") == uid.MediaStorageDirectoryStorage
