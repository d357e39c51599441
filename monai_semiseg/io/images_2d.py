"""2D images and their masks, oriented by EXIF as a viewer displays them."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps
from PIL.PngImagePlugin import PngInfo

from monai_semiseg.errors import UserError
from monai_semiseg.files import write_atomically
from monai_semiseg.io.grid import AXIS_NAMES, Grid, make_validated_grid
from monai_semiseg.io.image_files import open_image
from monai_semiseg.io.mask_thresholding import (
    is_antialiased,
    make_antialiasing_error,
    threshold_antialiased,
    threshold_jpeg,
)
from monai_semiseg.io.types import Color, LabelClass, Mask, Raster
from monai_semiseg.io.voxel_validation import convert_label_values

_HIGH_DEPTH_MODES = ("I", "F", "I;16", "I;16L", "I;16B", "I;16N")
_GRAYSCALE_MODES = ("1", "L", "LA")
_TRANSPOSED_ORIENTATIONS = (5, 6, 7, 8)
_PURE_BLUE_FLAG = 1 << 24


def read_grid(path: Path) -> Grid:
    """Read the grid from the header alone."""
    with open_image(path) as image:
        orientation = image.getexif().get(ExifTags.Base.Orientation)
        # Pillow has already applied the orientation to the size of a TIFF.
        is_transposed = image.format != "TIFF" and orientation in _TRANSPOSED_ORIENTATIONS
        return make_validated_grid(
            path, image.size[::-1] if is_transposed else image.size, np.eye(4), AXIS_NAMES
        )


def read_raster(path: Path, *, is_label: bool = False) -> Raster:
    """Read one or three channels, without alpha, on the scale 0 to 255 for both 8-bit and 16-bit files."""
    with open_image(path) as image:
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode in _HIGH_DEPTH_MODES:
            pixels = np.asarray(image).astype(np.float32)
            pixels /= 257 if image.mode.startswith("I;16") else 1
        elif image.mode in _GRAYSCALE_MODES:
            pixels = np.asarray(image.convert("L"))
        else:
            pixels = np.asarray(image if image.mode == "RGB" else image.convert("RGBA"))[..., :3]
            if image.mode == "P" and _is_gray(pixels):
                pixels = pixels[..., 0]
    data = np.atleast_3d(pixels).T[..., None]
    return Raster(
        data, Grid(data.shape[1:], np.eye(4), AXIS_NAMES), has_position=False, is_spacing_reported=True
    )


def read_mask(path: Path) -> Mask:
    """Read palette indices, gray levels or one value per color; a JPEG gives 0 and 255."""
    with open_image(path) as image:
        ImageOps.exif_transpose(image, in_place=True)
        pixels, colors = _decode_mask(path, image)
    data = convert_label_values(path, pixels.T[..., None])
    return Mask(
        data, Grid(data.shape, np.eye(4), AXIS_NAMES), True, colors=colors, path=path, has_position=False
    )


def write_mask(
    label_map: np.ndarray, class_table: Sequence[LabelClass], path: Path, description: str | None = None
) -> None:
    """Write the class indices ``(W, H, 1)`` as a PNG, in the mode of the masks that gave ``class_table``."""
    class_indices = label_map[..., 0].T
    values = np.array([label_class.value for label_class in class_table])
    colors = {label_class.value: label_class.color for label_class in class_table if label_class.color}
    if any(value > 255 and color == _unpack_color(value) for value, color in colors.items()):
        rgb_by_class = np.array([_unpack_color(value) for value in values.tolist()], dtype=np.uint8)
        image = Image.fromarray(rgb_by_class[class_indices])
    elif values.min() < 0 or values.max() > 65535:
        raise UserError(f"{path} cannot hold the label values {values.tolist()}.\nUse --format nifti.")
    else:
        image = Image.fromarray(values.astype(np.uint8 if values.max() < 256 else np.uint16)[class_indices])
        if colors and values.max() < 256:
            palette = np.repeat(np.arange(256, dtype=np.uint8), 3).reshape(256, 3)
            palette[list(colors)] = list(colors.values())
            image.putpalette(palette.tobytes())
    metadata = PngInfo()
    if description:
        metadata.add_text("Description", description)
    with write_atomically(path) as partial:
        image.save(partial, format="PNG", pnginfo=metadata)


def _decode_mask(path: Path, image: Image.Image) -> tuple[np.ndarray, dict[int, Color]]:
    """Return the label values ``(H, W)``, and the color of each value if the file has colors."""
    if image.format in ("JPEG", "MPO"):
        return threshold_jpeg(path, np.asarray(image.convert("RGB")).max(axis=2)), {}
    if image.mode in _HIGH_DEPTH_MODES:
        return np.asarray(image), {}
    # Every GIF has a palette, in an order that its encoder chose, so a GIF is read by color.
    if image.mode == "P" and image.format != "GIF":
        return _decode_palette_mask(np.asarray(image), image.getpalette() or [])
    if image.mode == "L":
        levels = np.asarray(image)
    else:
        rgb = _remove_alpha(np.asarray(image.convert("RGBA")))
        if not _is_gray(rgb):
            if is_antialiased(rgb.max(axis=2)):
                raise make_antialiasing_error(path)
            values = _pack_colors(rgb)
            return values, {value: _unpack_color(value) for value in np.unique(values).tolist()}
        levels = rgb[..., 0]
    return threshold_antialiased(path, levels) if is_antialiased(levels) else levels, {}


def _decode_palette_mask(indices: np.ndarray, palette: list[int]) -> tuple[np.ndarray, dict[int, Color]]:
    """Return the indices and their colors, with a black background at index 0 even if an editor moved it.

    The background is the most frequent index. 255 is exempt, since it conventionally marks ignored pixels.
    """
    if not palette:
        return indices, {}
    colors = np.array(palette + [0] * (3 * 256 - len(palette))).reshape(256, 3)
    pixel_counts = np.bincount(indices.ravel(), minlength=256)
    background = int(pixel_counts.argmax())
    index_map = np.arange(256, dtype=np.uint8)
    if background < min(255, len(palette) // 3) and not colors[background].any() and colors[0].any():
        index_map[[0, background]] = background, 0
    used_colors = {}
    for index in np.flatnonzero(pixel_counts):
        red, green, blue = colors[index].tolist()
        used_colors[int(index_map[index])] = (red, green, blue)
    return index_map[indices], used_colors


def _is_gray(rgb: np.ndarray) -> bool:
    return bool((rgb[..., 1:] == rgb[..., :1]).all())


def _remove_alpha(rgba: np.ndarray) -> np.ndarray:
    """Make transparent pixels black. If only black is opaque, make it white."""
    is_opaque = rgba[..., 3:] > rgba[..., 3].max() // 2
    rgb = rgba[..., :3] * is_opaque
    return rgb if rgb.any() or is_opaque.all() else np.repeat(is_opaque * np.uint8(255), 3, axis=2)


def _pack_colors(rgb: np.ndarray) -> np.ndarray:
    """Return 0xRRGGBB, but the level for a gray pixel, as in a grayscale file. Pure blue is 0x10000BB."""
    red, green, blue = (rgb[..., channel].astype(np.int32) for channel in range(3))
    packed = red << 16 | green << 8 | blue
    packed[packed < 256] |= _PURE_BLUE_FLAG
    return np.where((red == green) & (green == blue), red, packed)


def _unpack_color(value: int) -> Color:
    return (value, value, value) if value < 256 else (value >> 16 & 255, value >> 8 & 255, value & 255)
