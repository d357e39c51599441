"""Comparing a conversion with the dataset that it replaces, so that no label or held-out case is lost."""

import filecmp
from collections.abc import Sequence
from itertools import count
from pathlib import Path

import numpy as np

from monai_semiseg.console import log
from monai_semiseg.dataset.case_validation import format_names
from monai_semiseg.dataset.case_writer import compute_image_hash
from monai_semiseg.dataset.dataset import Dataset
from monai_semiseg.dataset.manifest import HELD_OUT_SPLITS, TRAINING_SPLITS, AbsentCase, Case, Manifest
from monai_semiseg.dataset.privacy import Pseudonyms, is_pseudonym
from monai_semiseg.errors import UserError
from monai_semiseg.files import compute_file_hash
from monai_semiseg.io import read_mask, read_scan

ARCHIVE_DIRECTORY = "replaced"


def validate_same_dataset(previous: Dataset, manifest: Manifest) -> None:
    """Reject an update with mostly other scans, and warn about held-out cases that move to training."""
    previous_cases = [case for _, case in previous.manifest.iter_cases()]
    digests = {case.digest for _, case in manifest.iter_cases()}
    names = {case.name for _, case in manifest.iter_cases()}
    removed_count = sum(case.digest not in digests and case.name not in names for case in previous_cases)
    if 2 * removed_count > len(previous_cases) or digests.isdisjoint(case.digest for case in previous_cases):
        raise UserError(
            f"{previous.root} holds a dataset of mostly other scans, and was not changed. "
            "Choose another --out, or delete that dataset."
        )
    held_out = {case.digest for case in previous.validation + previous.test}
    held_out |= {case.digest for case in previous.manifest.absent}
    moved = [
        case.name
        for split, case in manifest.iter_cases()
        if split in TRAINING_SPLITS and case.digest in held_out
    ]
    if moved:
        log.warning("Held out until now, and used for training from now on: %s.", format_names(moved))


def find_absent_cases(previous: Manifest, manifest: Manifest) -> list[AbsentCase]:
    """Return the cases that ``previous`` held out and ``manifest`` lacks, unless their patient has moved."""
    candidates = previous.absent + [
        AbsentCase(split=split, patient=record.patient, origin=record.origin, digest=record.digest)
        for split, record in previous.list_records()
        if split in HELD_OUT_SPLITS
    ]
    records = manifest.list_records()
    split_by_patient = {record.patient: split for split, record in records}
    present_keys = {key for _, record in records for key in (record.digest, record.origin)}
    is_pseudonymous = all(map(is_pseudonym, split_by_patient))
    pseudonyms = Pseudonyms()
    absent_cases = []
    for case in candidates:
        patient = pseudonyms.ensure_pseudonym(case.patient) if is_pseudonymous else case.patient
        is_present = (case.digest or case.origin) in present_keys
        if not is_present and split_by_patient.get(patient, case.split) == case.split:
            absent_cases.append(case.model_copy(update={"patient": patient}))
    return list(dict.fromkeys(absent_cases))


def preserve_files(previous: Dataset, update: Dataset, source_labeled_names: set[str]) -> None:
    """Stop if ``update`` would lose a label; move other files that it cannot reproduce to the archive.

    Args:
        source_labeled_names: the cases of ``update`` that have a source label, even if it is withheld.
    """
    successors = {
        key: record
        for _, record in update.manifest.list_records()
        if isinstance(record, Case) or record.reason == "no label"
        for key in (record.name, record.origin, record.digest)
        if key
    }
    archived: list[str] = []
    edited, orphaned = [], []
    for _, case in previous.manifest.iter_cases():
        keys = (case.digest, case.origin, case.name)
        successor = next((successors[key] for key in keys if key in successors), None)
        if (namesake := successors.get(case.name)) and namesake.digest == case.digest:
            successor = namesake  # Duplicates share a digest.
        if successor is None:
            archived += filter(None, (case.image, case.label))
            continue
        converted = successor if isinstance(successor, Case) else None
        if _is_image_edited(previous, case, update, converted):
            archived.append(case.image)
        if not case.label or not (previous.root / case.label).is_file():
            continue
        path = previous.root / case.label
        new_path = update.root / converted.label if converted and converted.label else None
        has_source = bool(new_path) or successor.name in source_labeled_names
        if has_source and case.label_sha256 == compute_file_hash(path):
            continue
        try:
            label = read_mask(path).data
        except UserError:
            archived.append(case.label)
            continue
        if new_path and np.array_equal(label, read_mask(new_path).data):
            continue
        if not has_source:
            orphaned += [str(path)] if label.any() else []
        elif _is_label_edited(label, case, converted):
            edited.append(str(path))
        else:
            archived.append(case.label)
    _raise_on_lost_labels(previous, edited, orphaned)
    _archive_files(previous.root, archived)


def _is_image_edited(previous: Dataset, case: Case, update: Dataset, successor: Case | None) -> bool:
    path = previous.root / case.image
    if not path.is_file() or (successor and filecmp.cmp(path, update.root / successor.image, shallow=False)):
        return False
    try:
        scan = read_scan(path)
    except UserError:
        return True
    return compute_image_hash(scan.data, scan.grid) != case.digest


def _is_label_edited(label: np.ndarray, case: Case, successor: Case | None) -> bool:
    """Decide for a ``label`` that neither matches its checksum nor equals the new conversion.

    Format 1 has voxel counts but no checksum. If only the counts of the source have changed, the stored
    label is probably unedited; the caller archives it all the same.
    """
    if case.label_sha256 or not case.voxels:
        return True
    voxel_counts = tuple(int(np.count_nonzero(label == index)) for index in range(len(case.voxels)))
    return voxel_counts != case.voxels or (successor is not None and successor.voxels == case.voxels)


def _raise_on_lost_labels(previous: Dataset, edited: Sequence[str], orphaned: Sequence[str]) -> None:
    messages = []
    if edited:
        mapping = ", ".join(
            f"{index} for your value {label_class.value}"
            for index, label_class in enumerate(previous.classes)
            if index != label_class.value
        )
        messages.append(
            f"{format_names(edited)} was edited after conversion, and this update would overwrite it.\n"
            "To keep the edit, move the file over its source label"
            + (f", after converting its class indices (it holds {mapping})" if mapping else "")
            + ". To discard the edit, delete the file."
        )
    if orphaned:
        messages.append(
            f"{format_names(orphaned)} no longer has a source label, so it may be the only copy.\n"
            "Restore the source label. To make the case unlabeled, move this file out of the dataset."
        )
    if messages:
        raise UserError("\n".join([*messages, f"{previous.root} was not changed."]))


def _archive_files(root: Path, relative_paths: Sequence[str]) -> None:
    relative_paths = [path for path in relative_paths if (root / path).is_file()]
    if not relative_paths:
        return
    candidates = (root / ARCHIVE_DIRECTORY / str(number) for number in count(1))
    archive_dir = next(path for path in candidates if not path.exists())
    for path in relative_paths:
        (archive_dir / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).rename(archive_dir / path)
    log.warning(
        "No longer in the dataset, and moved to %s: %s. Delete that directory if you do not need them.",
        archive_dir,
        format_names(relative_paths),
    )
