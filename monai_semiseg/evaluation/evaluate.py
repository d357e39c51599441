"""Scoring files or directories of masks against references."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from monai_semiseg.console import log, track_progress
from monai_semiseg.dataset import IGNORE
from monai_semiseg.errors import UserError
from monai_semiseg.evaluation.matching import ClassMatcher
from monai_semiseg.evaluation.metrics import ClassMetrics, score_case, select_units
from monai_semiseg.evaluation.reading import read_mask_pair
from monai_semiseg.evaluation.results import Evaluation, validate_overwrite
from monai_semiseg.evaluation.run_length import RunLengthMask
from monai_semiseg.evaluation.stored_labels import find_parent_dataset, restore_label_values
from monai_semiseg.io import find_scans, parse_segments
from monai_semiseg.pairing import pair_predictions_with_references
from monai_semiseg.pairing.messages import format_errors

_MIN_PLAUSIBLE_DICE = 0.02
"""A class that scores no more than this in every case is probably mismatched or flipped."""


def evaluate(
    predicted: Path | str,
    reference: Path | str,
    out: Path | str | None = None,
    *,
    units: Literal["mm", "voxel"] = "mm",
    images: Path | str | None = None,
    segments: str | Sequence[str] | None = None,
    ignore: int | None = None,
) -> Evaluation:
    """Score two files, or two directories paired by case name, and write the scores to the CSV file ``out``.

    A case that cannot be scored is listed in the result's ``problems``, and the other cases are scored.

    Args:
        units: The units of distances. A mask without a physical spacing is measured in voxels or pixels.
        images: The DICOM series that SEG or RTSTRUCT files reference. Without it, such a file takes the
            grid of the other mask.
        segments: Selects, orders and merges named segments, as in ``"liver,tumor=GTV1+GTV2"``.
        ignore: The references' value for unannotated voxels.

    Raises:
        UserError: If no case can be scored, or ``out`` exists and does not hold earlier scores.
    """
    prediction_root, reference_root = Path(predicted), Path(reference)
    if units not in ("mm", "voxel"):
        raise UserError(f"--units is {units!r}.\nChoose mm or voxel.")
    if out is not None:
        validate_overwrite(Path(out))
    reference_dataset = find_parent_dataset(reference_root)
    masks_by_case, errors = _read_cases(prediction_root, reference_root, images, segments)
    predictions = [masks[0] for masks in masks_by_case.values()]
    references = [masks[1] for masks in masks_by_case.values()]
    matcher = ClassMatcher(predictions, references, reference_dataset, ignore)

    # Mapping can add classes, so every case is mapped before any is scored.
    indices_by_case = {}
    for name, (prediction_mask, reference_mask) in masks_by_case.items():
        try:
            indices_by_case[name] = (
                matcher.map_prediction(prediction_mask),
                matcher.map_reference(reference_mask),
            )
        except UserError as error:
            errors.append(str(error))
    if not indices_by_case:
        raise UserError("\n".join(format_errors(errors, str, "error(s) are not shown")))

    scores: list[ClassMetrics] = []
    units_by_case = {}
    for name in track_progress(indices_by_case, "Scoring", len(indices_by_case)):
        prediction_mask, reference_mask = masks_by_case[name]
        prediction_indices, reference_indices = indices_by_case[name]
        is_2d_image = prediction_mask.is_2d_image or reference_mask.is_2d_image
        units_by_case[name], spacing = select_units(units, reference_mask.grid, is_2d_image)
        scores += score_case(
            name,
            prediction_mask.decode_indices(prediction_indices),
            reference_mask.decode_indices(reference_indices),
            spacing,
            range(1, len(matcher.classes)),
            IGNORE,
        )
    if units == "mm" and (uncalibrated_count := list(units_by_case.values()).count("voxel")):
        log.warning(
            "%d case(s) have no physical spacing, so their distances are in voxels.", uncalibrated_count
        )
    errors += _check_class_agreement(scores, matcher, prediction_root, reference_root)

    evaluation = Evaluation(
        [replace(score, label=matcher.classes[score.label].value) for score in scores],
        {label_class.value: label_class.name for label_class in matcher.classes[1:]},
        units_by_case,
        errors,
    )
    if out is not None:
        evaluation.write(Path(out))
    return evaluation


def _read_cases(
    prediction_root: Path,
    reference_root: Path,
    images: Path | str | None,
    segments: str | Sequence[str] | None,
) -> tuple[dict[str, tuple[RunLengthMask, RunLengthMask]], list[str]]:
    """Return the prediction and the reference of each case, and error messages for the other cases."""
    prediction_dataset = find_parent_dataset(prediction_root)
    segment_rules = parse_segments(segments)
    scan_search = find_scans([] if images is None else [Path(images)])
    pairs, pairing_errors = pair_predictions_with_references(
        prediction_root, reference_root, scan_search.sources
    )
    errors = scan_search.problems + pairing_errors
    masks_by_case = {}
    for pair in track_progress(pairs, "Reading", len(pairs)):
        try:
            prediction, reference = read_mask_pair(pair, scan_search.sources, segment_rules)
            if prediction_dataset:
                prediction = restore_label_values(prediction, prediction_dataset)
            masks_by_case[pair.name] = prediction, reference
        except UserError as error:
            errors.append(str(error))
    return masks_by_case, errors


def _check_class_agreement(
    scores: list[ClassMetrics], matcher: ClassMatcher, prediction_root: Path, reference_root: Path
) -> list[str]:
    """Report low scores that mismatched label values can explain. Return the error messages."""
    predicted = {score.label for score in scores if score.is_present and not score.missed}
    annotated = {score.label for score in scores if score.is_present and not score.spurious}
    if not predicted and not annotated:
        log.warning(
            "Every mask in %s and %s is empty, so there is no class to score.",
            prediction_root,
            reference_root,
        )
    if predicted - annotated and annotated - predicted:
        message = (
            f"The classes disagree: {prediction_root} holds {matcher.format_classes(predicted)}, and "
            f"{reference_root} holds {matcher.format_classes(annotated)}.\n"
            "Save both with the same values or segment names. If the references come from a dataset, give "
            "its label directory, so that its dataset.json translates them."
        )
        if predicted.isdisjoint(annotated):
            raise UserError(message)
        return [message]
    if missed := annotated - predicted:
        log.warning("No prediction holds %s, which counts as missed.", matcher.format_classes(missed))
    if spurious := predicted - annotated:
        log.warning(
            "No reference holds %s, which scores 0 where predicted.", matcher.format_classes(spurious)
        )
    overlapping = {
        score.label for score in scores if (score.annotated_dice or score.dice) > _MIN_PLAUSIBLE_DICE
    }
    if disjoint := (predicted & annotated) - overlapping:
        log.warning(
            "The Dice of %s is at most %g in every case. Check that predictions and references give the "
            "same values to the same structures, and that neither is flipped.",
            matcher.format_classes(disjoint),
            _MIN_PLAUSIBLE_DICE,
        )
    return []
