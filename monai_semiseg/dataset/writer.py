"""Writing and updating a dataset."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from monai_semiseg.console import log
from monai_semiseg.dataset.case_validation import (
    find_implausible_spacings,
    validate_no_scribbles,
    validate_same_kind,
)
from monai_semiseg.dataset.case_writer import StagedCase, discard_case, stage_case, write_label
from monai_semiseg.dataset.cases import NewCase
from monai_semiseg.dataset.classes import ClassNames, Segment, find_classes, map_segments_by_value
from monai_semiseg.dataset.dataset import Dataset
from monai_semiseg.dataset.manifest import FORMAT_VERSION, MANIFEST, SPLITS, Case, Manifest, SkippedCase
from monai_semiseg.dataset.parallel import map_cases
from monai_semiseg.dataset.staging import read_previous_manifest, stage_dataset
from monai_semiseg.dataset.update import find_absent_cases, preserve_files, validate_same_dataset
from monai_semiseg.errors import UserError
from monai_semiseg.io import LabelClass

type StagingResult = StagedCase | UserError | None
type CaseReviser = Callable[[Sequence[str | None]], Sequence[NewCase]]


def sanitize_case_name(name: str) -> str:
    """Return ``name`` as a file name that is valid on every system: ``a/image`` becomes ``a_image``."""
    return re.sub(r'^\.|[\x00-\x1f\ud800-\udfff/\\:*?"|]', "_", name) or "_"


def create_dataset(
    out: Path,
    name: str,
    cases: Sequence[NewCase],
    *,
    classes: Sequence[LabelClass] | None = None,
    class_names: ClassNames | None = None,
    modalities: Sequence[str] | None = None,
    ignore: int | None = None,
    made_by: str = "create_dataset",
    options: Mapping[str, str] | None = None,
    workers: int = 1,
    reject_scribbles: bool = False,
    revise_cases: CaseReviser | None = None,
) -> Dataset:
    """Write a dataset, or update the one that an earlier call with the same ``made_by`` wrote in ``out``.

    A case whose loader raises :class:`UserError`, or whose spacing is implausible, is logged and listed in
    ``manifest.skipped``. An update never discards a label that was edited in the dataset or has no source.

    Args:
        classes: the class table, background first. By default it is derived from the labels.
        class_names: names for the classes that are derived from the labels.
        modalities: one for each channel, or one for all. By default, those that the files state.
        ignore: the label value of voxels to exclude from the loss.
        options: the converter's options, stored for the next update.
        workers: the number of processes. Each holds one case in memory.
        reject_scribbles: raise an error for labels that look like scribbles on a zero background.
        revise_cases: receives the image hash of each of ``cases`` (None if it was not converted) and returns
            the cases in the same order. Those that it changes are converted again.

    Example:
        >>> data = CaseData(image, Grid(image.shape, np.eye(4)), label)
        >>> create_dataset(Path("data/mine"), "mine", [NewCase("p01", "training", data)])
    """
    if classes is not None and (not classes or classes[0].value != 0):
        raise ValueError("classes must begin with the background, whose value is 0")
    cases = _sanitize_names(cases)
    with stage_dataset(out, made_by) as root:
        stage = partial(stage_case, root=root, ignore=ignore, detect_scribbles=reject_scribbles)
        results = map_cases(stage, cases, "Converting", workers)
        if revise_cases:
            digests = [result.case.digest if isinstance(result, StagedCase) else None for result in results]
            revised_cases = _sanitize_names(revise_cases(digests))
            changed = [index for index, case in enumerate(cases) if case != revised_cases[index]]
            for index in changed:
                if isinstance(stale := results[index], StagedCase):
                    discard_case(stale, root)
            cases = revised_cases
            repeated = map_cases(stage, [cases[index] for index in changed], "Converting", workers)
            for index, result in zip(changed, repeated, strict=True):
                results[index] = result
        staged_cases, skipped_cases = _partition_results(cases, results, root)
        validate_same_kind(staged_cases)
        validate_no_scribbles(staged_cases)

        segments = [segment for staged in staged_cases for segment in staged.segments]
        if classes is None:
            classes, class_indices = find_classes(segments, class_names)
        else:
            class_indices = map_segments_by_value(segments, classes)
        channel_count = max(staged.channel_count for staged in staged_cases)
        volume_dimensions = "3D" if channel_count == 1 else "4D"
        manifest = Manifest.model_validate(
            {
                "format_version": FORMAT_VERSION,
                "name": name,
                "made_by": made_by,
                "options": options or {},
                "tensorImageSize": "2D" if staged_cases[0].is_2d_image else volume_dimensions,
                "modality": dict(enumerate(_resolve_modalities(staged_cases, modalities, channel_count))),
                "labels": {index: row.name for index, row in enumerate(classes)},
                "label_values": {index: row.value for index, row in enumerate(classes)},
                "label_colors": {index: row.color for index, row in enumerate(classes) if row.color},
                "skipped": skipped_cases,
                **_write_labels(staged_cases, class_indices, len(classes), root, workers),
            }
        )
        if previous := read_previous_manifest(out):
            validate_same_dataset(Dataset(out, previous), manifest)
            manifest.absent = find_absent_cases(previous, manifest)
        manifest.write(root / MANIFEST)
        if previous and (out / MANIFEST).exists():  # Otherwise an interrupted update has preserved the files.
            source_labeled_names = {staged.case.name for staged in staged_cases if staged.has_source_label}
            preserve_files(Dataset(out, previous), Dataset(root, manifest), source_labeled_names)
    return Dataset.open(out)


def _sanitize_names(cases: Sequence[NewCase]) -> list[NewCase]:
    if not cases:
        raise UserError("There are no cases to make a dataset of.")
    names_by_key: dict[str, str] = {}
    for case in cases:
        key = sanitize_case_name(case.name).casefold()
        if key in names_by_key:
            raise UserError(
                f"The cases {names_by_key[key]} and {case.name} would share a file name. Rename one."
            )
        names_by_key[key] = case.name
    return [replace(case, name=sanitize_case_name(case.name)) for case in cases]


def _partition_results(
    cases: Sequence[NewCase], results: Sequence[StagingResult], root: Path
) -> tuple[list[StagedCase], list[SkippedCase]]:
    """Return the usable cases and the skipped ones, and log the error of each failed case."""
    spacing_errors = find_implausible_spacings(
        [result for result in results if isinstance(result, StagedCase)]
    )
    staged_cases, skipped_cases = [], []
    for case, result in zip(cases, results, strict=True):
        if isinstance(result, StagedCase):
            if case.name not in spacing_errors:
                staged_cases.append(result)
                continue
            discard_case(result, root)
        if error := spacing_errors.get(case.name, result):
            log.error("Error: %s", error)
        skipped_cases.append(
            SkippedCase(
                **case.get_record_fields(), split=case.split, reason="failed" if error else "no label"
            )
        )
    empty_splits = {case.split for case in skipped_cases} - {staged.split for staged in staged_cases}
    if "training" in empty_splits or not staged_cases:
        noun = "labeled case" if "training" in empty_splits else "case"
        raise UserError(f"No {noun} could be converted, so nothing was written. Fix the files named above.")
    return staged_cases, skipped_cases


def _write_labels(
    staged_cases: Sequence[StagedCase],
    class_indices: Mapping[Segment, int],
    class_count: int,
    root: Path,
    workers: int,
) -> dict[str, list[Case]]:
    """Write the staged labels, and return the completed cases by split."""
    jobs = [
        (staged, [class_indices[segment] for segment in staged.segments])
        for staged in staged_cases
        if staged.case.label
    ]
    labeled_cases = {}
    for result in map_cases(
        partial(write_label, root=root, class_count=class_count), jobs, "Labels", workers
    ):
        if isinstance(result, UserError):
            raise result
        labeled_cases[result.name] = result
    cases_by_split: dict[str, list[Case]] = {split: [] for split in SPLITS}
    for staged in staged_cases:
        cases_by_split[staged.split].append(labeled_cases.get(staged.case.name, staged.case))
    return cases_by_split


def _resolve_modalities(
    staged_cases: Sequence[StagedCase], requested: Sequence[str] | None, channel_count: int
) -> list[str]:
    if requested and len(requested) not in (1, channel_count):
        raise UserError(
            f"{len(requested)} modalities are given ({', '.join(requested)}) for {channel_count} channel(s)."
        )
    if not requested:
        counts = Counter(
            staged.modality for staged in staged_cases if staged.modality not in (None, "", "unknown")
        )
        if len(counts) > 1:
            summary = " and ".join(f"{count} {modality}" for modality, count in counts.items())
            log.warning(
                "The scans are %s. One model for several modalities is usually less accurate.", summary
            )
        requested = [str(next(iter(counts))) if len(counts) == 1 else "unknown"]
    return list(requested) * (channel_count // len(requested))
