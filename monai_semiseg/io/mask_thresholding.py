"""Recovering a binary 2D mask whose edges JPEG compression or antialiasing has blended."""

from pathlib import Path

import numpy as np

from monai_semiseg.errors import UserError

_MAX_JPEG_NOISE = 16
_MAX_INTERMEDIATE_FRACTION = 0.2
_MIN_WHITE_LEVEL = 128
_MIN_EDGE_FRACTION = 0.9


def threshold_jpeg(path: Path, levels: np.ndarray) -> np.ndarray:
    """Return 0 and 255 for a two-level mask with JPEG noise. Raise if it has more levels."""
    from scipy.ndimage import binary_erosion

    max_level = int(levels.max())
    is_intermediate = (levels > 0.2 * max_level) & (levels < 0.7 * max_level)
    if (
        0 < max_level < _MAX_JPEG_NOISE
        or is_intermediate.mean() > _MAX_INTERMEDIATE_FRACTION
        or binary_erosion(is_intermediate, np.ones((4, 4))).any()
    ):
        raise UserError(
            f"{path} is a JPEG that is not black and white, so it is an image, or a mask whose classes "
            "JPEG has blurred.\nCheck that it is the label, and save it as PNG."
        )
    return (levels > max_level // 2) * np.uint8(255)


def is_antialiased(levels: np.ndarray) -> bool:
    """Return whether most intermediate levels of a uint8 mask occur only on the slope of an edge."""
    max_level = int(levels.max())
    if max_level < _MIN_WHITE_LEVEL:
        return False
    is_intermediate = (levels > max_level // 10) & (levels < max_level - max_level // 10)
    pixel_counts = np.bincount(levels[is_intermediate], minlength=256)
    if np.count_nonzero(pixel_counts) < 2:
        return False
    local_min, local_max = _compute_local_range(levels)
    is_on_slope = is_intermediate & (local_min < levels) & (levels < local_max)
    slope_counts = np.bincount(levels[is_on_slope], minlength=256)
    blended_count = np.count_nonzero(slope_counts > _MIN_EDGE_FRACTION * pixel_counts)
    is_mostly_flat = is_on_slope.mean() <= _MAX_INTERMEDIATE_FRACTION
    return bool(is_mostly_flat and 2 * blended_count > np.count_nonzero(pixel_counts))


def threshold_antialiased(path: Path, levels: np.ndarray) -> np.ndarray:
    """Split an antialiased mask at half its maximum level. Raise if it has more than one foreground level."""
    max_level = levels.max()
    local_min, local_max = _compute_local_range(levels)
    is_plateau = (
        (local_min == local_max) & (levels > max_level // 10) & (levels < max_level - max_level // 10)
    )
    if is_plateau.any():
        raise make_antialiasing_error(path)
    return (levels > max_level // 2) * max_level


def make_antialiasing_error(path: Path) -> UserError:
    """Return the error for an antialiased mask whose classes cannot be recovered."""
    return UserError(
        f"{path} is a smoothed mask: its edge pixels blend the values of its classes.\n"
        "Export or resize it again with nearest-neighbor interpolation and no antialiasing."
    )


def _compute_local_range(levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    from scipy.ndimage import maximum_filter, minimum_filter

    return minimum_filter(levels, 3), maximum_filter(levels, 3)
