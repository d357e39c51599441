"""Contact sheets: every label on its scan, so that a flipped or shifted one is seen at a glance."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont, PngImagePlugin

from monai_semiseg.errors import UserError
from monai_semiseg.evaluation.overlay import render_overlay
from monai_semiseg.evaluation.palette import get_class_color
from monai_semiseg.files import write_atomically
from monai_semiseg.io import LabelClass, Scan

_PANEL_SIZE = 150
_SHEET_WIDTH = 1440
_TILES_PER_SHEET = 60
_CAPTION_HEIGHT = 20
_GAP = 8
_SIGNATURE = ("Software", "semiseg-prep check")


def render_tile(name: str, scan: Scan, label: np.ndarray | None) -> Image.Image:
    """Render a case's slices above its name."""
    plane_count = 1 if 1 in scan.grid.shape else 3
    panel_size = _PANEL_SIZE if plane_count == 3 else _PANEL_SIZE * 3 // 2
    slices = render_overlay(scan.data, scan.grid, reference=label, size=panel_size, views=plane_count)
    slices.thumbnail((panel_size * plane_count + _GAP, panel_size))
    tile = Image.new("RGB", (panel_size * plane_count + _GAP, panel_size + _CAPTION_HEIGHT))
    tile.paste(slices, ((tile.width - slices.width) // 2, (panel_size - slices.height) // 2))
    _draw_text(tile, (2, panel_size + 2), name, (230, 230, 230))
    return tile


def write_sheets(tiles: Sequence[Image.Image], classes: Sequence[LabelClass], output_dir: Path) -> list[Path]:
    """Write ``contact-sheet.png``, ``contact-sheet-2.png``, ..., replacing earlier ones."""
    pages = [tiles[start : start + _TILES_PER_SHEET] for start in range(0, len(tiles), _TILES_PER_SHEET)]
    paths = [output_dir / f"contact-sheet{f'-{page + 1}' if page else ''}.png" for page in range(len(pages))]
    for path in output_dir.glob("contact-sheet*.png"):
        if _has_signature(path):
            path.unlink()
        elif path in paths:
            raise UserError(
                f"{path} was not written by this command. Move it, or use `semiseg-prep check --out`."
            )
    signature = PngImagePlugin.PngInfo()
    signature.add_text(*_SIGNATURE)
    for page, path in zip(pages, paths, strict=True):
        with write_atomically(path) as temporary_path:
            _render_sheet(page, classes).save(temporary_path, pnginfo=signature, compress_level=3)
    return paths


def _has_signature(path: Path) -> bool:
    with path.open("rb") as file:
        return "\0".join(_SIGNATURE).encode() in file.read(256)


def _render_sheet(tiles: Sequence[Image.Image], classes: Sequence[LabelClass]) -> Image.Image:
    width = max(tile.width for tile in tiles) + _GAP
    height = max(tile.height for tile in tiles) + _GAP
    columns = min(_SHEET_WIDTH // width, len(tiles))
    top = _CAPTION_HEIGHT + _GAP
    sheet = Image.new("RGB", (columns * width + _GAP, top + -(-len(tiles) // columns) * height), (24, 24, 24))
    left = _GAP
    for class_index, label_class in enumerate(classes[1:], start=1):
        left += (
            _draw_text(sheet, (left, _GAP // 2), label_class.name, get_class_color(class_index)) + 2 * _GAP
        )
    for index, image in enumerate(tiles):
        row, column = divmod(index, columns)
        sheet.paste(image, (_GAP + column * width, top + row * height))
    return sheet


def _draw_text(image: Image.Image, position: tuple[int, int], text: str, color: tuple[int, int, int]) -> int:
    """Draw a line of text and return its width."""
    font = ImageFont.load_default(14)
    ImageDraw.Draw(image).text(position, text, color, font)
    return round(font.getlength(text))
