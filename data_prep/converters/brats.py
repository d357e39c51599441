"""BraTS: the whole tumor in FLAIR."""

import re
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from data_prep.converters.benchmark import Benchmark, make_class_table
from data_prep.converters.loading import (
    binarize_label,
    crop_to_mask,
    find_nifti,
    list_matching_files,
    load_h5,
    load_pair,
    make_not_found_error,
    normalize_z_score,
)
from monai_semiseg.dataset import CaseData, NewCase

_FLAIR = re.compile(r"(.+)_flair\.nii(\.gz)?")
CLIP_PERCENTILE = 99.9


def find_cases(source: Path) -> Benchmark:
    """Find ``<name>_flair.nii[.gz]`` with ``<name>_seg``, or else ``<name>.h5``."""
    cases = []
    for path in list_matching_files(source, "*_flair.nii*"):
        if match := _FLAIR.fullmatch(path.name):
            label = find_nifti(path.with_name(f"{match[1]}_seg"))
            cases.append(
                NewCase(match[1], "training" if label else "unlabeled", partial(_load_raw, path, label))
            )
    if not cases:
        cases = [
            NewCase(path.stem, "training", partial(_load_preprocessed, path))
            for path in list_matching_files(source, "*.h5")
        ]
    if not cases:
        raise make_not_found_error(source, "<name>_flair.nii.gz or <name>.h5")
    return Benchmark(
        "brats",
        cases,
        make_class_table("whole tumour"),
        ["MR"],
        validation_fraction=25 / 335,
        test_fraction=60 / 335,
    )


def _load_preprocessed(path: Path) -> CaseData:
    return binarize_label(load_h5(path, (1.0, 1.0, 1.0), zyx=True))


def _load_raw(image: Path, label: Path | None) -> CaseData:
    data = binarize_label(load_pair(image, label))
    data = crop_to_mask(data, data.image[0] != 0, (0, 0, 0), str(image))
    brain = data.image != 0
    clip_value = np.float32(np.percentile(data.image[brain], CLIP_PERCENTILE))
    return normalize_z_score(replace(data, image=np.minimum(data.image, clip_value)), mask=brain)
