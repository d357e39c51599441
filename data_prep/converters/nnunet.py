"""A raw dataset of nnU-Net v2."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from pydantic import BaseModel

from data_prep.converters.benchmark import Benchmark, assign_patients
from data_prep.converters.loading import load_pair
from data_prep.converters.msd import parse_class_table, parse_modalities, read_description
from monai_semiseg.dataset import NewCase, Split
from monai_semiseg.errors import UserError
from monai_semiseg.io import ScanSource, find_masks, find_scans


class _Description(BaseModel):
    name: str = ""
    channel_names: dict[int, str]
    labels: dict[str, int | list[int]]


def find_cases(source: Path, test_fraction: float, patient_pattern: str | None) -> Benchmark:
    """Find ``imagesTr/<case>_0000.ext`` with ``labelsTr/<case>.ext``, and the same for ``Ts``."""
    description = read_description(source, _Description, "Fix it. For nnU-Net v1, use `semiseg-prep msd`.")
    values = _parse_label_values(source, description.labels)
    ignore = values.pop("ignore", None)
    cases = _find_split_cases(source, "Tr", "training") + _find_split_cases(source, "Ts", "test")
    channels = parse_modalities(description.channel_names)
    is_rgb = [name.casefold()[:1] for name in channels] == ["r", "g", "b"]
    benchmark = Benchmark(
        description.name or source.resolve().name,
        assign_patients(cases, patient_pattern),
        parse_class_table({value: name for name, value in values.items()}),
        ["RGB"] if is_rgb else channels,
    )
    return replace(benchmark, test_fraction=test_fraction, ignore=ignore)


def _parse_label_values(source: Path, labels: dict[str, int | list[int]]) -> dict[str, int]:
    """Regions are unions of values. Each value becomes a class, named after its smallest region."""
    regions = {name: [entry] if isinstance(entry, int) else entry for name, entry in labels.items()}
    values: dict[str, int] = {}
    for name, region in sorted(regions.items(), key=lambda item: len(item[1])):
        new_values = [value for value in region if value not in values.values()]
        if not new_values and len(region) == 1:
            raise UserError(f"{source / 'dataset.json'} gives the value {region[0]} two names. Keep one.")
        for value in new_values:
            values[name if len(region) == 1 else f"{name} (value {value})"] = value
    return values


def _find_split_cases(source: Path, suffix: str, split: Split) -> list[NewCase]:
    images, labels = source / f"images{suffix}", source / f"labels{suffix}"
    if split == "test" and not images.is_dir():
        return []
    scans = find_scans([images])
    masks = find_masks([labels] if split == "training" or labels.is_dir() else [])
    if errors := scans.problems + masks.problems:
        raise UserError("\n".join(errors))
    label_by_name = {mask.name: mask.paths[0] for mask in masks.sources}
    cases = [_make_case(scan, label_by_name.pop(scan.name, None), split) for scan in scans.sources]
    for name, path in label_by_name.items():
        raise UserError(f"{path} has no image. Add {images / name}_0000, or remove the label.")
    return cases


def _make_case(scan: ScanSource, label: Path | None, split: Split) -> NewCase:
    return NewCase(scan.name, split if label else "unlabeled", partial(load_pair, scan, label))
