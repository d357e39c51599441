"""The one CT detector, for an array, a scan and a dataset."""

import numpy as np

from monai_semiseg.dataset.dataset import Dataset
from monai_semiseg.dataset.sampling import sample_cases, sample_voxels
from monai_semiseg.io import Scan

_VOTING_CASES = 3


def has_hounsfield_units(values: np.ndarray) -> bool:
    """Return whether ``values`` have air near -1000, tissue near 0, and nothing below a scanner's padding."""
    sample = sample_voxels(values)
    air_fraction, tissue_fraction = (sample < -800).mean(), (np.abs(sample) < 300).mean()
    return bool(air_fraction > 0.005 and tissue_fraction > 0.03 and sample.min() > -3100)


def looks_like_ct(scan: Scan) -> bool:
    """Return whether the first channel of ``scan`` is CT, by its header or else by its values."""
    if scan.modality or scan.is_2d_image:
        return scan.modality == "CT"
    return has_hounsfield_units(scan.data[0])


def is_ct_dataset(dataset: Dataset) -> bool:
    """Return whether the first channel is CT, by the manifest or else by a majority of three scans."""
    if dataset.modalities[0] in ("CT", "MR") or dataset.has_2d_images:
        return dataset.modalities[0] == "CT"
    cases = (sample_cases(dataset.training) + sample_cases(dataset.unlabeled))[:_VOTING_CASES]
    votes: list[bool] = []
    for case in cases:
        votes.append(looks_like_ct(dataset.read_image(case)))
        if 2 * votes.count(votes[-1]) > len(cases):
            return votes[-1]
    return False
