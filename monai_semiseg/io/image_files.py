"""Opening a PNG, JPEG, TIFF, BMP or GIF file by its content."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, UnidentifiedImageError

from monai_semiseg.errors import UserError
from monai_semiseg.io.formats import make_encoding_error, translate_read_errors
from monai_semiseg.io.size_limits import validate_stored_size

_PILLOW_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "GIF", "WEBP")
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_JPEG_SIGNATURE = b"\xff\xd8"
_JPEG_FRAME_MARKERS = (0xC0, 0xC1, 0xC2, 0xC3)
_MAX_HEADER_BYTES = 1 << 20
_CONVERSION_HINT = "Save it as a PNG, or as an uncompressed 8-bit or 16-bit TIFF."


@contextmanager
def open_image(path: Path) -> Iterator[Image.Image]:
    """Yield the single image in ``path``. Decoding errors inside the block name the file too."""
    with translate_read_errors(path), warnings.catch_warnings():
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)
        try:
            image: Image.Image = Image.open(path, formats=_PILLOW_FORMATS)
        except Image.DecompressionBombError:
            raise UserError(
                f"{path} claims more pixels than the limit of {2 * (Image.MAX_IMAGE_PIXELS or 0):,}.\n"
                "Split it into tiles or downsample it."
            ) from None
        except UnidentifiedImageError:
            image = _open_unidentified(path)
        with image:
            # The second frame of a camera's JPEG (MPO) is only a preview.
            if image.format != "MPO":
                _validate_page_count(path, getattr(image, "n_frames", 1))
            yield image


def _validate_page_count(path: Path, page_count: int) -> None:
    if page_count > 1:
        raise UserError(
            f"{path} holds several pages ({page_count}), and only 2D images are read from this format.\n"
            "Save a stack as NIfTI or NRRD, or each page as its own file."
        )


def _open_unidentified(path: Path) -> Image.Image:
    """Open a valid file that Pillow does not support, or name its encoding."""
    with path.open("rb") as file:
        header = file.read(_MAX_HEADER_BYTES)
    if header.startswith(_TIFF_SIGNATURES):
        return _open_with_tifffile(path)
    if header.startswith(_JPEG_SIGNATURE) and (bit_depth := _parse_jpeg_bit_depth(header)) != 8:
        raise make_encoding_error(path, f"{bit_depth}-bit JPEG", _CONVERSION_HINT)
    raise ValueError("it has no valid PNG, JPEG, TIFF, BMP or GIF header")


def _open_with_tifffile(path: Path) -> Image.Image:
    """Open a single-channel TIFF of a dtype that Pillow lacks, such as NumPy's default int64 or float64."""
    import tifffile

    with tifffile.TiffFile(path) as tiff:
        _validate_page_count(path, len(tiff.pages))
        page: Any = tiff.pages[0]
        if len(page.shape) != 2 or page.dtype is None or page.compression not in tifffile.TIFF.DECOMPRESSORS:
            compression = getattr(page.compression, "name", page.compression)
            encoding = (
                f"TIFF with {page.samplesperpixel} channel(s) of {page.dtype}, compression {compression}"
            )
            raise make_encoding_error(path, encoding, _CONVERSION_HINT)
        validate_stored_size(
            path,
            page.shape,
            page.dtype.itemsize,
            stored_bytes=path.stat().st_size,
            is_compressed=page.compression != tifffile.COMPRESSION.NONE,
            is_label=True,
        )
        pixels = page.asarray()
    fits_int32 = pixels.dtype.kind in "iu" and np.abs(pixels).max() < 2**31
    return Image.fromarray(pixels.astype(np.int32 if fits_int32 else np.float32))


def _parse_jpeg_bit_depth(header: bytes) -> int:
    """Return the sample precision in the start-of-frame segment, or 8 if ``header`` has none."""
    offset = len(_JPEG_SIGNATURE)
    while offset + 4 < len(header):
        if header[offset + 1] in _JPEG_FRAME_MARKERS:
            return header[offset + 4]
        offset += 2 + int.from_bytes(header[offset + 2 : offset + 4])
    return 8
