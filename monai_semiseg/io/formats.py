"""File formats by suffix, and the errors for a file that cannot be read."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path

from monai_semiseg.errors import UserError


class MaskFormat(StrEnum):
    """The formats that a mask can be written in, besides its scan's own."""

    NIFTI = "nifti"
    SEG_NRRD = "seg-nrrd"
    DICOM_SEG = "dicom-seg"
    RTSTRUCT = "rtstruct"


NIFTI = (".nii.gz", ".nii")
SEG_NRRD = ".seg.nrrd"
NRRD = (SEG_NRRD, ".nrrd", ".nhdr")
METAIMAGE = (".mha", ".mhd")
IMAGE_2D = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".gif")
OTHER_NIBABEL = (".hdr", ".mgz", ".mgh", ".mnc")
HDF5 = (".h5", ".hdf5")
DICOM_SEG = ".seg.dcm"
RTSTRUCT = ".rtstruct.dcm"
DICOM = (DICOM_SEG, RTSTRUCT, ".dcm", ".dicom", ".ima")
RASTER = NIFTI + NRRD + METAIMAGE + IMAGE_2D + OTHER_NIBABEL + HDF5

READABLE_FORMAT_NAMES = "NIfTI, NRRD, MetaImage, DICOM, Analyze, MGH, MINC, HDF5, PNG, JPEG, TIFF, BMP or GIF"


def get_suffix(path: Path) -> str:
    """Return the known extension of ``path`` in lower case, or an empty string."""
    name = path.name.lower()
    return next((suffix for suffix in RASTER + DICOM if name.endswith(suffix)), "")


def get_stem(path: Path) -> str:
    """Return the file name without its known extension; other dots are kept."""
    return path.name[: len(path.name) - len(get_suffix(path))]


def make_encoding_error(path: Path, encoding: str, hint: str) -> UserError:
    """Return the error for a file whose ``encoding`` is valid but cannot be decoded here."""
    return UserError(f"{path} is encoded as {encoding}, which the installed decoders cannot decode.\n{hint}")


@contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    """Convert any exception from a decoder to a :class:`UserError` that names ``path``."""
    try:
        yield
    except UserError:
        raise
    except MemoryError:
        raise UserError(f"{path} does not fit in this machine's memory.\nCrop or downsample it.") from None
    except (FileNotFoundError, PermissionError) as error:
        raise UserError(
            f"{error.filename or path} cannot be opened: {error.strerror}.\nCheck its path and permissions."
        ) from None
    except Exception as error:
        lines = [line.strip() for line in str(error).splitlines() if line.strip()]
        cause = lines[-1].rstrip(".") if lines else type(error).__name__
        raise UserError(
            f"{path} cannot be read: {cause}.\nIt may be damaged or truncated. Copy or export it again."
        ) from error
