"""NIH Pancreas-CT, as MC-Net or CoraNet prepares it."""

import re
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from scipy.ndimage import affine_transform

from data_prep.converters.benchmark import Benchmark, make_class_table
from data_prep.converters.loading import (
    binarize_label,
    compute_bounding_box,
    crop_to_mask,
    list_matching_files,
    load_h5,
    make_not_found_error,
    normalize_z_score,
)
from monai_semiseg.console import log
from monai_semiseg.dataset import CaseData, NewCase
from monai_semiseg.errors import UserError
from monai_semiseg.io import Grid, Mask, Scan, read_mask, read_scan, resample_mask

WINDOW = (-125.0, 275.0)
MARGIN = 25
_FLIP_AXES = {
    "voxel for voxel": (),
    "with its slices reversed": (2,),
    "with its rows reversed": (1,),
    "with its rows and slices reversed": (1, 2),
}
_LABEL = re.compile(r"label\d+\.nii(\.gz)?")
_SCAN = re.compile(r"PANCREAS_\d+(\.nii(\.gz)?)?", re.IGNORECASE)


def find_cases(source: Path, protocol: str) -> Benchmark:
    """Find ``PANCREAS_00NN`` (DICOM or NIfTI) with ``label00NN.nii.gz``, or else ``*00NN*.h5``."""
    labels = {
        _normalize_case_name(path.name): path
        for path in list_matching_files(source, "label*")
        if _LABEL.fullmatch(path.name)
    }
    scans: dict[str, Path] = {}
    for path in sorted(source.rglob("*")):
        if _SCAN.fullmatch(path.name):
            scans.setdefault(_normalize_case_name(path.name), path)
    cases = []
    for name, path in scans.items():
        if name not in labels:
            raise UserError(f"{path} has no label{name[-4:]}.nii.gz. Unpack the labels anywhere in {source}.")
        cases.append(NewCase(name, "training", partial(_load_raw, path, labels[name], protocol)))
    if not cases:
        preprocessed_paths = list_matching_files(source, "*[0-9]*.h5")
        cases = [
            NewCase(_normalize_case_name(path.stem), "training", partial(_load_preprocessed, path))
            for path in preprocessed_paths
        ]
    if not cases:
        raise make_not_found_error(source, "PANCREAS_00NN directories or .h5 files")
    # The values are no longer Hounsfield units, so nothing downstream may take them for "CT".
    return Benchmark(
        "pancreas",
        cases,
        make_class_table("pancreas"),
        ["normalised CT"],
        test_fraction=20 / 82,
        parse_listed_name=_normalize_case_name,
    )


def _normalize_case_name(text: str) -> str:
    """``PANCREAS_0007``, ``label0007.nii.gz``, ``image0007_norm`` and ``0007.h5`` are all ``image0007``."""
    match = re.search(r"\d+", text)
    return f"image{int(match[0]):04d}" if match else text


def _load_preprocessed(path: Path) -> CaseData:
    return binarize_label(load_h5(path, (1.0, 1.0, 1.0)))


def _load_raw(image: Path, label_path: Path, protocol: str) -> CaseData:
    scan = read_scan(image)
    np.clip(scan.data, *WINDOW, out=scan.data)
    mask = read_mask(label_path)
    compute_bounding_box(mask.data, str(label_path))
    label = _align_label(scan, mask) > 0
    data = CaseData(scan.data, scan.grid, label, source=scan.source, label_path=label_path)
    source_margin = np.ceil((MARGIN + 2) / np.array(scan.grid.spacing)).astype(int)
    data = _resample_to_1mm(crop_to_mask(data, label, source_margin.tolist(), str(label_path)))
    data = crop_to_mask(data, np.asarray(data.label), [MARGIN] * 3, str(label_path))
    if protocol == "mcnet":
        return normalize_z_score(data)
    return replace(data, image=(data.image - data.image.min()) / (np.ptp(data.image) or 1))


def _align_label(scan: Scan, mask: Mask) -> np.ndarray:
    """Return the label on the scan's grid.

    A label's header need not follow the DICOM series, nor its slices their order. So where the shapes agree
    but the positions do not, each order is tried, and the one that covers the most uniform tissue wins.
    """
    has_same_center = np.linalg.norm(mask.grid.center - scan.grid.center) < max(scan.grid.spacing)
    if has_same_center or mask.grid.shape != scan.grid.shape:
        return resample_mask(mask, scan.grid, scan.source.location).data
    candidates = {orientation: np.flip(mask.data, axes) for orientation, axes in _FLIP_AXES.items()}
    orientation = min(
        candidates, key=lambda orientation: float(scan.data[0][candidates[orientation] > 0].std())
    )
    log.warning(
        "%s is not aligned by its header; it fits best %s. Review the contact sheet.", mask.path, orientation
    )
    return candidates[orientation]


def _resample_to_1mm(data: CaseData) -> CaseData:
    step = 1 / np.array(data.grid.spacing)
    shape = tuple(int(size) for size in np.floor((np.array(data.grid.shape) - 1) / step + 1e-6) + 1)

    def resample_array(array: np.ndarray) -> np.ndarray:
        return affine_transform(array.astype(np.float32), step, output_shape=shape, order=1, mode="nearest")

    label = (resample_array(np.asarray(data.label)) >= 0.5).astype(np.uint8)
    grid = Grid(shape, data.grid.affine @ np.diag([*step, 1]))
    return replace(data, image=resample_array(data.image[0])[None], grid=grid, label=label)
