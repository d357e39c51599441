"""Finding, loading and cropping files: the parts that converters share."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np

from monai_semiseg.console import log
from monai_semiseg.dataset import CaseData
from monai_semiseg.errors import UserError
from monai_semiseg.io import Grid, ScanSource, read_mask, read_scan


def list_matching_files(source: Path, *patterns: str) -> list[Path]:
    """Return the files under ``source`` that match a pattern, without hidden ones such as ``._x.nii.gz``."""
    if not source.is_dir():
        raise UserError(f"{source} is not a directory. Give the directory that the download unpacks to.")
    paths = {path for pattern in patterns for path in source.rglob(pattern) if path.is_file()}
    return sorted(
        path for path in paths if not any(p.startswith(".") for p in path.relative_to(source).parts)
    )


def find_nifti(stem: Path) -> Path | None:
    """Return ``stem.nii.gz`` or ``stem.nii``, whichever exists."""
    return next(filter(Path.is_file, (Path(f"{stem}.nii.gz"), Path(f"{stem}.nii"))), None)


def make_not_found_error(source: Path, expected: str) -> UserError:
    return UserError(f"{source} holds no {expected}. Give the directory that the download unpacks to.")


def load_pair(image: Path | ScanSource, label: Path | None) -> CaseData:
    """Load an image, and its label on the image's grid. Segment names are dropped: classes go by value."""
    scan = read_scan(image)
    return replace(
        CaseData.from_scan(scan, read_mask(label, on=scan) if label else None), names={}, colors={}
    )


def load_h5(path: Path, spacing: Sequence[float], zyx: bool = False) -> CaseData:
    """Load a preprocessed HDF5 case, which has no geometry. ``zyx`` reverses its axes."""
    try:
        with h5py.File(path) as file:
            shape = file["image"].shape
            if len(shape) != 3:
                raise UserError(f"{path} holds an image of shape {shape}. Give the files of whole volumes.")
            grid = Grid(shape[::-1] if zyx else shape, np.diag([*spacing, 1.0]))
            image = np.asarray(file["image"], np.float32)
            label = np.asarray(file["label"]) if "label" in file else None
    except (OSError, KeyError, RuntimeError) as error:
        raise UserError(f"{path} is not an HDF5 file with an `image` ({error}). Download it again.") from None
    if not np.isfinite(image).all():
        log.warning("%s has NaN or infinite voxels; they are set to 0.", path)
        image = np.nan_to_num(image, posinf=0, neginf=0)
    if zyx:
        image, label = image.T, None if label is None else label.T
    return CaseData(image[None], grid, label, source=ScanSource(path.stem, (path,)))


def binarize_label(data: CaseData) -> CaseData:
    """Map every value above 0 to class 1."""
    return data if data.label is None else replace(data, label=(data.label > 0).astype(np.uint8))


def normalize_z_score(data: CaseData, mask: np.ndarray | None = None) -> CaseData:
    """Z-score the image, with the statistics of the voxels in ``mask`` if it is given."""
    sample = data.image if mask is None else data.image[mask]
    mean, deviation = float(sample.mean(dtype=np.float64)), float(sample.std(dtype=np.float64))
    return replace(data, image=(data.image - mean) / (deviation or 1.0))


def crop_to_mask(data: CaseData, mask: np.ndarray, margin: Sequence[int], name: str) -> CaseData:
    """Crop to the bounding box of ``mask`` plus ``margin``, preserving world coordinates."""
    low, high = compute_bounding_box(mask, name)
    low, high = np.maximum(low - margin, 0), np.minimum(high + margin, mask.shape)
    box = tuple(map(slice, low, high, strict=True))
    affine = np.array(data.grid.affine)
    affine[:3, 3] += affine[:3, :3] @ low
    image = data.image[(slice(None), *box)]
    label = None if data.label is None else data.label[box]
    return replace(
        data,
        image=image,
        label=label,
        grid=replace(data.grid, shape=image.shape[1:], affine=affine, itk_affine=None),
    )


def compute_bounding_box(mask: np.ndarray, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the first index, and one past the last, of the non-zero voxels on each axis."""
    if not mask.any():
        raise UserError(f"{name} is empty, so there is no bounding box to crop to. Download it again.")
    nonzero_indices = [np.flatnonzero(mask.any(axis=tuple({0, 1, 2} - {axis}))) for axis in range(3)]
    return np.array([indices[0] for indices in nonzero_indices]), np.array(
        [indices[-1] + 1 for indices in nonzero_indices]
    )
