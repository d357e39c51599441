"""Pairing predictions with their references, for ``semiseg evaluate``."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from monai_semiseg.console import log
from monai_semiseg.errors import UserError
from monai_semiseg.io import MaskSource, ScanSource, SearchResult, find_masks
from monai_semiseg.io.case_names import CaseNameParts, make_unique_names
from monai_semiseg.io.formats import get_suffix
from monai_semiseg.io.name_patterns import LABEL_SUFFIX_PATTERN
from monai_semiseg.pairing.matcher import (
    CaseMatcher,
    Match,
    get_normalized_directories,
    get_normalized_stem,
    strip_role_suffixes,
)
from monai_semiseg.pairing.messages import MAX_LISTED, format_errors, format_paths
from monai_semiseg.provenance import find_unedited_predictions

_MAP_STEM = re.compile(r".+[_.](probabilities|uncertainty)")
_SAME_PATH_RANK = (-2, 0)


@dataclass(frozen=True)
class MaskPair:
    """The two masks of one case."""

    name: str
    prediction: MaskSource
    reference: MaskSource


def is_map(source: MaskSource) -> bool:
    """Return whether ``source`` is named as a probability map or an uncertainty map."""
    return bool(_MAP_STEM.fullmatch(get_normalized_stem(source.paths[0])))


def pair_predictions_with_references(
    prediction_root: Path, reference_root: Path, scans: Sequence[ScanSource] = ()
) -> tuple[list[MaskPair], list[str]]:
    """Return the pairs in two files or directories, and error messages for the unpaired references.

    Two files are a pair regardless of their names. A DICOM SEG or RTSTRUCT takes the name of its series
    among ``scans``.
    """
    prediction_search, reference_search = _find_masks(prediction_root), _find_masks(reference_root)
    predictions = prediction_search.sources
    references = _exclude_predictions(_exclude_scans(reference_search.sources, predictions), reference_root)
    errors = prediction_search.problems + reference_search.problems
    series_names = {scan.series_uid: scan.name for scan in scans if scan.series_uid}
    if prediction_root.is_file() and reference_root.is_file():
        return _name_pairs({references[0]: predictions[0]}, series_names), errors

    matches = _match_references(predictions, references, prediction_root, reference_root, series_names)
    prediction_by_reference, collisions = _resolve_matches(matches)
    errors += format_errors(collisions, _format_collision_error, "case name(s) are ambiguous")
    handled = {*prediction_by_reference, *prediction_by_reference.values()}
    handled.update(source for collision in collisions for source in collision)
    if unpaired := [reference for reference in references if reference not in handled]:
        message = (
            f"{prediction_root} has no prediction for {len(unpaired)} reference(s): {format_paths(unpaired)}."
        )
        if prediction_root.is_file() and prediction_by_reference:  # The user asked for this case only.
            log.warning("%s", message)
        else:
            errors.append(f"{message}\nPredict these cases, or give each prediction its reference's name.")
    if unpaired := [source for source in predictions if source not in handled and not is_map(source)]:
        log.warning(
            "%d prediction(s) have no reference and are not scored: %s.",
            len(unpaired),
            format_paths(unpaired),
        )
    return _name_pairs(prediction_by_reference, series_names), errors


def _find_masks(root: Path) -> SearchResult[MaskSource]:
    search = find_masks([root])
    if not search.sources:
        raise UserError("\n".join(search.problems) or f"{root} holds no masks.\nCheck the path.")
    return search


def _exclude_scans(references: list[MaskSource], predictions: list[MaskSource]) -> list[MaskSource]:
    """Remove ``x`` if its directory also contains ``x_gt``, unless the predictions have both names too."""
    prediction_stems = {get_normalized_stem(source.paths[0]) for source in predictions}
    stems = {source: get_normalized_stem(source.paths[0]) for source in references}
    case_keys = {
        source: (source.paths[0].parent, strip_role_suffixes(stem)) for source, stem in stems.items()
    }
    label_stems = {
        case_keys[source]: stem for source, stem in stems.items() if LABEL_SUFFIX_PATTERN.search(stem)
    }
    scans, labels = [], []
    for source, stem in stems.items():
        label_stem = label_stems.get(case_keys[source])
        if (
            label_stem
            and not LABEL_SUFFIX_PATTERN.search(stem)
            and not {stem, label_stem} <= prediction_stems
        ):
            scans.append(source)
        else:
            labels.append(source)
    if scans:
        log.info("Treated as scans, because their directories contain their labels: %s.", format_paths(scans))
    return labels


def _exclude_predictions(references: list[MaskSource], reference_root: Path) -> list[MaskSource]:
    """Remove the unedited predictions, unless there is nothing else: that compares two models on purpose."""
    prediction_paths = find_unedited_predictions(source.paths[0] for source in references)
    labels = [source for source in references if source.paths[0] not in prediction_paths]
    if not labels:
        log.warning(
            "%s holds only unedited predictions, so the scores measure agreement between predictions, not "
            "accuracy. To measure accuracy, pass the ground truth as the second path.",
            reference_root,
        )
        return [source for source in references if not is_map(source)] or references
    if excluded := [source for source in references if source.paths[0] in prediction_paths]:
        log.warning(
            "%d file(s) among the references are unedited predictions and are not used as ground truth: %s.",
            len(excluded),
            format_paths(excluded),
        )
    return labels


def _match_references(
    predictions: list[MaskSource],
    references: list[MaskSource],
    prediction_root: Path,
    reference_root: Path,
    series_names: Mapping[str, str],
) -> dict[MaskSource, Match[MaskSource]]:
    """Match each reference by its relative path, or else by its series, or else by its name."""

    def get_path_key(source: MaskSource, root: Path) -> tuple[str, ...]:
        path = source.paths[0]
        return *get_normalized_directories(path, root), get_normalized_stem(path), get_suffix(path)

    predictions_by_path = defaultdict(list)
    for prediction in predictions:
        predictions_by_path[get_path_key(prediction, prediction_root)].append(prediction)
    masks = [prediction for prediction in predictions if not is_map(prediction)]
    matcher = CaseMatcher(masks, prediction_root, reference_root, series_names)
    matches = {}
    for reference in references:
        match = Match(predictions_by_path[get_path_key(reference, reference_root)], _SAME_PATH_RANK)
        if not match.candidates:
            match = matcher.match_series(reference)
        if not match.candidates:
            match = matcher.match_name(reference)
        matches[reference] = match
    return matches


def _resolve_matches(
    matches: Mapping[MaskSource, Match[MaskSource]],
) -> tuple[dict[MaskSource, MaskSource], list[list[MaskSource]]]:
    """Give each prediction to the reference that matches it best. Also return the groups that tie."""
    references_by_prediction = defaultdict(list)
    for reference, match in matches.items():
        if len(match.candidates) == 1:
            references_by_prediction[match.candidates[0]].append(reference)
    prediction_by_reference, collisions = {}, []
    for prediction, references in references_by_prediction.items():
        best_rank = min(matches[reference].rank for reference in references)
        best_references = [reference for reference in references if matches[reference].rank == best_rank]
        if len(best_references) == 1:
            prediction_by_reference[best_references[0]] = prediction
        else:
            collisions.append([prediction, *best_references])
    for reference, match in matches.items():
        # If the candidates belong to other references, this one has no prediction.
        candidates = [
            source for source in match.candidates[:MAX_LISTED] if source not in references_by_prediction
        ]
        if candidates:
            collisions.append([reference, *match.candidates[:MAX_LISTED]])
    return prediction_by_reference, collisions


def _format_collision_error(sources: Sequence[MaskSource]) -> str:
    return (
        f"{format_paths(sources)} have the same case name, so they cannot be paired.\n"
        "Keep one prediction and one reference for each case, in subdirectories of the same name."
    )


def _name_pairs(
    prediction_by_reference: Mapping[MaskSource, MaskSource], series_names: Mapping[str, str]
) -> list[MaskPair]:
    """Name each case as its reference without the label suffix, or as its directory if nothing remains."""
    name_parts = []
    for reference in prediction_by_reference:
        directory = reference.paths[0].absolute().parent
        reference_name = series_names.get(reference.referenced_series_uid or "", reference.name)
        prefix, _, stem = reference_name.rpartition("/")
        name = f"{prefix}/{LABEL_SUFFIX_PATTERN.sub('', stem)}".strip("/") or directory.name
        name_parts.append(CaseNameParts(directory, name, (stem,)))
    pairs = [
        MaskPair(name, prediction_by_reference[reference], reference)
        for name, reference in zip(make_unique_names(name_parts), prediction_by_reference, strict=True)
    ]
    return sorted(pairs, key=lambda pair: pair.name)
