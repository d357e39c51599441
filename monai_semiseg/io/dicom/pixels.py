"""Decoding the pixel data of a DICOM file."""

from pathlib import Path

import numpy as np
from pydicom import Dataset, uid

from monai_semiseg.io.dicom.headers import get_frame_count
from monai_semiseg.io.formats import make_encoding_error
from monai_semiseg.io.size_limits import validate_memory


def decode_pixels(path: Path, dataset: Dataset) -> np.ndarray:
    """Return ``dataset.pixel_array``. If compressed data cannot be decoded, name its transfer syntax."""
    shape = (int(dataset.Columns), int(dataset.Rows), get_frame_count(dataset))
    validate_memory(path, shape, int(dataset.get("BitsAllocated") or 8) // 8)
    syntax = dataset.file_meta.TransferSyntaxUID
    if syntax in uid.UncompressedTransferSyntaxes or "PixelData" not in dataset:
        return dataset.pixel_array
    try:
        return dataset.pixel_array
    except (RuntimeError, ValueError) as error:
        encoding = f"{syntax.name} with {dataset.get('BitsStored')} bits per sample"
        hint = "Export the series without compression, or decompress it with gdcmconv --raw."
        raise make_encoding_error(path, encoding, hint) from error
