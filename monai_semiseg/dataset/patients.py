"""Patient identity: which scans belong to one patient. Splits, folds and Label rounds all use it."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePath
from typing import Protocol

from monai_semiseg.dataset.privacy import Pseudonyms, holds_identifier
from monai_semiseg.dataset.subject_names import has_digit, is_group_name, parse_name
from monai_semiseg.errors import UserError
from monai_semiseg.io import ScanSource
from monai_semiseg.io.name_patterns import normalize_name

PATIENT_OPTIONS_HINT = (
    "Run semiseg-prep with --patient-pattern REGEX, which finds the patient in a case name ('.+' makes each "
    "case its own patient), or give `semiseg-prep scan` a table of cases and patients with --cases."
)


class _NamedCase(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def possible_patient(self) -> str | None: ...


@dataclass(frozen=True)
class PatientIdentity:
    """The patient of one case.

    Attributes:
        patient: the patient id. It depends on the case's own header or path, not on its position in a list.
        possible_patient: set if the paths are ambiguous. Cases that share it might be one patient.
    """

    patient: str
    possible_patient: str | None = None

    @property
    def group(self) -> str:
        """A key that is safe to split by without asking the user: ambiguous cases stay together."""
        return self.possible_patient or self.patient


def identify_patients(sources: Sequence[ScanSource], root: Path) -> dict[str, PatientIdentity]:
    """Return the patient of each scan found under ``root``, by ``source.name``.

    A DICOM patient id takes precedence and is replaced by its pseudonym. Other scans are identified by
    :func:`infer_patients`; one that shares its subject with the scans of one DICOM patient joins them.
    """
    pseudonyms = Pseudonyms()
    inferred = infer_patients({source.name: _get_case_path(source, root) for source in sources})
    header_ids = _group_values(
        (inferred[source.name].patient, source.patient_id) for source in sources if source.patient_id
    )
    identities = {}
    for source in sources:
        identity = inferred[source.name]
        candidate_ids = {source.patient_id} if source.patient_id else header_ids[identity.patient]
        if len(candidate_ids) == 1:
            identity = PatientIdentity(pseudonyms(next(iter(candidate_ids))))
        elif holds_identifier(f"{identity.patient} {identity.group}", source.identifiers):
            identity = pseudonymize_identity(identity, pseudonyms)
        identities[source.name] = identity
    return identities


def pseudonymize_identity(identity: PatientIdentity, pseudonyms: Pseudonyms) -> PatientIdentity:
    """Replace both ids by pseudonyms, unless they are pseudonyms already."""
    possible_patient = identity.possible_patient and pseudonyms.ensure_pseudonym(identity.possible_patient)
    return PatientIdentity(pseudonyms.ensure_pseudonym(identity.patient), possible_patient)


def infer_patients(paths: Mapping[str, PurePath]) -> dict[str, PatientIdentity]:
    """Infer patients from ``paths``: by case name, the path below the input directory without extension.

    Cases are one patient if they share a case directory (``patient001/``, or ``smith/`` holding ``t1`` and
    ``t2``) or a subject prefix (``p00_pre`` and ``p00_post``). Any other case is its own patient.
    """
    context = _Context(list(paths.values()))
    subjects = {name: context.find_subject(path) for name, path in paths.items()}
    subjects = _separate_collisions(subjects, paths)
    patients_by_candidate = _group_values(
        (normalize_name(subject.candidate), normalize_name(subject.name))
        for subject in subjects.values()
        if subject.candidate
    )
    case_counts = Counter(subject.candidate for subject in subjects.values())
    spellings: dict[str, str] = {}

    def unify_spelling(text: str) -> str:
        return spellings.setdefault(normalize_name(text), text)

    identities = {}
    for name, subject in sorted(subjects.items()):
        candidate = subject.candidate or ""
        is_shared = len(patients_by_candidate[normalize_name(candidate)]) > 1
        is_ambiguous = is_shared and case_counts[candidate] < len(subjects)  # Else it names the dataset.
        identities[name] = PatientIdentity(
            unify_spelling(subject.name), unify_spelling(candidate) if is_ambiguous else None
        )
    return identities


def match_patient_pattern(pattern: str, case_name: str) -> str:
    """Return the first group of ``pattern`` in ``case_name``, or the whole match if it has no group."""
    try:
        match = re.search(pattern, case_name)
    except re.error as error:
        raise UserError(f"--patient-pattern {pattern} is not a regular expression: {error}.") from None
    if not match or not (patient := match[min(match.re.groups, 1)]):
        raise UserError(f"--patient-pattern {pattern} finds no patient in {case_name}. Correct the pattern.")
    return patient


def validate_unambiguous_split(cases: Iterable[tuple[Hashable, _NamedCase]], split_description: str) -> None:
    """Raise a ``UserError`` if ``cases``, each given with its side of a split, might separate a patient."""
    first_members: dict[str, tuple[Hashable, _NamedCase]] = {}
    for side, case in cases:
        if case.possible_patient is None:
            continue
        first_side, first_case = first_members.setdefault(case.possible_patient, (side, case))
        if side != first_side:
            raise UserError(
                f"The cases {first_case.name} and {case.name} might be one patient "
                f"({case.possible_patient}), and {split_description} separates them.\n{PATIENT_OPTIONS_HINT}"
            )


@dataclass(frozen=True)
class _Subject:
    """A subject's ``name``, the grouping directories above it, and a ``candidate`` for a wider identity."""

    name: str
    namespace: tuple[str, ...]
    candidate: str | None = None


