"""Reading a label of any format."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from monai_semiseg.errors import UserError
from monai_semiseg.io import slicer
from monai_semiseg.io.discovery import find_single_mask
from monai_semiseg.io.formats import IMAGE_2D, NRRD, RASTER, get_suffix, translate_read_errors
from monai_semiseg.io.rasters import get_reader
from monai_semiseg.io.resampling import has_same_voxels, reconcile_affine, resample_mask
from monai_semiseg.io.segment_rules import SegmentRule, parse_segments
from monai_semiseg.io.segments import flatten_segments
from monai_semiseg.io.types import Mask, MaskSource, Scan
from monai_semiseg.io.voxel_validation import convert_label_values


def read_mask(
    source: MaskSource | Path | str,
    on: Scan | Mask | None = None,
    segments: Sequence[SegmentRule] | str | None = None,
) -> Mask:
    """Read a label, and resample it to the grid of the scan or mask ``on``. An RTSTRUCT requires ``on``.

    ``segments`` selects, orders and merges named segments, which then have the values 1, 2, ... in that
    order. It has no effect on a file that does not name its segments.
    """
    path = (source if isinstance(source, MaskSource) else find_single_mask(Path(source))).paths[0]
    rules = parse_segments(segments) if isinstance(segments, str) else segments
    if get_suffix(path) in IMAGE_2D:
        from monai_semiseg.io import images_2d

        mask = images_2d.read_mask(path)
    elif get_suffix(path) in RASTER:
        mask = _read_label_volume(path, rules)
    else:
        from monai_semiseg.io.dicom.labels import read_label

        mask = read_label(path, on, rules)
    if on is None:
        return mask
    if isinstance(on, Scan) and on.source.is_dicom and get_suffix(path) in RASTER:
        from monai_semiseg.io.dicom.labels import match_slices

        mask = match_slices(mask, on)
    mask = reconcile_affine(mask, on.grid)
    if _has_meaningless_position(mask, on):
        mask = replace(mask, has_position=False)
    return resample_mask(mask, on.grid, on.location)


def _has_meaningless_position(mask: Mask, image: Scan | Mask) -> bool:
    """Return whether ``mask`` has the shape of ``image`` and a position that its editor made up.

    That is so if the image has no position (ITK derives one from a PNG's resolution tag, for example),
    or if the label is a 2D file, which cannot store a position in 3D.
    """
    if mask.grid.shape != image.grid.shape or has_same_voxels(mask.grid, image.grid):
        return False
    is_2d_file = mask.grid.shape[2] == 1 and "z" in mask.grid.uncalibrated_axes
    return is_2d_file or not image.has_position


def _read_label_volume(path: Path, rules: Sequence[SegmentRule] | None) -> Mask:
    raster = get_reader(path).read_raster(path, is_label=True)
    if get_suffix(path) in NRRD:
        with translate_read_errors(path):
            segments = slicer.read_segments(raster.data, raster.header.fields)
        if segments:
            return flatten_segments(path, segments, raster.grid, rules)
    if len(raster.data) > 1:
        raise UserError(
            f"{path} has {len(raster.data)} channels, so it is an image or a probability map, not a label.\n"
            "Give a label with one integer per voxel."
        )
    data = convert_label_values(path, raster.data[0])
    return Mask(data, raster.grid, path=path, has_position=raster.has_position)
