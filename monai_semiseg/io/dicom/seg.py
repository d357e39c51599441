"""Reading DICOM SEG: binary, label map, or fractional with only the values 0 and the maximum."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from highdicom.color import CIELabColor
from pydicom import Dataset

from monai_semiseg.errors import UserError
from monai_semiseg.io.dicom.frames import Frame, read_frames
from monai_semiseg.io.dicom.headers import get_frame_count, get_frame_value, get_functional_groups, get_text
from monai_semiseg.io.dicom.pixels import decode_pixels
from monai_semiseg.io.dicom.stack import Stack, build_stack, compute_plane_indices, find_nearest_planes
from monai_semiseg.io.grid import Grid
from monai_semiseg.io.segments import Segment
from monai_semiseg.io.types import Color

_SLICE_TOLERANCE = 0.25
"""The fraction of a voxel by which a frame may miss a slice of its series."""


def read_segments(path: Path, dataset: Dataset, source: Stack | None) -> tuple[list[Segment], Grid]:
    """Return the segments and their grid: that of ``source`` if the frames are its slices, else their own."""
    frames = read_frames(path, dataset)
    if not all(frame.has_position and frame.is_parallel_to(frames[0]) for frame in frames):
        raise UserError(
            f"{path} has frames that have no position or are not parallel.\nExport it as NIfTI or NRRD."
        )
    slice_indices = _match_source_slices(frames, source) if source else None
    if source and slice_indices is not None:
        stack, is_omitted = source, np.zeros(source.grid.shape[2], dtype=bool)
    else:
        slice_indices = compute_plane_indices(frames)
        stack, is_omitted = _build_own_stack(path, dataset, frames, slice_indices)
    read_pixels = _make_frame_reader(path, dataset)
    is_label_map = get_text(dataset, "SegmentationType") == "LABELMAP"
    frame_indices_by_segment = defaultdict(list)
    for index in range(len(frames)):
        groups = get_functional_groups(dataset, index)
        number = get_frame_value(dataset, groups, "SegmentIdentificationSequence", "ReferencedSegmentNumber")
        frame_indices_by_segment[number].append(index)
    if None in frame_indices_by_segment and not is_label_map:
        raise ValueError("a frame has no ReferencedSegmentNumber")

    def load_mask(segment_number: int) -> np.ndarray:
        slices = np.zeros(stack.shape, dtype=bool, order="F")
        for index in range(len(frames)) if is_label_map else frame_indices_by_segment[segment_number]:
            pixels = read_pixels(index).T
            slices[..., slice_indices[index]] |= pixels == segment_number if is_label_map else pixels > 0
        mask = stack.resample_to_grid(slices)
        mask[..., is_omitted] = False
        return mask

    segments = []
    for item in dataset.SegmentSequence:
        number = int(item.SegmentNumber)
        name = get_text(item, "SegmentLabel") or get_text(item, "SegmentDescription") or f"Segment {number}"
        if number:  # 0 is a label map's background
            segments.append(Segment(name, number, _read_color(item), partial(load_mask, number)))
    return segments, stack.grid


def _match_source_slices(frames: Sequence[Frame], source: Stack) -> np.ndarray | None:
    """Return each frame's slice index in ``source``, or None if any frame is not one of its slices."""
    indices = source.compute_slice_indices(np.array([frame.origin for frame in frames]))
    slice_indices = np.rint(indices[:, 2]).astype(int)
    is_aligned = np.abs(indices - np.outer(slice_indices, (0, 0, 1))).max() <= _SLICE_TOLERANCE
    is_in_range = slice_indices.min() >= 0 and slice_indices.max() < len(source.frames)
    return (
        slice_indices if is_aligned and is_in_range and frames[0].is_parallel_to(source.frames[0]) else None
    )


def _build_own_stack(
    path: Path, dataset: Dataset, frames: Sequence[Frame], plane_indices: np.ndarray
) -> tuple[Stack, np.ndarray]:
    """Return the stack of the distinct planes, and which planes of its grid were omitted as empty."""
    distinct_frames = [frames[index] for index in np.unique(plane_indices, return_index=True)[1].tolist()]
    groups = get_functional_groups(dataset, 0)
    has_stated_spacing = get_frame_value(dataset, groups, "PixelMeasuresSequence", "SpacingBetweenSlices")
    # SliceThickness may differ from the slice spacing, so it is used only for fewer than 3 planes.
    nominal_spacing = frames[0].slice_spacing if has_stated_spacing or len(distinct_frames) < 3 else None
    stack = build_stack(path, distinct_frames, nominal_spacing)
    positions = stack.origin_indices[:, 2]
    spacing = 1.0 if (positions == np.rint(positions)).all() else float(np.median(np.diff(positions)))
    return stack, find_nearest_planes(positions, stack.grid.shape[2], spacing) < 0


def _make_frame_reader(path: Path, dataset: Dataset) -> Callable[[int], np.ndarray]:
    """Return a function from a frame index to ``(rows, columns)``. Bits stay packed until a frame is read."""
    shape = (int(dataset.Rows), int(dataset.Columns))
    if dataset.BitsAllocated == 1 and not dataset.file_meta.TransferSyntaxUID.is_compressed:
        packed, pixel_count = np.frombuffer(dataset.PixelData, dtype=np.uint8), shape[0] * shape[1]
        if 8 * len(packed) < pixel_count * get_frame_count(dataset):
            raise ValueError("it is shorter than its header says")

        def unpack_frame(index: int) -> np.ndarray:
            byte_offset, bit_offset = divmod(index * pixel_count, 8)
            bits = np.unpackbits(packed[byte_offset : byte_offset + pixel_count // 8 + 2], bitorder="little")
            return bits[bit_offset : bit_offset + pixel_count].reshape(shape)

        return unpack_frame
    pixels = decode_pixels(path, dataset).reshape(-1, *shape)
    is_fractional = get_text(dataset, "SegmentationType") == "FRACTIONAL"
    if is_fractional and ((pixels > 0) & (pixels < pixels.max())).any():
        raise UserError(f"{path} holds fractions, so it is a probability map, not a label.\nThreshold it.")
    return pixels.__getitem__


def _read_color(segment: Dataset) -> Color | None:
    stored = segment.get("RecommendedDisplayCIELabValue")
    if not stored:
        return None
    return CIELabColor.from_dicom_value(list(stored)).to_rgb(clip=True)
