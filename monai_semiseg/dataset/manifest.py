"""``dataset.json``: the Decathlon's format, with unlabeled cases, patients and the user's label values."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator

from monai_semiseg.dataset.migration import migrate_format_1
from monai_semiseg.errors import UserError, format_validation_error
from monai_semiseg.files import write_text
from monai_semiseg.io import LabelClass

MANIFEST = "dataset.json"
FORMAT_VERSION = 2
READABLE_VERSIONS = (1, 2)
IGNORE = 255
"""The class index, in stored labels, of voxels that are excluded from the loss."""

Split = Literal["training", "unlabeled", "validation", "test"]
SPLITS: tuple[Split, ...] = get_args(Split)
TRAINING_SPLITS: tuple[Split, ...] = ("training", "unlabeled")
HELD_OUT_SPLITS: tuple[Split, ...] = ("validation", "test")
DIRECTORY_SUFFIX: dict[Split, str] = {"training": "Tr", "unlabeled": "Un", "validation": "Val", "test": "Ts"}


def _validate_relative_path(path: str) -> str:
    parsed = PureWindowsPath(path)  # understands both separators, and drives
    if parsed.anchor or ".." in parsed.parts or not parsed.parts:
        raise ValueError(f"{path!r} is not a path inside the dataset's directory")
    return parsed.as_posix()


def _validate_case_name(name: str) -> str:
    if not name or name.startswith(".") or "/" in name or "\\" in name:
        raise ValueError(f"{name!r} cannot name a file; a case name has no slash and no leading dot")
    return name


def _normalize_modality(name: str) -> str:
    """Return the DICOM spelling: ``ct`` becomes ``CT`` and ``MRI`` becomes ``MR``."""
    return {"ct": "CT", "mri": "MR", "mr": "MR"}.get(name.strip().casefold(), name.strip())


RelativePath = Annotated[str, AfterValidator(_validate_relative_path)]


class CaseRecord(BaseModel):
    """The identity of a case, by which an update keeps its patient and split.

    Attributes:
        possible_patient: set if the source paths are ambiguous. Cases that share it might be one patient.
        has_explicit_patient: whether the user gave ``patient``, so that an update must not infer another.
        origin: a hash of the source path or DICOM series.
        digest: a hash of the image's voxels that does not depend on file format or axis order.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)

    name: Annotated[str, AfterValidator(_validate_case_name)]
    patient: str
    possible_patient: str | None = None
    has_explicit_patient: bool = False
    origin: str | None = None
    digest: str | None = None


class Case(CaseRecord):
    """One scan of a dataset. Paths are relative to the dataset directory.

    Attributes:
        label_sha256: the checksum of the label file as it was written. Format 1 has none.
        voxels: the label's voxel count for each class.
        identifying: whether the name holds a name, birth date or id from the scan's DICOM header.
        warnings: those logged while the case was converted, without paths or identifiers.
    """

    image: RelativePath
    label: RelativePath | None = None
    label_sha256: str | None = None
    voxels: tuple[int, ...] | None = None
    identifying: bool = False
    warnings: tuple[str, ...] = ()


class SkippedCase(CaseRecord):
    """A case that failed to convert, or is held out but has no label. It keeps its split in an update."""

    split: Split
    reason: Literal["failed", "no label"] = "failed"


class AbsentCase(BaseModel, frozen=True):
    """A held-out case whose source has disappeared. It gets its split again if it returns."""

    split: Split
    patient: str
    origin: str | None = None
    digest: str | None = None


class Manifest(BaseModel):
    """The content of ``dataset.json``. ``format_version`` is that of the file that was read."""

    model_config = ConfigDict(populate_by_name=True)

    format_version: int
    name: str
    made_by: str = "create_dataset"
    options: dict[str, str] = {}
    tensor_image_size: Literal["2D", "3D", "4D"] = Field(alias="tensorImageSize")
    modality: dict[int, Annotated[str, AfterValidator(_normalize_modality)]] = Field(min_length=1)
    labels: dict[int, str] = Field(min_length=1, max_length=IGNORE)
    label_values: dict[int, int]
    label_colors: dict[int, tuple[int, int, int]] = {}
    training: list[Case]
    unlabeled: list[Case]
    validation: list[Case]
    test: list[Case]
    skipped: list[SkippedCase] = []
    absent: list[AbsentCase] = []

    @model_validator(mode="before")
    @classmethod
    def _validate_format_version(cls, content: Any) -> Any:
        version = content.get("format_version") if isinstance(content, dict) else FORMAT_VERSION
        if version is None:
            raise ValueError(
                "it has no format_version. Convert a Decathlon directory with `semiseg-prep msd`, "
                "and an nnU-Net directory with `semiseg-prep nnunet`"
            )
        if str(version) not in map(str, READABLE_VERSIONS):
            raise ValueError(
                f"its format_version is {version}, and this release reads up to {FORMAT_VERSION}"
            )
        return content

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        for key, table in (("modality", self.modality), ("labels", self.labels)):
            if sorted(table) != list(range(len(table))):
                raise ValueError(f"the keys of {key} must count up from 0, but are {sorted(table)}")
        values = self.label_values
        if values.keys() != self.labels.keys() or len(set(values.values())) != len(values):
            raise ValueError("label_values must give each of the labels a value of its own")
        for split, case in self.iter_cases():
            if split != "unlabeled" and case.label is None:
                raise ValueError(f"the {split} case {case.name} has no label; list it under unlabeled")
            if split == "unlabeled" and case.label is not None:
                raise ValueError(f"the unlabeled case {case.name} has a label; list it under training")
        for name, count in Counter(case.name for _, case in self.iter_cases()).items():
            if count > 1:
                raise ValueError(f"the case {name} is listed {count} times; keep it in one split, once")
        return self

    @property
    def classes(self) -> list[LabelClass]:
        """The classes by class index; 0 is the background."""
        return [
            LabelClass(name=name, value=self.label_values[index], color=self.label_colors.get(index))
            for index, name in sorted(self.labels.items())
        ]

    def iter_cases(self) -> Iterator[tuple[Split, Case]]:
        """Yield every case with its split."""
        for split in SPLITS:
            for case in getattr(self, split):
                yield split, case

    def list_records(self) -> list[tuple[Split, Case | SkippedCase]]:
        """Return every case, converted or skipped, with its split."""
        return [*self.iter_cases(), *((case.split, case) for case in self.skipped)]

    @classmethod
    def read(cls, path: Path, migrate: bool = True) -> Manifest:
        """Read a manifest of any supported format version. Without ``migrate``, patients are as stored."""
        try:
            manifest = cls.model_validate_json(path.read_text(encoding="utf-8-sig", errors="replace"))
        except ValidationError as error:
            raise UserError(
                f"{path} does not describe a dataset:\n{format_validation_error(error)}\n"
                "Fix the file, or make the dataset again with semiseg-prep in a new directory."
            ) from None
        return migrate_format_1(manifest) if migrate else manifest

    def write(self, path: Path) -> None:
        """Write the manifest in the current format."""
        current = self.model_copy(update={"format_version": FORMAT_VERSION})
        # MONAI's Decathlon loader rejects a null label, so fields that are None are omitted.
        write_text(path, current.model_dump_json(indent=2, by_alias=True, exclude_none=True) + "\n")
