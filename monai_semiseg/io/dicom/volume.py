"""Reading the voxels of a DICOM volume."""

from collections import defaultdict

import numpy as np
from pydicom import Dataset
from pydicom.pixels import apply_color_lut, apply_modality_lut

from monai_semiseg.console import log
from monai_semiseg.io.dicom.frames import Frame, read_frames
from monai_semiseg.io.dicom.headers import get_text, open_dataset
from monai_semiseg.io.dicom.pixels import decode_pixels
from monai_semiseg.io.dicom.stack import Stack, build_stack
from monai_semiseg.io.size_limits import validate_memory
from monai_semiseg.io.types import Raster, ScanSource


def read_stack(source: ScanSource) -> Stack:
    """Read the slice geometry from the headers."""
    frames_by_file = []
    for path in source.paths:
        with open_dataset(path) as dataset:
            frames_by_file.append(read_frames(path, dataset))
    frames = [frames_by_file[file_index][frame_index] for file_index, frame_index in source.frames]
    return build_stack(source.location, frames)


def read_volume(source: ScanSource) -> Raster:
    """Read the volume in real-world values on a regular grid, with its :class:`Stack` as the header."""
    stack = read_stack(source)
    validate_memory(source.location, stack.grid.shape, np.dtype(np.float32).itemsize)
    _log_geometry(source, stack)
    slice_indices_by_path = defaultdict(list)
    for slice_index, frame in enumerate(stack.frames):
        slice_indices_by_path[frame.path].append(slice_index)
    slices = None
    for path, slice_indices in slice_indices_by_path.items():
        with open_dataset(path, pixels=True) as dataset:
            modality = get_text(dataset, "Modality") or None
            stored = _read_stored_values(dataset, stack.frames[slice_indices[0]])
            for slice_index in slice_indices:
                frame = stack.frames[slice_index]
                plane = _apply_rescale(dataset, stored[frame.index], frame)
                if slices is None:
                    slices = np.empty((len(stack.frames), *plane.shape), dtype=np.float32)
                slices[slice_index] = plane.reshape(slices.shape[1:])
    assert slices is not None
    data = (
        slices.T if stack.is_regular else np.stack([stack.resample_to_grid(channel) for channel in slices.T])
    )
    return Raster(data, stack.grid, stack, modality, stack.frames[0].has_position)


def _read_stored_values(dataset: Dataset, frame: Frame) -> np.ndarray:
    """Return ``(frames, rows, columns, samples)``, with a palette applied and MONOCHROME1 inverted."""
    pixels = decode_pixels(frame.path, dataset)
    interpretation = get_text(dataset, "PhotometricInterpretation")
    if interpretation == "PALETTE COLOR":
        pixels = apply_color_lut(pixels, dataset)
    elif interpretation == "MONOCHROME1":
        range_sum = -1 if dataset.PixelRepresentation else 2**dataset.BitsStored - 1
        pixels = range_sum - pixels.astype(np.float32)
    sample_count = 3 if interpretation == "PALETTE COLOR" else int(dataset.get("SamplesPerPixel") or 1)
    return pixels.reshape(-1, *frame.size[::-1], sample_count)


def _apply_rescale(dataset: Dataset, stored: np.ndarray, frame: Frame) -> np.ndarray:
    if dataset.get("ModalityLUTSequence"):
        return apply_modality_lut(stored.astype(np.int32), dataset)
    slope, intercept = frame.rescale
    return stored.astype(np.float32) * slope + intercept


def _log_geometry(source: ScanSource, stack: Stack) -> None:
    first = stack.frames[0]
    if not first.has_position and len(stack.frames) > 1:
        log.warning(
            "%s gives no slice positions. Its frames are stacked in order, with a spacing of %s.",
            *(source.location, "×".join(f"{step:.3g}" for step in stack.grid.spacing)),
        )
    if stack.is_regular:
        return
    gaps = np.diff([frame.origin @ first.normal for frame in stack.frames])
    for index, gap in enumerate(gaps):
        nearby_gaps = np.r_[gaps[max(index - 2, 0) : index], gaps[index + 1 : index + 3]]
        similar_count = np.sum(np.abs(nearby_gaps - gap) < 0.1 * gap)
        if len(nearby_gaps) and gap > 1.5 * np.median(nearby_gaps) and similar_count < 2:
            log.warning(
                "%s has a gap of %.3g mm between %s and %s, where %.3g mm is usual: a slice may be missing.",
                *(source.location, gap, stack.frames[index].path.name, stack.frames[index + 1].path.name),
                np.median(nearby_gaps),
            )
    log.info(
        "%s has unevenly spaced slices (gaps of %.3g to %.3g mm). They keep their true positions on a "
        "regular grid of %d slices.",
        *(source.location, gaps.min(), gaps.max(), stack.grid.shape[2]),
    )
