"""Reading and writing scans and masks, with their geometry.

Every array is 3D, indexed (X, Y, Z) as its file stores it, and comes with a :class:`Grid`.
Names are imported on first use, so that ``--help`` can use :class:`MaskFormat` without importing NumPy.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from monai_semiseg.io.discovery import find_masks as find_masks
    from monai_semiseg.io.discovery import find_scans as find_scans
    from monai_semiseg.io.formats import MaskFormat as MaskFormat
    from monai_semiseg.io.grid import MAX_VOXELS as MAX_VOXELS
    from monai_semiseg.io.grid import Grid as Grid
    from monai_semiseg.io.masks import read_mask as read_mask
    from monai_semiseg.io.nifti import write_nifti as write_nifti
    from monai_semiseg.io.resampling import resample_mask as resample_mask
    from monai_semiseg.io.scans import convert_channels as convert_channels
    from monai_semiseg.io.scans import read_grid as read_grid
    from monai_semiseg.io.scans import read_scan as read_scan
    from monai_semiseg.io.segment_rules import SegmentRule as SegmentRule
    from monai_semiseg.io.segment_rules import parse_segments as parse_segments
    from monai_semiseg.io.tables import write_csv as write_csv
    from monai_semiseg.io.types import LabelClass as LabelClass
    from monai_semiseg.io.types import Mask as Mask
    from monai_semiseg.io.types import MaskSource as MaskSource
    from monai_semiseg.io.types import Scan as Scan
    from monai_semiseg.io.types import ScanSource as ScanSource
    from monai_semiseg.io.types import SearchResult as SearchResult
    from monai_semiseg.io.writing import get_map_path as get_map_path
    from monai_semiseg.io.writing import get_mask_path as get_mask_path
    from monai_semiseg.io.writing import write_map as write_map
    from monai_semiseg.io.writing import write_mask as write_mask

_EXPORTS = {
    "discovery": ("find_masks", "find_scans"),
    "formats": ("MaskFormat",),
    "grid": ("MAX_VOXELS", "Grid"),
    "masks": ("read_mask",),
    "types": ("SearchResult", "LabelClass", "Mask", "MaskSource", "Scan", "ScanSource"),
    "nifti": ("write_nifti",),
    "resampling": ("resample_mask",),
    "scans": ("convert_channels", "read_grid", "read_scan"),
    "segment_rules": ("SegmentRule", "parse_segments"),
    "tables": ("write_csv",),
    "writing": ("get_map_path", "get_mask_path", "write_map", "write_mask"),
}
_MODULE_BY_NAME = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = list(_MODULE_BY_NAME)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_BY_NAME[name]}"), name)
