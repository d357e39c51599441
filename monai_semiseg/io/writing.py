"""Output paths and writers for masks and probability or uncertainty maps."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from monai_semiseg.errors import UserError
from monai_semiseg.io import formats, nifti, slicer
from monai_semiseg.io.formats import MaskFormat, get_suffix
from monai_semiseg.io.grid import Grid
from monai_semiseg.io.shear import remove_shear
from monai_semiseg.io.types import LabelClass, Scan, ScanSource, select_integer_dtype

_SUFFIXES = {
    MaskFormat.NIFTI: ".nii.gz",
    MaskFormat.SEG_NRRD: formats.SEG_NRRD,
    MaskFormat.DICOM_SEG: formats.DICOM_SEG,
    MaskFormat.RTSTRUCT: formats.RTSTRUCT,
}
_MAX_SLICER_VALUE = 32767


def get_mask_path(source: ScanSource, out_dir: Path, format: MaskFormat | None = None) -> Path:
    """Return a mask's path. The default format is the scan's; PNG for a 2D image, and NIfTI for DICOM."""
    _validate_format(source, format)
    suffix = _SUFFIXES[format] if format else ".png" if source.is_2d_image else _get_volume_suffix(source)
    return out_dir / f"{source.name}{suffix}"


def get_map_path(source: ScanSource, out_dir: Path, suffix: str) -> Path:
    """Return the path of a map such as ``"_probabilities"``, in the scan's format or else as NIfTI."""
    separator = "_" if suffix[:1].isalnum() else ""
    return out_dir / f"{source.name}{separator}{suffix}{_get_volume_suffix(source)}"


def write_mask(
    label_map: np.ndarray,
    scan: Scan,
    path: Path,
    class_table: Sequence[LabelClass],
    format: MaskFormat | None = None,
    description: str | None = None,
) -> None:
    """Write the class indices ``label_map`` ``(X, Y, Z)`` atomically, as the values in ``class_table``.

    Args:
        format: Overrides the format that the suffix of ``path`` implies.
        description: One short line for the file's header. DICOM outputs have a fixed description.
    """
    if label_map.shape != scan.grid.shape:
        raise ValueError(f"The mask shape {label_map.shape} does not match the grid shape {scan.grid.shape}.")
    if label_map.dtype.kind not in "iu" or label_map.min() < 0 or label_map.max() >= len(class_table):
        raise ValueError(
            f"label_map must hold integers from 0 to {len(class_table) - 1}, rows of class_table."
        )
    suffix = _SUFFIXES[format] if format else get_suffix(path)
    values = [label_class.value for label_class in class_table]
    if suffix == ".png":
        from monai_semiseg.io import images_2d

        images_2d.write_mask(label_map, class_table, path, description)
    elif suffix == formats.DICOM_SEG:
        from monai_semiseg.io.dicom.seg_export import write_seg

        _validate_format(scan.source, MaskFormat.DICOM_SEG)
        write_seg(label_map, scan, path, class_table)
    elif suffix == formats.RTSTRUCT:
        from monai_semiseg.io.dicom.rtstruct_export import write_rtstruct

        _validate_format(scan.source, MaskFormat.RTSTRUCT)
        write_rtstruct(label_map, scan, path, class_table)
    elif suffix == formats.SEG_NRRD:
        from monai_semiseg.io import itk

        if values[0] != 0 or min(values) < 0 or max(values) > _MAX_SLICER_VALUE:  # Slicer's background is 0
            values = list(range(len(class_table)))
        fields = slicer.make_segment_fields(class_table, values, label_map.shape)
        itk.write_raster(_map_values(label_map, values), scan.grid, path, None, description, fields)
    else:
        label_map, grid = _convert_to_output_grid(label_map, scan, path)
        _write_volume(_map_values(label_map, values), grid, path, scan.header, description)


def write_map(values: np.ndarray, scan: Scan, path: Path) -> None:
    """Write ``values`` ``(K, X, Y, Z)`` as float32, atomically. One channel gives a 3D file."""
    if values.shape[1:] != scan.grid.shape:
        raise ValueError(f"The map shape {values.shape} does not match the grid shape {scan.grid.shape}.")
    values, grid = _convert_to_output_grid(values.astype(np.float32, copy=False), scan, path)
    _write_volume(values, grid, path, scan.header)


def _validate_format(source: ScanSource, format: MaskFormat | None) -> None:
    if format in (MaskFormat.DICOM_SEG, MaskFormat.RTSTRUCT) and not source.is_dicom:
        raise UserError(
            f"{source.location} is not DICOM, and --format {format} must reference a DICOM series.\n"
            "Give the series itself, or use --format nifti or seg-nrrd."
        )


def _get_volume_suffix(source: ScanSource) -> str:
    suffix = get_suffix(source.paths[0])
    return suffix if suffix in formats.METAIMAGE else ".nrrd" if suffix in formats.NRRD else ".nii.gz"


def _map_values(label_map: np.ndarray, values: Sequence[int]) -> np.ndarray:
    return np.array(values, dtype=select_integer_dtype(min(values), max(values)))[label_map]


def _convert_to_output_grid(array: np.ndarray, scan: Scan, path: Path) -> tuple[np.ndarray, Grid]:
    """Keep the scan's grid, except for a sheared grid in a NIfTI file that has no NIfTI header to copy."""
    if get_suffix(path) in formats.NIFTI and get_suffix(scan.source.paths[0]) not in formats.NIFTI:
        return remove_shear(array, scan.grid)
    return array, scan.grid


def _write_volume(
    array: np.ndarray, grid: Grid, path: Path, source_header: object, description: str | None = None
) -> None:
    suffix = get_suffix(path)
    if suffix in formats.NIFTI:
        nifti.write_raster(array, grid, path, source_header, description)
    elif suffix in (".nrrd", *formats.METAIMAGE):
        from monai_semiseg.io import itk

        itk.write_raster(array, grid, path, source_header, description)
    else:
        raise UserError(f"{path} has no writable extension.\nEnd it in .nii.gz, .nrrd or .mha.")
