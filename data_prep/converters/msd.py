"""A task of the Medical Segmentation Decathlon."""

import re
from functools import partial
from pathlib import Path

from pydantic import BaseModel, ValidationError

from data_prep.converters.benchmark import Benchmark, assign_patients
from data_prep.converters.loading import find_nifti, load_pair
from monai_semiseg.dataset import NewCase, Split
from monai_semiseg.errors import UserError, format_validation_error
from monai_semiseg.io import LabelClass


class _Entry(BaseModel):
    image: str
    label: str | None = None


class _Task(BaseModel):
    name: str = ""
    modality: dict[int, str] = {}
    labels: dict[int, str]
    training: list[_Entry]
    test: list[_Entry | str] = []


def read_description[Description: BaseModel](
    source: Path, model: type[Description], hint: str
) -> Description:
    """Parse ``source/dataset.json`` as ``model``."""
    path = source / "dataset.json"
    if not path.is_file():
        raise UserError(
            f"{source} has no dataset.json. For plain directories of scans, use `semiseg-prep scan`."
        )
    try:
        return model.model_validate_json(path.read_text(encoding="utf-8-sig", errors="replace"))
    except ValidationError as error:
        raise UserError(f"{path} cannot be used:\n{format_validation_error(error)}\n{hint}") from None


def parse_class_table(labels: dict[int, str]) -> list[LabelClass]:
    return [
        LabelClass(name=name, value=value) for value, name in sorted(({0: "background"} | labels).items())
    ]


def parse_modalities(channels: dict[int, str]) -> list[str]:
    return [name for _, name in sorted(channels.items())]


def find_cases(source: Path, test_fraction: float, patient_pattern: str | None) -> Benchmark:
    """Return the cases that ``dataset.json`` lists. Test images without labels are unlabeled cases."""
    task = read_description(source, _Task, "Fix it. For an nnU-Net directory, use `semiseg-prep nnunet`.")
    test_entries = [_Entry(image=entry) if isinstance(entry, str) else entry for entry in task.test]
    cases = [_make_case(source, entry, "training") for entry in task.training]
    cases += [_make_case(source, entry, "test") for entry in test_entries]
    name = task.name or source.resolve().name
    return Benchmark(
        name,
        assign_patients(cases, patient_pattern),
        parse_class_table(task.labels),
        parse_modalities(task.modality),
        test_fraction=test_fraction,
    )


def _make_case(source: Path, entry: _Entry, split: Split) -> NewCase:
    image = _resolve_path(source, entry.image)
    label = _resolve_path(source, entry.label) if entry.label else None
    name = re.sub(r"\.\w+$", "", image.name.removesuffix(".gz"))
    return NewCase(name, split if label else "unlabeled", partial(load_pair, image, label))


def _resolve_path(source: Path, listed_path: str) -> Path:
    path = source / listed_path.strip().replace("\\", "/")
    return path if path.exists() else find_nifti(Path(re.sub(r"\.nii(\.gz)?$", "", str(path)))) or path
