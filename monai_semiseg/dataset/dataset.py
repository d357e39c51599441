"""Reading a dataset's directory."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from monai_semiseg.dataset.manifest import IGNORE, MANIFEST, Case, Manifest
from monai_semiseg.errors import UserError
from monai_semiseg.files import compute_file_hash
from monai_semiseg.io import LabelClass, Scan, convert_channels, read_mask, read_scan


@dataclass(frozen=True)
class Dataset:
    """A directory that ``semiseg-prep`` or :func:`create_dataset` wrote."""

    root: Path
    manifest: Manifest

    @classmethod
    def open(cls, root: Path | str) -> Self:
        """Read ``root/dataset.json``. No image is opened."""
        root = Path(root)
        if root.name == MANIFEST:
            root = root.parent
        if not (root / MANIFEST).is_file():
            cause = f"it has no {MANIFEST}" if root.exists() else "there is no such directory"
            raise UserError(
                f"{root} is not a dataset: {cause}.\n"
                "Make one with `semiseg-prep scan IMAGES --labels LABELS --out DATASET`. "
                "If a conversion was interrupted, run it again."
            )
        return cls(root, Manifest.read(root / MANIFEST))

    @property
    def name(self) -> str:
        return self.manifest.name

    @property
    def training(self) -> list[Case]:
        """The labeled cases that a model trains on."""
        return self.manifest.training

    @property
    def unlabeled(self) -> list[Case]:
        return self.manifest.unlabeled

    @property
    def validation(self) -> list[Case]:
        return self.manifest.validation

    @property
    def test(self) -> list[Case]:
        return self.manifest.test

    @property
    def classes(self) -> list[LabelClass]:
        """The classes by class index, with the user's own values; 0 is the background."""
        return self.manifest.classes

    @property
    def channels(self) -> int:
        return len(self.manifest.modality)

    @property
    def modalities(self) -> list[str]:
        """The modality of each channel: ``"CT"``, ``"MR"``, ..., or ``"unknown"`` if no file states it."""
        return [modality for _, modality in sorted(self.manifest.modality.items())]

    @property
    def has_2d_images(self) -> bool:
        return self.manifest.tensor_image_size == "2D"

    def compute_case_hash(self, case: Case) -> str:
        """Return a hash of the case's files, as they are now."""
        digests = (compute_file_hash(self.root / path) for path in (case.image, case.label) if path)
        return hashlib.sha256("".join(digests).encode()).hexdigest()[:32]

    def read_image(self, case: Case) -> Scan:
        """Return the case's scan, with :attr:`channels` channels."""
        return convert_channels(
            replace(read_scan(self.root / case.image), is_2d_image=self.has_2d_images), self.channels
        )

    def read_label(self, case: Case) -> np.ndarray:
        """Return the case's class indices, and ``IGNORE``, as ``(X, Y, Z)`` uint8 on its image's grid."""
        if case.label is None:
            raise UserError(f"The case {case.name} of {self.root} has no label.")
        path = self.root / case.label
        label = read_mask(path).data
        is_invalid = (label < 0) | ((label >= len(self.manifest.labels)) & (label != IGNORE))
        if is_invalid.any():
            raise UserError(
                f"{path} holds the value {label[is_invalid][0]}, which is none of the dataset's classes. "
                "Move an edited label to the source directory and run semiseg-prep again."
            )
        return label.astype(np.uint8, copy=False)
