"""Rendering masks on their scan: a prediction as a translucent fill, a reference as a boundary line."""

import numpy as np
from nibabel.orientations import io_orientation
from PIL import Image

from monai_semiseg.dataset import IGNORE
from monai_semiseg.dataset.modality import has_hounsfield_units
from monai_semiseg.evaluation.palette import get_class_color
from monai_semiseg.evaluation.slice_selection import select_slices
from monai_semiseg.io import Grid

_FILL_OPACITY = 0.45
_PANEL_GAP_PIXELS = 4
_SOFT_TISSUE_WINDOW = (-200, 300)
"""In Hounsfield units. A percentile window would leave the soft tissue of a CT without contrast."""
_HATCH_PERIOD_PIXELS = 8
_HATCH_GRAY_LEVEL = 160


def render_overlay(
    image: np.ndarray,
    grid: Grid,
    prediction: np.ndarray | None = None,
    reference: np.ndarray | None = None,
    *,
    size: int = 320,
    views: int = 3,
    ignore: int | None = IGNORE,
) -> Image.Image:
    """Render up to ``views`` slices of a ``(C, X, Y, Z)`` image in a row, each within ``size`` pixels square.

    The masks hold class indices and have the shape ``(X, Y, Z)``. Slices are in radiological orientation.
    Voxels where ``reference`` equals ``ignore`` are hatched.
    """
    for array in (image[0], prediction, reference):
        if array is not None and array.shape != tuple(grid.shape):
            raise ValueError(f"The array shape {array.shape} differs from the grid shape {tuple(grid.shape)}")
    is_rgb = len(image) == 3 and grid.shape[2] == 1
    show_errors = prediction is not None and reference is not None
    axis_order, flipped_axes = _get_display_orientation(grid)
    spacing = np.asarray(grid.spacing, dtype=float)[axis_order]

    def reorient_array(array: np.ndarray | None) -> np.ndarray:
        array = np.zeros(grid.shape, np.uint8) if array is None else array
        return np.flip(array.transpose(axis_order), flipped_axes)

    channels = [reorient_array(channel) for channel in (image if is_rgb else image[:1])]
    prediction, reference = reorient_array(prediction), reorient_array(reference)
    slices = select_slices(prediction, reference, spacing, views, ignore, show_errors)
    extents = [np.delete(spacing * prediction.shape, axis) for axis, _ in slices]
    aspect_ratios = [horizontal / vertical for vertical, horizontal in extents]
    height = max(round(size / max(np.mean(aspect_ratios), 1)), 1)
    panels = []
    for (axis, index), aspect_ratio in zip(slices, aspect_ratios, strict=True):
        plane = tuple(index if other == axis else slice(None) for other in range(3))
        width = max(round(min(height * aspect_ratio, size * len(slices))), 1)
        pixels = _render_slice([channel[plane] for channel in channels], (width, height))
        _draw_prediction(pixels, _resize_mask(prediction[plane], (width, height)))
        _draw_reference(pixels, _resize_mask(reference[plane], (width, height)), ignore)
        panels += [np.zeros((height, _PANEL_GAP_PIXELS, 3), np.uint8), pixels]
    return Image.fromarray(np.hstack(panels[1:]))


def _get_display_orientation(grid: Grid) -> tuple[list[int], tuple[int, ...]]:
    """Return the axis order, and the axes to flip after it, that point to inferior, posterior and left.

    A slice across any axis is then the rows and columns of a radiological view.
    """
    if grid.shape[2] == 1 and np.allclose(grid.affine, np.eye(4)):
        return [2, 1, 0], ()
    world_axes, directions = io_orientation(grid.affine).T
    axis_order = np.argsort(world_axes)[::-1].tolist()
    return axis_order, tuple(index for index, axis in enumerate(axis_order) if directions[axis] > 0)


def _render_slice(channels: list[np.ndarray], size: tuple[int, int]) -> np.ndarray:
    """Convert one grayscale or three RGB planes to a ``(height, width, 3)`` uint8 array."""
    stride = max(min(channels[0].shape[1] // size[0], channels[0].shape[0] // size[1]) // 2, 1)
    planes = np.stack([channel[::stride, ::stride] for channel in channels]).astype(np.float32)
    planes = np.nan_to_num(planes, copy=False, nan=0, posinf=0, neginf=0)
    low, high = _compute_intensity_window(planes)
    levels = np.rint(np.clip((planes - low) / (high - low), 0, 1) * 255).astype(np.uint8)
    bands = [Image.fromarray(plane).resize(size, Image.Resampling.BICUBIC) for plane in levels]
    return np.array(Image.merge("RGB", bands if len(bands) == 3 else bands * 3))


def _compute_intensity_window(planes: np.ndarray) -> tuple[float, float]:
    """Return the intensities that are displayed as black and as white."""
    minimum, maximum = float(planes.min()), float(planes.max())
    if len(planes) == 3 and minimum >= 0 and 1 < maximum <= 255:
        return 0, 255
    if has_hounsfield_units(planes):
        return _SOFT_TISSUE_WINDOW
    low, high = np.percentile(planes, (0.5, 99.5)).tolist()
    if high > low:
        return low, high
    return minimum, maximum if maximum > minimum else minimum + 1


def _resize_mask(mask: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resize a 2D ``mask`` to ``size``, which is ``(width, height)``, by nearest neighbor."""
    columns, rows = (
        ((np.arange(new_length) + 0.5) * old_length / new_length).astype(int)
        for new_length, old_length in zip(size, mask.shape[::-1], strict=True)
    )
    return mask[np.ix_(rows, columns)]


def _draw_prediction(pixels: np.ndarray, prediction: np.ndarray) -> None:
    for class_index in np.unique(prediction[prediction != 0]).tolist():
        region = prediction == class_index
        color = np.array(get_class_color(int(class_index)))
        pixels[region] = (1 - _FILL_OPACITY) * pixels[region] + _FILL_OPACITY * color


def _draw_reference(pixels: np.ndarray, reference: np.ndarray, ignore: int | None) -> None:
    line_width = 1 if max(reference.shape) < 240 else 2
    boundary = _find_boundary(reference, line_width)
    inner_shadow = _find_boundary(reference, line_width + 1) & ~boundary
    pixels[inner_shadow & (reference != 0) & (reference != ignore)] //= 2
    for class_index in np.unique(reference[reference != 0]).tolist():
        region = reference == class_index
        if class_index == ignore:
            hatch_lines = np.indices(reference.shape).sum(axis=0) % _HATCH_PERIOD_PIXELS == 0
            pixels[region & hatch_lines] = _HATCH_GRAY_LEVEL
        else:
            pixels[region & boundary] = 0.75 * np.array(get_class_color(int(class_index))) + 0.25 * 255


def _find_boundary(mask: np.ndarray, width: int) -> np.ndarray:
    """Return the pixels within a Manhattan distance ``width`` of another value or of the image border."""
    padded = np.pad(mask, width)
    row_count, column_count = mask.shape
    boundary = np.zeros(mask.shape, bool)
    for row in range(2 * width + 1):
        for column in range(2 * width + 1):
            if abs(row - width) + abs(column - width) <= width:
                boundary |= mask != padded[row : row + row_count, column : column + column_count]
    return boundary
