"""NRRD and MetaImage files, through SimpleITK."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from monai_semiseg.errors import UserError
from monai_semiseg.files import write_atomically
from monai_semiseg.io.formats import NRRD, get_suffix, make_encoding_error, translate_read_errors
from monai_semiseg.io.grid import AXIS_NAMES, LPS_TO_RAS, Grid, make_validated_grid, select_unit_axes
from monai_semiseg.io.size_limits import validate_memory, validate_stored_size
from monai_semiseg.io.types import Raster

_INDEX_UNITS = ("pixel", "voxel")
_MM_PER_UNIT = {
    **dict.fromkeys(("", "mm", "millimeter", "millimetre", *_INDEX_UNITS), 1.0),
    **dict.fromkeys(("um", "µm", "μm", "micron", "micrometer", "micrometre"), 1e-3),
    **dict.fromkeys(("nm", "nanometer", "nanometre"), 1e-6),
    **dict.fromkeys(("cm", "centimeter", "centimetre"), 10.0),
    **dict.fromkeys(("m", "meter", "metre"), 1000.0),
}
_MODALITIES = {"MET_MOD_CT": "CT", "MET_MOD_MR": "MR", "MET_MOD_NM": "NM", "MET_MOD_US": "US"}
_MAX_HEADER_BYTES = 1 << 16
_UNSUPPORTED_NRRD_ENCODINGS = ("bz2", "bzip2", "zstd")

_DESCRIPTION_KEY = "semiseg_description"
_UNCALIBRATED_AXES_KEY = "semiseg_uncalibrated_axes"
_WORLD_TRANSFORM_KEY = "semiseg_world_transform"
"""The 4×4 transform from the world coordinates of ``Grid.itk_affine`` to those of ``Grid.affine``."""


@dataclass(frozen=True)
class ItkHeader:
    """The number of spatial axes, the unit of length, the key-value ``fields`` and the header's ``text``."""

    dimension: int = 3
    unit: str = ""
    fields: Mapping[str, str] = field(default_factory=dict, repr=False)
    text: str = field(default="", repr=False)


def read_grid(path: Path) -> Grid:
    """Read the grid from the header alone."""
    with translate_read_errors(path):
        return _parse_grid(path, *_read_header(path))


def read_raster(path: Path, *, is_label: bool = False) -> Raster:
    """Read the voxels. Vector components and a fourth axis become channels."""
    with translate_read_errors(path):
        reader, header = _read_header(path)
        grid = _parse_grid(path, reader, header)
        _validate_data_size(path, reader, header, is_label)
        image = reader.Execute()
        stored = sitk.GetArrayFromImage(image)
    stored = stored.reshape(-1, *grid.shape[::-1], image.GetNumberOfComponentsPerPixel())
    data = stored.transpose(0, 4, 3, 2, 1).reshape(-1, *grid.shape)
    return Raster(
        data,
        grid,
        header,
        modality=_MODALITIES.get(header.fields.get("Modality", "")),
        is_spacing_reported=_UNCALIBRATED_AXES_KEY in header.fields,
    )


def write_raster(
    array: np.ndarray,
    grid: Grid,
    path: Path,
    source_header: object = None,
    description: str | None = None,
    fields: Mapping[str, str] | None = None,
) -> None:
    """Write ``(X, Y, Z)`` or ``(C, X, Y, Z)``, in the dimension and unit of ``source_header``."""
    header = source_header if isinstance(source_header, ItkHeader) else ItkHeader()
    is_nrrd = get_suffix(path) in NRRD
    unit = header.unit if is_nrrd else ""
    image = _make_image(array, grid, header.dimension, _MM_PER_UNIT[_normalize_unit(unit)])
    for key, value in {**(fields or {}), **_make_own_fields(grid, description)}.items():
        image.SetMetaData(key, value)
    # A MetaImage written as .mha embeds its voxels, so a single rename also completes an .mhd file.
    with write_atomically(path) as partial:
        single_file = partial.with_suffix(".nrrd" if is_nrrd else ".mha")
        try:
            sitk.WriteImage(image, str(single_file), useCompression=True)
        except RuntimeError as error:
            single_file.unlink(missing_ok=True)
            raise OSError(f"{path} cannot be written. The disk may be full or read-only.") from error
        single_file.replace(partial)
        if unit:  # ITK neither reads nor writes NRRD units
            unit_line = "\nspace units:" + f' "{unit}"' * header.dimension + "\n\n"
            partial.write_bytes(partial.read_bytes().replace(b"\n\n", unit_line.encode(), 1))


def _make_image(array: np.ndarray, grid: Grid, dimension: int, mm_per_unit: float) -> sitk.Image:
    if array.ndim == 4 and len(array) == 1:
        array = array[0]
    stored = array.T[0] if dimension == 2 else array.T
    image = sitk.GetImageFromArray(np.ascontiguousarray(stored), isVector=array.ndim == 4)
    affine = grid.affine if grid.itk_affine is None else grid.itk_affine
    lps_affine = (LPS_TO_RAS @ affine)[:dimension] / mm_per_unit
    spacing = np.linalg.norm(lps_affine[:, :dimension], axis=0)
    image.SetSpacing(spacing.tolist())
    image.SetDirection((lps_affine[:, :dimension] / spacing).ravel().tolist())
    image.SetOrigin(lps_affine[:, 3].tolist())
    return image


