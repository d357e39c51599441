"""Reading the headers of DICOM files and grouping the image files by their series identifiers."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pydicom import Dataset, uid

from monai_semiseg.console import track_progress
from monai_semiseg.errors import UserError
from monai_semiseg.io.dicom.frames import Frame, read_frames
from monai_semiseg.io.dicom.headers import LABEL_MODALITIES, get_identifiers, get_text, open_dataset

_TOMOGRAPHIC_MODALITIES = ("CT", "MR", "PT")
# Layouts that store all slices of a volume as tiles of one image:
# (name, ImageType value, and the group, private creator and offset of the private tile count).
_MOSAIC_LAYOUTS = (
    ("Siemens mosaic", "MOSAIC", (0x0019, "SIEMENS MR HEADER", 0x0A)),
    ("United Imaging grid (VFRAME)", "VFRAME", (0x0065, "Image Private Header", 0x50)),
)


@dataclass(frozen=True)
class SeriesKey:
    """What identifies a series. ``directory`` replaces a ``uid`` that an anonymizer has emptied."""

    uid: str
    number: str
    study_uid: str
    patient_id: str = field(repr=False)
    directory: Path | None


@dataclass(eq=False)
class Series:
    """The ``frames`` that share ``key``, and attributes of the first file.

    ``is_tomographic`` is true if separate files are slices of one volume even when they have no position.
    """

    key: SeriesKey
    modality: str
    frame_of_reference_uid: str
    is_tomographic: bool
    description: str = field(repr=False)
    identifiers: tuple[str, ...] = field(repr=False)
    frames: list[Frame] = field(default_factory=list)


def read_series(files: Sequence[Path], skipped: dict[str, list[Path]], errors: list[str]) -> list[Series]:
    """Group image files into series. Add other objects to ``skipped`` and failures to ``errors``."""
    series_by_key: dict[SeriesKey, Series] = {}
    mosaics: dict[tuple[Path, str], list[Path]] = defaultdict(list)
    for path in track_progress(files, "Reading DICOM headers", len(files)):
        try:
            with open_dataset(path) as dataset:
                if kind := _classify_non_scan(dataset):
                    skipped[kind].append(path)
                elif layout := _detect_mosaic_layout(dataset):
                    mosaics[path.parent, layout].append(path)
                else:
                    frames, key = read_frames(path, dataset), _make_key(path, dataset)
                    if key not in series_by_key:
                        series_by_key[key] = _make_series(key, dataset, frames[0])
                    series_by_key[key].frames += frames
        except UserError as error:
            errors.append(str(error))
    for (_, layout), paths in mosaics.items():
        others = f", like {len(paths) - 1} more in its directory," if len(paths) > 1 else ""
        errors.append(
            f"{paths[0]}{others} is a {layout}: the slices of a volume are stored as tiles of one image.\n"
            "Convert the series to NIfTI with dcm2niix."
        )
    return list(series_by_key.values())


def _make_key(path: Path, dataset: Dataset) -> SeriesKey:
    series_uid = get_text(dataset, "SeriesInstanceUID")
    return SeriesKey(
        uid=series_uid,
        number=get_text(dataset, "SeriesNumber"),
        study_uid=get_text(dataset, "StudyInstanceUID"),
        patient_id=get_text(dataset, "PatientID") or get_text(dataset, "PatientName"),
        directory=None if series_uid else path.parent,
    )


def _make_series(key: SeriesKey, dataset: Dataset, frame: Frame) -> Series:
    modality = get_text(dataset, "Modality")
    if "SCREEN SAVE" in get_text(dataset, "ImageType"):
        is_tomographic = False
    elif get_text(dataset, "SOPClassUID") == uid.SecondaryCaptureImageStorage or modality in ("", "OT"):
        is_tomographic = frame.slice_spacing is not None or frame.slice_location is not None
    else:
        is_tomographic = modality in _TOMOGRAPHIC_MODALITIES
    return Series(
        key=key,
        modality=modality,
        frame_of_reference_uid=get_text(dataset, "FrameOfReferenceUID"),
        is_tomographic=is_tomographic,
        description=get_text(dataset, "SeriesDescription"),
        identifiers=get_identifiers(dataset),
    )


def _classify_non_scan(dataset: Dataset) -> str | None:
    """Return the kind of object, in the plural, if the file is not part of a scan."""
    modality, image_type = get_text(dataset, "Modality"), get_text(dataset, "ImageType")
    if modality in LABEL_MODALITIES:
        return "labels, not scans"
    if "LOCALIZER" in image_type or "SCOUT" in image_type:
        return "scouts"
    if "Rows" not in dataset and "Image Storage" in getattr(dataset.get("SOPClassUID"), "name", ""):
        raise ValueError("its header ends early")
    if "Rows" not in dataset or modality == "RTDOSE":
        return "reports, plans or other objects"
    return None


def _detect_mosaic_layout(dataset: Dataset) -> str | None:
    for name, image_type, private_tag in _MOSAIC_LAYOUTS:
        if image_type in get_text(dataset, "ImageType") or _get_tile_count(dataset, *private_tag) > 1:
            return name
    return None


def _get_tile_count(dataset: Dataset, group: int, private_creator: str, offset: int) -> float:
    try:
        return float(dataset.private_block(group, private_creator)[offset].value)
    except KeyError, TypeError, ValueError:
        return 0
