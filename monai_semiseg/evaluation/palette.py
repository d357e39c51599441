"""The color of each class, shared by overlays and their legends."""

from PIL import ImageColor

_PALETTE = ("#20b8ff", "#ffc428", "#ff5c48", "#30d694", "#c878ff", "#ff80c8", "#a0e038", "#ff9820")
_GOLDEN_ANGLE_DEGREES = 137.508


def get_class_color(class_index: int) -> tuple[int, int, int]:
    """Return the RGB color of a foreground class. ``class_index`` starts at 1."""
    if class_index <= len(_PALETTE):
        color = _PALETTE[class_index - 1]
    else:
        hue, saturation = class_index * _GOLDEN_ANGLE_DEGREES % 360, 55 + 20 * (class_index % 3)
        color = f"hsv({hue:.1f}, {saturation}%, 100%)"
    red, green, blue = ImageColor.getrgb(color)[:3]
    return red, green, blue
