"""Writing the files of one case."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from nibabel.orientations import apply_orientation, io_orientation
from PIL import Image

from monai_semiseg.dataset.cases import CaseData, NewCase
from monai_semiseg.dataset.classes import Segment
from monai_semiseg.dataset.conversion_warnings import record_warnings, redact_warnings
from monai_semiseg.dataset.manifest import DIRECTORY_SUFFIX, IGNORE, Case, Split
from monai_semiseg.dataset.scribbles import LabelStyle, classify_label
from monai_semiseg.errors import UserError
from monai_semiseg.files import compute_file_hash
from monai_semiseg.io import Grid, write_nifti


@dataclass(frozen=True)
class StagedCase:
    """A case whose image is written. Until the classes are known, its label holds indices into ``segments``.

    Attributes:
        location: the source scan, for messages.
        has_source_label: also true for an unlabeled case whose label was withheld.
    """

    split: Split
    case: Case
    grid: Grid
    channel_count: int
    is_2d_image: bool
    modality: str | None
    location: str
    has_source_label: bool
    segments: list[Segment]
    background_voxel_count: int
    label_style: LabelStyle


def stage_case(
    new_case: NewCase, root: Path, ignore: int | None, detect_scribbles: bool
) -> StagedCase | None:
    """Load a case, write its image and stage its label. Return None if it is held out and has no label."""
    with record_warnings() as warnings:
        data = new_case.load()
    name = new_case.name
    image = data.image if data.image.ndim == 4 else data.image[None]
    label = None if new_case.split == "unlabeled" else data.label
    if new_case.split == "training" and label is None:
        raise UserError(f"The training case {name} has no label.")
    if new_case.split != "unlabeled" and label is None:
        return None
    for array in (image[0], label):
        if array is not None and array.shape != tuple(data.grid.shape):
            raise UserError(
                f"The image and label of {name} must have the shape {data.grid.shape}; one has {array.shape}."
            )

    suffix = DIRECTORY_SUFFIX[new_case.split]
    segments: list[Segment] = []
    background_voxel_count, label_path, label_style = 0, None, LabelStyle.SOLID
    if label is not None:
        label_path = f"labels{suffix}/{name}{'.png' if data.is_2d_image else '.nii.gz'}"
        indices, segments = _index_segments(name, label, data, ignore)
        np.savez_compressed(_get_staged_label_path(root, name), label=indices)
        background_voxel_count = indices.size - int(np.count_nonzero(indices))
        if detect_scribbles and indices.max() != IGNORE:
            label_style = classify_label(image, indices, data.grid)

    stored_image = _cast_to_smallest_dtype(image)
    image_path = f"images{suffix}/{name}{_select_extension(stored_image, data.is_2d_image)}"
    _write_array(stored_image, data.grid, root / image_path)
    case = Case(
        **new_case.get_record_fields(),
        image=image_path,
        label=label_path,
        digest=_hash_voxels(stored_image, data.grid),
        identifying=new_case.identifying,
        warnings=redact_warnings(warnings, data),
    )
    return StagedCase(
        split=new_case.split,
        case=case,
        grid=data.grid,
        channel_count=len(image),
        is_2d_image=data.is_2d_image,
        modality=data.modality,
        location=str(data.source.location) if data.source else name,
        has_source_label=data.label is not None,
        segments=segments,
        background_voxel_count=background_voxel_count,
        label_style=label_style,
    )


def discard_case(staged: StagedCase, root: Path) -> None:
    """Delete the files that :func:`stage_case` wrote."""
    (root / staged.case.image).unlink()
    _get_staged_label_path(root, staged.case.name).unlink(missing_ok=True)


def write_label(job: tuple[StagedCase, list[int]], root: Path, class_count: int) -> Case:
    """Write a staged label, given the class index of each of its segments, and return the completed case."""
    staged, class_indices = job
    lookup_table = np.full(IGNORE + 1, IGNORE, np.uint8)
    lookup_table[: len(class_indices) + 1] = [0, *class_indices]
    staged_path, path = _get_staged_label_path(root, staged.case.name), root / str(staged.case.label)
    with np.load(staged_path) as arrays:
        _write_array(lookup_table[arrays["label"]][None], staged.grid, path)
    staged_path.unlink()
    voxel_counts = [staged.background_voxel_count] + [0] * (class_count - 1)
    for segment, class_index in zip(staged.segments, class_indices, strict=True):
        voxel_counts[class_index] += segment.voxels
    return staged.case.model_copy(
        update={"voxels": tuple(voxel_counts), "label_sha256": compute_file_hash(path)}
    )


def compute_image_hash(image: np.ndarray, grid: Grid) -> str:
    """Return the :attr:`Case.digest` of a ``(C, X, Y, Z)`` image."""
    return _hash_voxels(_cast_to_smallest_dtype(image), grid)


def _get_staged_label_path(root: Path, name: str) -> Path:
    return root / f"{name}.npz"


def _index_segments(
    name: str, label: np.ndarray, data: CaseData, ignore: int | None
) -> tuple[np.ndarray, list[Segment]]:
    """Return ``label`` as 1-based indices into its segments or ``IGNORE``, and the segments."""
    foreground = label != 0
    values, inverse, counts = np.unique(label[foreground], return_inverse=True, return_counts=True)
    if len(values) >= IGNORE or (values != np.round(values)).any() or (values[values != ignore] < 0).any():
        raise UserError(
            f"The label of {name} holds {len(values)} values from {values[0]:g} to {values[-1]:g}. "
            f"A label has fewer than {IGNORE} distinct non-negative integers. Check that it is not an image "
            "or a probability map; if a negative value marks unannotated voxels, pass it to --ignore."
        )
    is_segment = values != ignore
    indices = np.zeros(label.shape, np.uint8)
    indices[foreground] = np.where(is_segment, np.cumsum(is_segment), IGNORE)[inverse]
    segments = [
        Segment(name, value, int(count), data.names.get(value), data.colors.get(value), data.colors.get(0))
        for value, count in zip(map(int, values[is_segment]), counts[is_segment], strict=True)
    ]
    return indices, segments


def _cast_to_smallest_dtype(image: np.ndarray) -> np.ndarray:
    """Return ``image`` in the smallest dtype that represents it exactly."""
    minimum, maximum = image.min(), image.max()
    for dtype in (np.uint8, np.int16, np.uint16):
        if np.iinfo(dtype).min <= minimum and maximum <= np.iinfo(dtype).max:
            converted = image.astype(dtype)
            if np.array_equal(converted, image):
                return converted
            break
    return image.astype(np.float32, copy=False)


def _select_extension(image: np.ndarray, is_2d_image: bool) -> str:
    if is_2d_image and len(image) in (1, 3) and image.dtype == np.uint8:
        return ".png"
    return ".tiff" if is_2d_image and len(image) == 1 else ".nii"


def _write_array(array: np.ndarray, grid: Grid, path: Path) -> None:
    path.parent.mkdir(exist_ok=True)
    if path.suffix in (".png", ".tiff"):
        rows = array[..., 0].T.astype(np.uint8 if path.suffix == ".png" else np.float32)
        Image.fromarray(rows[..., 0] if len(array) == 1 else rows).save(path, compress_level=1)
    else:
        write_nifti(array, grid, path)


def _hash_voxels(image: np.ndarray, grid: Grid) -> str:
    hasher = hashlib.sha256()
    for channel in image:
        for plane in apply_orientation(channel, io_orientation(grid.affine)).T:
            hasher.update(plane.tobytes())
    return hasher.hexdigest()[:32]
