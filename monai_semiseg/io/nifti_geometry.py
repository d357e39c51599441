"""Converting between a :class:`Grid` and the geometry fields of a NIfTI header."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from monai_semiseg.io.grid import (
    AXIS_NAMES,
    LPS_TO_RAS,
    Grid,
    is_invertible,
    make_validated_grid,
    select_unit_axes,
)

_MM_PER_UNIT_CODE = {1: 1000.0, 3: 0.001}
_SCANNER_CODE = 1
_ALIGNED_CODE = 2
_ORTHOGONALITY_TOLERANCE = 1e-4
_UNCALIBRATED_NOTE = "no spacing along "


def parse_grid(path: Path, header: Any) -> Grid:
    """Return the grid that ``header`` describes, in mm, with ITK's reading of it if that differs."""
    to_mm = np.diag([*[_MM_PER_UNIT_CODE.get(int(header["xyzt_units"]) % 8, 1.0)] * 3, 1.0])
    grid = make_validated_grid(path, header.get_data_shape(), to_mm @ _select_affine(header))
    unstated_axes = _find_unstated_axes(header) + select_unit_axes(grid, parse_uncalibrated_note(header))
    uncalibrated_axes = "".join(sorted(set(unstated_axes)))
    itk_affine = to_mm @ _select_itk_affine(header)
    is_ambiguous = is_invertible(itk_affine) and not Grid(grid.shape, itk_affine).matches(grid)
    return replace(grid, uncalibrated_axes=uncalibrated_axes, itk_affine=itk_affine if is_ambiguous else None)


def store_grid(header: Any, grid: Grid) -> None:
    """Set the sform to ``grid.affine``, and the qform to what ITK should read.

    ITK rejects a sheared sform unless there is a qform, and prefers the qform to an "aligned" sform.
    """
    header.set_xyzt_units("mm")
    if grid.itk_affine is None:
        header.set_sform(grid.affine, code=_SCANNER_CODE)
        header.set_qform(_remove_slice_shear(grid.affine), code=_SCANNER_CODE)
    else:
        header.set_sform(grid.affine, code=_ALIGNED_CODE)
        header.set_qform(grid.itk_affine, code=_SCANNER_CODE)


def format_uncalibrated_note(grid: Grid) -> str:
    """Return the text for ``descrip`` that records ``grid.uncalibrated_axes``; empty if there are none."""
    return _UNCALIBRATED_NOTE + grid.uncalibrated_axes if grid.uncalibrated_axes else ""


def parse_uncalibrated_note(header: Any) -> str:
    """Return the axes that :func:`format_uncalibrated_note` recorded in ``descrip``."""
    match = re.match(_UNCALIBRATED_NOTE + "([xyz]+)", header["descrip"].item().decode(errors="replace"))
    return match[1] if match else ""


def _select_affine(header: Any) -> np.ndarray:
    """Return the sform, else the qform, else ``pixdim``. An sform of unit scale is scaled by ``pixdim``."""
    if _has_sform(header):
        sform = header.get_sform()
        has_unit_scale = np.allclose(_compute_scale(sform), 1.0, atol=1e-4)
        return _rescale(sform, _get_pixdim(header)) if has_unit_scale else sform
    if header["qform_code"] > 0:
        return _get_qform(header)
    return np.diag([*_get_pixdim(header), 1.0])


def _select_itk_affine(header: Any) -> np.ndarray:
    """Return the affine that ITK 5 reads. Its spacing is always ``pixdim``."""
    pixdim = _get_pixdim(header)
    if not _has_sform(header):
        return _get_qform(header) if header["qform_code"] > 0 else LPS_TO_RAS @ np.diag([*pixdim, 1.0])
    sform = header.get_sform()
    directions = sform[:3, :3] / _compute_scale(sform)
    is_orthogonal = np.allclose(directions.T @ directions, np.eye(3), atol=_ORTHOGONALITY_TOLERANCE)
    if header["qform_code"] > 0 and not (header["sform_code"] == _SCANNER_CODE and is_orthogonal):
        try:
            return _get_qform(header)
        except ValueError:  # An invalid quaternion does not matter while the sform is usable.
            return sform
    return _rescale(sform, pixdim)


def _find_unstated_axes(header: Any) -> str:
    """Return the axes whose spacing neither the sform nor ``pixdim`` states."""
    pixdim = header["pixdim"][1:4]
    is_unstated = ~np.isfinite(pixdim) | (pixdim == 0)
    if _has_sform(header) and not np.allclose(_compute_scale(header.get_sform()), 1.0, atol=1e-4):
        is_unstated[:] = False
    if not (header["sform_code"] or header["qform_code"] or header["xyzt_units"]) and (pixdim == 1).all():
        is_unstated[:] = True
    if len(header.get_data_shape()) < 3 and pixdim[2] == 1:
        is_unstated[2] = True
    return "".join(AXIS_NAMES[axis] for axis in np.flatnonzero(is_unstated))


def _has_sform(header: Any) -> bool:
    return bool(header["sform_code"] > 0) and is_invertible(header.get_sform())


def _get_pixdim(header: Any) -> np.ndarray:
    pixdim = np.abs(header["pixdim"][1:4].astype(np.float64))
    pixdim[~np.isfinite(pixdim) | (pixdim == 0)] = 1.0
    return pixdim


def _get_qform(header: Any) -> np.ndarray:
    repaired = header.copy()
    handedness = -1.0 if header["pixdim"][0] < 0 else 1.0
    repaired["pixdim"][:4] = [handedness, *_get_pixdim(header)]
    return repaired.get_qform()


def _compute_scale(affine: np.ndarray) -> np.ndarray:
    return np.linalg.norm(affine[:3, :3], axis=0)


def _rescale(affine: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    return affine @ np.diag([*(spacing / _compute_scale(affine)), 1.0])


def _remove_slice_shear(affine: np.ndarray) -> np.ndarray:
    """Rotate the third axis onto the slice normal and keep its length, as ITK does for a tilted series."""
    normal = np.cross(affine[:3, 0], affine[:3, 1])
    normal *= np.sign(normal @ affine[:3, 2]) / np.linalg.norm(normal)
    result = affine.copy()
    result[:3, 2] = normal * np.linalg.norm(affine[:3, 2])
    return result
