"""LA 2018: the left atrium in gadolinium-enhanced MR."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from data_prep.converters.benchmark import Benchmark, make_class_table
from data_prep.converters.loading import (
    binarize_label,
    compute_bounding_box,
    crop_to_mask,
    list_matching_files,
    load_h5,
    load_pair,
    make_not_found_error,
    normalize_z_score,
)
from monai_semiseg.dataset import CaseData, NewCase
from monai_semiseg.io import Grid

SPACING = (0.625, 0.625, 0.625)
PATCH = np.array([112, 112, 80])
MARGIN = np.array([15, 15, 7])


def find_cases(source: Path) -> Benchmark:
    """Find ``<ID>/mri_norm2.h5``, or else ``<ID>/lgemri.nrrd`` with ``laendo.nrrd``."""
    cases = {
        path.parent.name: NewCase(path.parent.name, "training", partial(_load_raw, path))
        for path in list_matching_files(source, "lgemri.nrrd")
    }
    for path in list_matching_files(source, "mri_norm2.h5"):
        cases[path.parent.name] = NewCase(path.parent.name, "training", partial(_load_preprocessed, path))
    if not cases:
        raise make_not_found_error(source, "<ID>/mri_norm2.h5 or <ID>/lgemri.nrrd")
    return Benchmark(
        "la",
        list(cases.values()),
        make_class_table("left atrium"),
        ["MR"],
        parse_listed_name=_parse_listed_name,
    )


def _parse_listed_name(listed_name: str) -> str:
    return listed_name.removesuffix("/mri_norm2.h5")


def _load_preprocessed(path: Path) -> CaseData:
    return binarize_label(load_h5(path, SPACING))


def _load_raw(path: Path) -> CaseData:
    label_path = path.with_name("laendo.nrrd")
    data = normalize_z_score(binarize_label(load_pair(path, label_path)))
    if np.allclose(data.grid.spacing, 1):  # a header without the scanner's spacing
        data = replace(data, grid=Grid(data.grid.shape, data.grid.affine @ np.diag([*SPACING, 1.0])))
    label = np.asarray(data.label)
    low, high = compute_bounding_box(label, str(label_path))
    padding = np.maximum(PATCH - (high - low), 0) // 2
    return crop_to_mask(data, label, MARGIN + padding, str(label_path))
