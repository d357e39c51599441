"""The result of a converter: the cases and classes of a download."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePath

from data_prep.patient_ids import read_explicit_patients, resolve_patients
from monai_semiseg.dataset import NewCase
from monai_semiseg.dataset.patients import infer_patients
from monai_semiseg.io import LabelClass


@dataclass(frozen=True)
class Benchmark:
    """The content of a download.

    Attributes:
        cases: ``"training"`` with a label and ``"unlabeled"`` without, unless the download holds them out.
        parse_listed_name: converts a name in a case list to a case name.
        duplicate_patients: those whose scans are copies of another's. A seeded split keeps the two together.
    """

    name: str
    cases: list[NewCase]
    classes: list[LabelClass]
    modalities: list[str]
    validation_fraction: float = 0.0
    test_fraction: float = 0.2
    ignore: int | None = None
    parse_listed_name: Callable[[str], str] = str
    duplicate_patients: Mapping[str, str] = field(default_factory=dict)


def make_class_table(*names: str) -> list[LabelClass]:
    """Return the background, then these classes with the values 1, 2, ..."""
    return [LabelClass(name=name, value=value) for value, name in enumerate(("background", *names))]


def assign_patients(cases: Sequence[NewCase], patient_pattern: str | None) -> list[NewCase]:
    """Derive patients from case names, for the layouts that hold arbitrary data."""
    identities = infer_patients({case.name: PurePath(case.name) for case in cases})
    cases = [replace(case, **vars(identities[case.name])) for case in cases]
    return resolve_patients(cases, read_explicit_patients(cases, (), patient_pattern), previous={})
