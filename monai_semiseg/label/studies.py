"""The app's studies, and their conversion to a dataset."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePath

import numpy as np

from monai_semiseg.console import log
from monai_semiseg.dataset import CaseData, Dataset, NewCase, create_dataset
from monai_semiseg.dataset.class_mapping import map_mask_to_classes
from monai_semiseg.dataset.patients import infer_patients
from monai_semiseg.errors import UserError
from monai_semiseg.io import LabelClass, Mask, read_mask, read_scan
from monai_semiseg.provenance import find_unedited_predictions


@dataclass(frozen=True)
class Study:
    """An image, and its final label if it has one.

    Attributes:
        is_submitted: whether a client submitted the label. Its values are then class indices.
        segment_names: the submitted ``label_info``, as a name for each ``idx``.
        is_series_upload: whether ``name`` was generated from a series name, and so identifies no patient.
    """

    name: str
    image: Path
    label: Path | None = None
    is_submitted: bool = False
    segment_names: Mapping[int, str] | None = None
    is_series_upload: bool = False


def exclude_predictions(studies: Sequence[Study]) -> list[Study]:
    """Drop images that are unedited predictions, and such labels unless a client submitted them."""
    labels = [study.label for study in studies if study.label and not study.is_submitted]
    predictions = find_unedited_predictions([*(study.image for study in studies), *labels])
    remaining_studies = []
    for study in studies:
        if study.image in predictions:
            log.warning("%s is a predicted mask, not a scan, so it is excluded.", study.image)
        elif study.label in predictions and not study.is_submitted:
            log.warning(
                "%s is an unedited prediction, so study %s counts as unlabeled. Submit it to accept it.",
                study.label,
                study.name,
            )
            remaining_studies.append(replace(study, label=None))
        else:
            remaining_studies.append(study)
    return remaining_studies


def write_dataset(studies: Sequence[Study], classes: Sequence[LabelClass], dataset_dir: Path) -> Dataset:
    """Replace ``dataset_dir`` with a dataset in which every labeled study is a training case."""
    identities = infer_patients(
        {study.name: PurePath(study.name) for study in studies if not study.is_series_upload}
    )
    cases = [
        NewCase(
            study.name,
            "training" if study.label else "unlabeled",
            partial(load_study, study, classes),
            patient=study.name if study.is_series_upload else identities[study.name].group,
        )
        for study in studies
    ]
    shutil.rmtree(dataset_dir, ignore_errors=True)
    dataset = create_dataset(dataset_dir, "studies", cases, classes=classes)
    if failed_names := [case.name for case in dataset.manifest.skipped if case.split == "training"]:
        raise UserError(
            f"The labels of {', '.join(failed_names)} cannot be used; the errors above give the causes.\n"
            "Correct them, submit them again, then train."
        )
    return dataset


def load_study(study: Study, classes: Sequence[LabelClass]) -> CaseData:
    """Read a study, with its label converted to the values of ``classes``."""
    scan = read_scan(study.image)
    if study.label is None:
        return CaseData.from_scan(scan)
    mask = read_mask(study.label, on=scan)
    segment_names = None if mask.names else _resolve_segment_names(mask, study.segment_names)
    label_map = map_mask_to_classes(mask, classes, segment_names, holds_indices=study.is_submitted)
    class_values = np.array([label_class.value for label_class in classes], np.int32)
    return replace(CaseData.from_scan(scan), label=class_values[label_map])


def _resolve_segment_names(mask: Mask, names_by_index: Mapping[int, str] | None) -> Mapping[int, str] | None:
    """Return the name of each value of a label that does not name its own segments.

    3D Slicer's ``idx`` also counts the background and scribble segments that it does not export. Where
    ``idx`` has gaps, the label's values may therefore be either ``idx`` or consecutive from 1.
    """
    if not names_by_index:
        return None
    consecutive_names = dict(enumerate((names_by_index[index] for index in sorted(names_by_index)), start=1))
    values = [value for value in np.unique(mask.data).tolist() if value]
    if not all(value in consecutive_names for value in values):
        return names_by_index
    if not all(value in names_by_index for value in values):
        return consecutive_names
    for value in values:
        if names_by_index[value] != consecutive_names[value]:
            raise UserError(
                f"The value {value} in {mask.location} is either {names_by_index[value]!r} or "
                f"{consecutive_names[value]!r}, because label_info skips an idx.\n"
                "Delete the background and scribble segments, or submit the label as .seg.nrrd."
            )
    return names_by_index
