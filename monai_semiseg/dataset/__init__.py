"""Datasets: self-contained directories of scans and labels, described by ``dataset.json``."""

from monai_semiseg.dataset.cases import CaseData, NewCase
from monai_semiseg.dataset.dataset import Dataset
from monai_semiseg.dataset.leakage import validate_trainable
from monai_semiseg.dataset.manifest import IGNORE, Case, Split
from monai_semiseg.dataset.writer import create_dataset

__all__ = [
    "IGNORE",
    "Case",
    "CaseData",
    "Dataset",
    "NewCase",
    "Split",
    "create_dataset",
    "validate_trainable",
]
