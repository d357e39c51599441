"""Masks inside a dataset directory, which hold class indices instead of the user's label values."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from monai_semiseg.dataset import IGNORE, Dataset
from monai_semiseg.dataset.manifest import MANIFEST
from monai_semiseg.errors import UserError
from monai_semiseg.evaluation.run_length import RunLengthMask


def find_parent_dataset(path: Path) -> Dataset | None:
    """Return the dataset that stores the label file or label directory ``path``, if there is one."""
    if _is_dataset(path):
        label_directories = ", ".join(child.name for child in sorted(path.glob("labels*")))
        raise UserError(
            f"{path} is a whole dataset.\nGive one of its label directories: {label_directories}."
        )
    directory = (path if path.is_dir() else path.parent).resolve()
    if directory.name.startswith("labels") and _is_dataset(directory.parent):
        return Dataset.open(directory.parent)
    return None


def restore_label_values(mask: RunLengthMask, dataset: Dataset) -> RunLengthMask:
    """Convert a stored label to the user's label values. Ignored voxels become background."""
    validate_class_indices(mask, dataset)
    lookup_table = np.zeros(IGNORE + 1, np.int64)
    lookup_table[: len(dataset.classes)] = [label_class.value for label_class in dataset.classes]
    values = [int(lookup_table[index]) for index in mask.name_by_value if index != IGNORE]
    return replace(mask, name_by_value=dict.fromkeys(values), run_values=lookup_table[mask.run_values])


def validate_class_indices(mask: RunLengthMask, dataset: Dataset) -> None:
    """Raise a ``UserError`` if ``mask`` holds a value that is neither ``IGNORE`` nor a class index."""
    if unknown_values := mask.name_by_value.keys() - {*range(len(dataset.classes)), IGNORE}:
        raise UserError(
            f"{mask.path} holds the value {min(unknown_values)}, which is not a class index of "
            f"{dataset.root}.\nKeep labels with your own values outside the dataset directory."
        )


def _is_dataset(root: Path) -> bool:
    """Decathlon and nnU-Net directories also have a ``dataset.json``, but without ``format_version``."""
    return (root / MANIFEST).is_file() and b'"format_version"' in (root / MANIFEST).read_bytes()
