"""The input of the dataset writer."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from monai_semiseg.dataset.manifest import Split
from monai_semiseg.io import Grid, Mask, Scan, ScanSource
from monai_semiseg.io.types import Color


@dataclass(frozen=True)
class CaseData:
    """One case in memory. It is also its own loader, so it can be given as :attr:`NewCase.load`."""

    image: np.ndarray
    """``(C, X, Y, Z)`` or ``(X, Y, Z)``; a 2D image is ``(C, W, H, 1)``."""
    grid: Grid
    label: np.ndarray | None = None
    """``(X, Y, Z)`` integers, in the user's values."""
    is_2d_image: bool = False
    modality: str | None = None
    names: Mapping[int, str] = field(default_factory=dict)
    """The segment name of each label value, where the file gave one."""
    colors: Mapping[int, Color] = field(default_factory=dict)
    source: ScanSource | None = None
    """With ``label_path``: named in errors, and redacted from the warnings that the dataset stores."""
    label_path: Path | None = None

    @classmethod
    def from_scan(cls, scan: Scan, mask: Mask | None = None) -> Self:
        """Return the data of ``scan`` and of a ``mask`` on its grid."""
        data = cls(scan.data, scan.grid, None, scan.is_2d_image, scan.modality, source=scan.source)
        if mask is None:
            return data
        return replace(data, label=mask.data, names=mask.names, colors=mask.colors, label_path=mask.path)

    def __call__(self) -> Self:
        return self


@dataclass(frozen=True)
class NewCase:
    """A case to be written. The label of an ``"unlabeled"`` one is dropped."""

    name: str
    split: Split
    load: Callable[[], CaseData]
    """Must be picklable when the writer has several workers."""
    patient: str = ""
    """Defaults to the case's name."""
    identifying: bool = False
    origin: str | None = None
    possible_patient: str | None = None
    has_explicit_patient: bool = False

    def __post_init__(self) -> None:
        if not self.patient:
            object.__setattr__(self, "patient", self.name)

    def get_record_fields(self) -> dict[str, Any]:
        """Return the fields that the manifest stores for every case, converted or not."""
        keys = ("name", "patient", "possible_patient", "has_explicit_patient", "origin")
        return {key: getattr(self, key) for key in keys}