class _Context:
    """The evidence that all paths together give about each one."""

    def __init__(self, paths: Sequence[PurePath]) -> None:
        self._parsed = {part: parse_name(part) for part in {part for path in paths for part in path.parts}}
        self._directories_by_stem = _group_values(
            (normalize_name(path.name), self._get_directories(path)) for path in paths
        )
        stems = [self._parsed[path.name] for path in paths]
        self._prefix_count = len({normalize_name(stem.prefix) for stem in stems if stem.prefix})
        self._prefixes_by_suffix = _group_values((stem.suffix, stem.prefix) for stem in stems if stem.suffix)
        self._directory_count = len({self._get_directories(path) for path in paths})

    def _get_directories(self, path: PurePath) -> tuple[str, ...]:
        """Return the directories of ``path``, except those that describe a scan, such as ``anat``."""
        return tuple(part for part in path.parts[:-1] if self._parsed[part].subject)

    def find_subject(self, path: PurePath) -> _Subject:
        directories, stem = self._get_directories(path), self._parsed[path.name]
        if stem.is_explicit and not any(self._parsed[part].is_explicit for part in directories):
            return _Subject(stem.subject, directories)
        for depth, directory in enumerate(directories):
            if self._is_case_directory(directory, path, is_parent=depth == len(directories) - 1):
                parsed = self._parsed[directory]
                candidate = None if parsed.is_explicit else self._find_wider_subject(directories[: depth + 1])
                return _Subject(parsed.subject, directories[:depth], candidate)
        if stem.prefix and len(self._prefixes_by_suffix[stem.suffix or ""]) > 1:
            return _Subject(stem.prefix, directories)  # `A1_foo` and `A2_foo`: `foo` describes the scan.
        candidate = self._find_possible_case_directory(path) or (
            stem.prefix if self._prefix_count > 1 else None
        )
        return _Subject(stem.subject or path.name, directories, candidate)

    def _is_case_directory(self, directory: str, path: PurePath, is_parent: bool) -> bool:
        parsed, stem = self._parsed[directory], self._parsed[path.name]
        if parsed.is_explicit:
            return True
        if not is_parent:
            return False
        if not stem.subject:
            return not (stem.is_counter and is_group_name(directory))
        if is_group_name(directory):
            return False
        if has_digit(directory):
            if self._directory_count > 1 and re.match(rf"{re.escape(directory)}[\W_]", path.name):
                return True
            return not has_digit(stem.subject) or normalize_name(stem.subject) == normalize_name(
                parsed.subject
            )
        return not has_digit(stem.subject) and self._is_repeated(path)

    def _find_wider_subject(self, directories: Sequence[str]) -> str | None:
        """Return ``A12`` for the case directory ``A12/first`` or ``A12_first``: it might be one visit."""
        *ancestors, directory = directories
        if ancestors and has_digit(ancestors[-1]) and not is_group_name(ancestors[-1]):
            return "_".join(ancestors)
        return self._parsed[directory].prefix

    def _find_possible_case_directory(self, path: PurePath) -> str | None:
        """Return the directory of ``A12/IMG_3`` or ``smith/1``, which could hold one patient or many."""
        directories = self._get_directories(path)
        if not directories or is_group_name(directories[-1]) or self._directory_count < 2:
            return None
        return "_".join(directories) if has_digit(directories[-1]) or self._is_repeated(path) else None

    def _is_repeated(self, path: PurePath) -> bool:
        return len(self._directories_by_stem[normalize_name(path.name)]) > 1


def _separate_collisions(
    subjects: Mapping[str, _Subject], paths: Mapping[str, PurePath]
) -> dict[str, _Subject]:
    """Qualify ``site_a/case_001`` and ``site_b/case_001`` with their directories: sites reuse numbers."""
    namespaces = _group_values(
        ((normalize_name(subject.name), normalize_name(paths[name].name)), subject.namespace)
        for name, subject in subjects.items()
    )
    colliding_names = {subject_name for (subject_name, _), values in namespaces.items() if len(values) > 1}
    separated = dict(subjects)
    for name, subject in subjects.items():
        if normalize_name(subject.name) in colliding_names:
            qualified_candidate = subject.candidate and "_".join((*subject.namespace, subject.candidate))
            is_in_group = all(map(is_group_name, subject.namespace[-1:]))
            separated[name] = replace(
                subject,
                name="_".join((*subject.namespace, subject.name)),
                candidate=qualified_candidate if is_in_group else subject.candidate or subject.name,
            )
    return separated


def _get_case_path(source: ScanSource, root: Path) -> PurePath:
    directory, root = source.location.absolute().parent, root.absolute()
    parts = directory.relative_to(root).parts if directory.is_relative_to(root) else ()
    return PurePath(*parts, source.name.rpartition("/")[2])


def _group_values[K: Hashable, V: Hashable](pairs: Iterable[tuple[K, V]]) -> defaultdict[K, set[V]]:
    groups: defaultdict[K, set[V]] = defaultdict(set)
    for key, value in pairs:
        groups[key].add(value)
    return groups