def _make_own_fields(grid: Grid, description: str | None) -> dict[str, str]:
    fields = {_DESCRIPTION_KEY: description, _UNCALIBRATED_AXES_KEY: grid.uncalibrated_axes}
    if grid.itk_affine is not None:
        transform = grid.affine @ np.linalg.inv(grid.itk_affine)
        fields[_WORLD_TRANSFORM_KEY] = " ".join(f"{value:.9g}" for value in transform.flat)
    return {key: value for key, value in fields.items() if value}


def _read_header(path: Path) -> tuple[sitk.ImageFileReader, ItkHeader]:
    is_nrrd = get_suffix(path) in NRRD
    with path.open("rb") as file:
        text = re.split(rb"\r?\n\r?\n", file.read(_MAX_HEADER_BYTES))[0].decode(errors="replace")
    if (encoding := _find_field(text, "encoding")) in _UNSUPPORTED_NRRD_ENCODINGS:
        raise make_encoding_error(path, encoding, "Save it with gzip or raw encoding.")
    unit = _parse_nrrd_unit(path, text) if is_nrrd else ""
    reader = sitk.ImageFileReader()
    reader.SetImageIO("NrrdImageIO" if is_nrrd else "MetaImageIO")
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    fields = {key: reader.GetMetaData(key) for key in reader.GetMetaDataKeys()}
    return reader, ItkHeader(min(reader.GetDimension(), 3), unit, fields, text)


def _parse_grid(path: Path, reader: sitk.ImageFileReader, header: ItkHeader) -> Grid:
    dimension = header.dimension
    direction = np.reshape(reader.GetDirection(), (reader.GetDimension(), -1))
    lps_affine = np.eye(4)
    lps_affine[:dimension, :dimension] = (direction * reader.GetSpacing())[:dimension, :dimension]
    lps_affine[:dimension, 3] = reader.GetOrigin()[:dimension]
    lps_affine[:dimension] *= _MM_PER_UNIT[_normalize_unit(header.unit)]
    grid = make_validated_grid(path, _get_shape(reader), LPS_TO_RAS @ lps_affine)
    if _WORLD_TRANSFORM_KEY in header.fields:
        transform = np.array(header.fields[_WORLD_TRANSFORM_KEY].split(), dtype=float).reshape(4, 4)
        grid = replace(grid, affine=transform @ grid.affine, itk_affine=grid.affine)
    return replace(grid, uncalibrated_axes=_find_uncalibrated_axes(grid, header))


def _find_uncalibrated_axes(grid: Grid, header: ItkHeader) -> str:
    spacing_text = _find_field(header.text, "spacings|space ?directions|ElementSpacing|ElementSize")
    if not re.search("[1-9]", spacing_text) or _normalize_unit(header.unit) in _INDEX_UNITS:
        return AXIS_NAMES
    candidates = AXIS_NAMES if "nan" in spacing_text.lower() else AXIS_NAMES[header.dimension :]
    return select_unit_axes(grid, candidates + header.fields.get(_UNCALIBRATED_AXES_KEY, ""))


def _get_shape(reader: sitk.ImageFileReader) -> list[int]:
    """Return at least three spatial sizes, then the number of vector components if there are several."""
    shape = [*reader.GetSize(), *[1] * (3 - reader.GetDimension())]
    component_count = reader.GetNumberOfComponents()
    return [*shape, component_count] if component_count > 1 else shape


def _validate_data_size(path: Path, reader: sitk.ImageFileReader, header: ItkHeader, is_label: bool) -> None:
    encoding = _find_field(header.text, "encoding|CompressedData").lower()
    is_text = encoding in ("ascii", "text", "txt") or _find_field(header.text, "BinaryData") == "False"
    voxel_bytes = 1 if is_text else sitk.Image([1, 1], reader.GetPixelID()).GetSizeOfPixelComponent()
    data_name = _find_field(header.text, "data ?file|ElementDataFile")
    data_path = path if data_name.upper() in ("", "LOCAL") else path.parent / data_name
    if not data_path.is_file():  # a list or a pattern of files
        validate_memory(path, _get_shape(reader), voxel_bytes)
        return
    validate_stored_size(
        path,
        _get_shape(reader),
        voxel_bytes,
        stored_bytes=data_path.stat().st_size,
        is_compressed=encoding in ("gz", "gzip", "true", "1"),
        is_label=is_label,
    )


def _find_field(header_text: str, name_pattern: str) -> str:
    """Return the value of the first ``name: value`` or ``name = value`` line, or an empty string."""
    match = re.search(rf"^(?:{name_pattern}) *[:=] *(.*)", header_text, flags=re.MULTILINE | re.IGNORECASE)
    return match[1].strip() if match else ""


def _parse_nrrd_unit(path: Path, header_text: str) -> str:
    match = re.match(r'(?:"" *)*"([^"]+)"', _find_field(header_text, "(?:space ?)?units"))
    unit = match[1] if match else ""
    if _normalize_unit(unit) not in _MM_PER_UNIT:
        raise UserError(f'{path} gives lengths in "{unit}", an unknown unit.\nExport it again in mm.')
    return unit


def _normalize_unit(unit: str) -> str:
    """Return ``unit`` in lower case and in the singular."""
    return re.sub(r"(?<=...)s$", "", unit.lower())
