"""Pairing labels with the scans or the predictions of the same case. Does not import torch."""

from monai_semiseg.pairing.matcher import get_relative_directories
from monai_semiseg.pairing.predictions import MaskPair, pair_predictions_with_references
from monai_semiseg.pairing.scans import LabeledScan, pair_scans_with_labels

__all__ = [
    "LabeledScan",
    "MaskPair",
    "get_relative_directories",
    "pair_predictions_with_references",
    "pair_scans_with_labels",
]
