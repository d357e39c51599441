"""Matching the cases of a scan to those that the dataset held before."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from monai_semiseg.dataset import NewCase, Split
from monai_semiseg.dataset.manifest import HELD_OUT_SPLITS, Manifest
from monai_semiseg.dataset.migration import has_legacy_patients
from monai_semiseg.dataset.privacy import is_pseudonym
from monai_semiseg.dataset.writer import sanitize_case_name
from monai_semiseg.io import ScanSource
from monai_semiseg.pairing import get_relative_directories


@dataclass(frozen=True)
class PreviousCase:
    """What the dataset recorded about a case. ``name`` is None for one that was absent from the last scan.

    Attributes:
        keeps_patient: false for the per-file patient ids of format 1, which an update infers again.
    """

    split: Split
    name: str | None
    patient: str
    origin: str | None
    digest: str | None
    has_explicit_patient: bool = False
    keeps_patient: bool = True


def compute_origin(source: ScanSource, images: Path, encode_path: Callable[[str], str]) -> str:
    """Return :attr:`Case.origin`. ``encode_path`` may pseudonymize the path, which can be guessed."""
    first_path = source.paths[0]
    if source.is_dicom:
        key = f"{source.series_uid} {first_path.name} {source.frames[0][1]}"
    else:
        key = encode_path("/".join((*get_relative_directories(first_path, images), first_path.name)))
    return hashlib.sha256(key.encode(errors="replace")).hexdigest()[:16]


def list_previous_cases(manifest: Manifest | None) -> list[PreviousCase]:
    """Return the absent cases of ``manifest``, then the converted and skipped ones."""
    if manifest is None:
        return []
    absent = [
        PreviousCase(case.split, None, case.patient, case.origin, case.digest) for case in manifest.absent
    ]
    return absent + [
        PreviousCase(
            split,
            record.name,
            record.patient,
            record.origin,
            record.digest,
            record.has_explicit_patient,
            keeps_patient=not has_legacy_patients(manifest) or is_pseudonym(record.patient),
        )
        for split, record in manifest.list_records()
    ]


def match_previous_cases(
    cases: Sequence[NewCase], previous_cases: Sequence[PreviousCase], digests: Mapping[str, str | None]
) -> dict[str, PreviousCase]:
    """Return the previous record of each case that has one, by case name.

    The image hashes in ``digests`` take precedence over paths and names, so renamed and renumbered files are
    followed. They are known only after conversion; before it, pass an empty mapping.
    """
    by_path = {key: case for case in previous_cases for key in (case.name, case.origin) if key}
    held_out_last = sorted(previous_cases, key=lambda case: case.split in HELD_OUT_SPLITS)
    by_digest = {case.digest: case for case in held_out_last if case.digest}
    current_digests = set(filter(None, digests.values()))
    matches = {}
    for case in cases:
        match = by_path.get(case.origin or "") or by_path.get(sanitize_case_name(case.name))
        digest = digests.get(case.name)
        if digest and not (match and match.digest == digest):
            has_moved = match is not None and match.digest in current_digests
            match = by_digest.get(digest) or (None if has_moved else match)
        if match:
            matches[case.name] = match
    return matches
