"""``semiseg-prep scan``: a dataset from the user's own directories."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from data_prep.case_history import PreviousCase, compute_origin, list_previous_cases, match_previous_cases
from data_prep.case_lists import CaseFinder, Row, read_table
from data_prep.holdout import assign_splits, read_split_requests
from data_prep.patient_ids import (
    pseudonymize_header_ids,
    read_explicit_patients,
    rename_by_pseudonym,
    resolve_patients,
)
from data_prep.scan_options import merge_options, parse_classes
from monai_semiseg.console import log
from monai_semiseg.dataset import CaseData, Dataset, NewCase, Split, create_dataset
from monai_semiseg.dataset.manifest import HELD_OUT_SPLITS
from monai_semiseg.dataset.patients import identify_patients
from monai_semiseg.dataset.privacy import Pseudonyms, holds_identifier, is_pseudonym
from monai_semiseg.dataset.staging import read_previous_manifest
from monai_semiseg.dataset.writer import sanitize_case_name
from monai_semiseg.errors import UserError
from monai_semiseg.io import ScanSource, SegmentRule, parse_segments, read_mask, read_scan
from monai_semiseg.pairing import LabeledScan, pair_scans_with_labels

COMMAND = "semiseg-prep scan"


def scan_directories(
    images: Path,
    labels: Path | None,
    output_dir: Path,
    *,
    requested_options: Mapping[str, str | None],
    table: Path | None,
    hold_out: Mapping[Split, str | None],
    seed: int,
    workers: int,
) -> tuple[Dataset, list[str]]:
    """Create or update a dataset. Also return a message for each file that could not be used.

    Args:
        requested_options: the options that a dataset stores, by flag name; see :func:`merge_options`.
        table: the ``--cases`` file.
        hold_out: the text of ``--test`` and ``--validation``.
    """
    _validate_separate_directories(output_dir, images, labels)
    previous = read_previous_manifest(output_dir)
    if previous and previous.training and labels is None:
        raise UserError(f"{output_dir} has labeled cases. To update it, give --labels again.")
    options = merge_options(requested_options, previous)
    class_names = parse_classes(options.get("classes", ""))
    segments = parse_segments(options.get("segments"))
    rows = read_table(table) if table else []
    requests = read_split_requests(rows, hold_out)

    pairs, errors = pair_scans_with_labels(images, labels, accept_predictions="accept-predictions" in options)
    sources = [pair.scan for pair in pairs]
    identities = identify_patients(sources, images)
    pseudonyms, rename = Pseudonyms(), "rename" in options
    cases = [
        NewCase(
            pair.scan.name,
            "training" if pair.label else "unlabeled",
            partial(_load_pair, pair, segments),
            patient=sanitize_case_name(identities[pair.scan.name].patient),
            possible_patient=identities[pair.scan.name].possible_patient,
            identifying=holds_identifier(pair.scan.name, pair.scan.identifiers),
            origin=compute_origin(pair.scan, images, pseudonyms if rename else str),
        )
        for pair in pairs
    ]
    planner = _CasePlanner(
        cases=cases,
        sources=sources,
        previous_cases=list_previous_cases(previous),
        explicit_patients=read_explicit_patients(cases, rows, options.get("patient-pattern")),
        requests=requests,
        hold_out=hold_out,
        seed=seed,
        rename=rename,
        pseudonyms=pseudonyms,
    )
    dataset = create_dataset(
        output_dir,
        output_dir.resolve().name,
        planner.plan_cases(),
        class_names=class_names,
        modalities=options["modality"].split(",") if "modality" in options else None,
        ignore=int(options["ignore"]) if "ignore" in options else None,
        made_by=COMMAND,
        options=options,
        workers=workers,
        reject_scribbles="dense-labels" not in options,
        revise_cases=planner.plan_cases,
    )
    return dataset, errors


@dataclass
class _CasePlanner:
    """Gives the discovered ``cases`` their final patients, splits and names."""

    cases: Sequence[NewCase]
    sources: Sequence[ScanSource]
    previous_cases: Sequence[PreviousCase]
    explicit_patients: Mapping[str, str]
    requests: Sequence[tuple[Row, Split]]
    hold_out: Mapping[Split, str | None]
    seed: int
    rename: bool
    pseudonyms: Pseudonyms
    _matches: dict[str, PreviousCase] | None = None
    _plan: list[NewCase] = field(default_factory=list)

    def plan_cases(self, digests: Sequence[str | None] = ()) -> list[NewCase]:
        """Return the plan. It changes only if the images' ``digests`` show that files were renamed."""
        digest_by_name = {case.name: digest for case, digest in zip(self.cases, digests, strict=False)}
        matches = match_previous_cases(self.cases, self.previous_cases, digest_by_name)
        if matches != self._matches:
            self._matches, self._plan = matches, self._build_plan(matches)
        return self._plan

    def _build_plan(self, matches: Mapping[str, PreviousCase]) -> list[NewCase]:
        explicit = pseudonymize_header_ids(self.explicit_patients, self.sources, self.pseudonyms)
        cases = resolve_patients(self.cases, explicit, matches)
        finder = CaseFinder(
            (name, case)
            for case, discovered, source in zip(cases, self.cases, self.sources, strict=True)
            for name in (
                case.name,
                case.patient,
                self.explicit_patients.get(case.name, source.patient_id),
                discovered.patient if self.rename and is_pseudonym(case.patient) else None,
            )
            if name
        )
        previous_splits = self._get_previous_splits(cases, matches)
        cases = assign_splits(cases, finder, self.requests, self.hold_out, previous_splits, self.seed)
        return rename_by_pseudonym(cases, matches, self.pseudonyms) if self.rename else cases

    def _get_previous_splits(
        self, cases: Sequence[NewCase], matches: Mapping[str, PreviousCase]
    ) -> dict[str, Split]:
        """Return the splits by case name. A new scan of an absent held-out patient is held out."""
        splits = {name: previous.split for name, previous in matches.items()}
        matched = set(matches.values())
        absent_splits = {
            previous.patient: previous.split
            for previous in self.previous_cases
            if previous.split in HELD_OUT_SPLITS and previous not in matched
        }
        for case in cases:
            stored_id = self.pseudonyms.ensure_pseudonym(case.patient) if self.rename else case.patient
            if split := absent_splits.get(case.patient) or absent_splits.get(stored_id):
                splits.setdefault(case.name, split)
        return splits


def _load_pair(pair: LabeledScan, segments: Sequence[SegmentRule] | None) -> CaseData:
    scan = read_scan(pair.scan)
    if pair.label is None:
        return CaseData.from_scan(scan)
    mask = read_mask(pair.label, on=scan, segments=segments)
    if segments and not mask.names and mask.data.any():
        log.warning("%s does not name its segments, so --segments has no effect on it.", pair.label.paths[0])
    return CaseData.from_scan(scan, mask)


def _validate_separate_directories(output_dir: Path, *inputs: Path | None) -> None:
    for path in filter(None, inputs):
        if output_dir.resolve().is_relative_to(path.resolve()) or path.resolve().is_relative_to(
            output_dir.resolve()
        ):
            raise UserError(
                f"One of {output_dir} and {path} lies in the other. Choose an --out outside the inputs."
            )
