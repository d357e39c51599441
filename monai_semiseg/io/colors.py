"""Display colors, for formats that require one per class."""

import colorsys

from monai_semiseg.io.types import Color, LabelClass

_GOLDEN_ANGLE_FRACTION = 0.381966


def get_display_color(label_class: LabelClass, class_index: int) -> Color:
    """Return the class's own color, or else a hue far from those of adjacent class indices."""
    if label_class.color is not None:
        return label_class.color
    hue = (class_index - 1) * _GOLDEN_ANGLE_FRACTION % 1
    red, green, blue = (round(255 * component) for component in colorsys.hsv_to_rgb(hue, 0.7, 0.95))
    return red, green, blue
