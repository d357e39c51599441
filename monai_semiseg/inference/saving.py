"""Writing masks, maps and ``volumes.csv``. An output is replaced only by a prediction of the same scan."""

from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ignite.engine import Engine, Events
from monai.transforms import Transform
from pydantic import SkipValidation, validate_call

from monai_semiseg.engine import distributed
from monai_semiseg.errors import UserError
from monai_semiseg.inference.postprocessing import Removal
from monai_semiseg.inference.quality import (
    compute_entropy,
    compute_expected_dice,
    compute_quality_flags,
    summarize_uncertainty,
)
from monai_semiseg.io import (
    MaskFormat,
    Scan,
    get_map_path,
    get_mask_path,
    read_mask,
    write_csv,
    write_map,
    write_mask,
)
from monai_semiseg.provenance import OutputManifest, compute_source_hash, make_header_description
from monai_semiseg.transforms.grid import get_resampling_plan

_COLUMNS = (
    *("case", "label", "name", "voxels", "volume_ml", "expected_dice", "check"),
    *("removed_voxels", "removed_components"),
)
_MIN_SAME_SCAN_DICE = 0.98
"""A mask with no recorded source is attributed to a scan whose prediction overlaps it this well."""


class SaveMaskd(Transform):
    """Write ``pred`` on its scan's grid, in the user's label values. As a handler, write ``volumes.csv``.

    Args:
        probabilities: also write each class's probability, from the item's ``probabilities``.
        uncertainty: also write their entropy, normalized to 0..1.
    """

    @validate_call
    def __init__(
        self,
        model: SkipValidation[Any],
        output_dir: Path,
        format: MaskFormat | None = None,
        probabilities: bool = False,
        uncertainty: bool = False,
    ) -> None:
        self.record, self.output_dir, self.format = model.record, output_dir, format
        requested_maps = {"probabilities": probabilities, "uncertainty": uncertainty}
        self.map_names = [name for name, is_requested in requested_maps.items() if is_requested]
        self.manifest = OutputManifest(output_dir)
        self.volumes_path = output_dir / "volumes.csv"
        self.manifest.validate_overwrite(self.volumes_path)
        self.masks: list[Path] = []

    def __call__(self, data: Mapping[Hashable, Any]) -> Mapping[Hashable, Any]:
        scan, label_map, probabilities = data["scan"], data["pred"][0].numpy(), data["probabilities"]
        case, source_hash = scan.source.name, compute_source_hash(scan.source.paths, scan.source.frames)
        mask_path = get_mask_path(scan.source, self.output_dir, self.format)
        map_paths = {name: get_map_path(scan.source, self.output_dir, name) for name in self.map_names}
        self._validate_outputs([mask_path, *map_paths.values()], scan, source_hash, label_map)
        description = make_header_description(source_hash)
        with self.manifest.write_output(mask_path, case, source_hash, self._build_rows(data)) as path:
            write_mask(label_map, scan, path, self.record.classes, self.format, description)
        self.masks.append(mask_path)
        for name, map_path in map_paths.items():
            values = compute_entropy(probabilities) if name == "uncertainty" else probabilities
            values = get_resampling_plan(data["image"]).resample_to_source(values)
            with self.manifest.write_output(map_path, case, source_hash) as path:
                write_map(values.clamp_(0, 1).numpy(), scan, path)
        return data

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.COMPLETED, self._write_volumes)

    def _validate_outputs(
        self, paths: Sequence[Path], scan: Scan, source_hash: str, label_map: np.ndarray
    ) -> None:
        """Raise a ``UserError`` if ``paths``, or the case's rows in ``volumes.csv``, belong to other data."""
        for path in paths:
            self.manifest.validate_overwrite(path)
        case_entries = self.manifest.get_case_entries(scan.source.name)
        path_entries = [self.manifest.get_entry(path) for path in paths if path.exists()]
        for entry in (*case_entries, *path_entries):
            path = self.output_dir / entry.file
            if entry.source:
                is_same_scan = entry.source == source_hash
            elif entry.rows:
                is_same_scan = self._matches_prediction(path, scan, label_map)
            else:  # A format-1 map belongs to the mask of its case, which has just been checked.
                is_same_scan = bool(case_entries)
            if not is_same_scan:
                cause = "was" if entry.source else "has no recorded source and may have been"
                raise UserError(
                    f"{path} {cause} predicted from another scan than {scan.location}, so it is not "
                    "overwritten.\nChoose another output directory, delete that file, or predict both scans "
                    "in one command, which gives them distinct names."
                )

    def _matches_prediction(self, path: Path, scan: Scan, label_map: np.ndarray) -> bool:
        try:
            stored = read_mask(path, on=scan).data != self.record.classes[0].value
        except UserError:
            return False
        overlap = np.count_nonzero(label_map[stored])
        total_size = np.count_nonzero(stored) + np.count_nonzero(label_map)
        return bool(2 * overlap >= _MIN_SAME_SCAN_DICE * total_size)

    def _build_rows(self, data: Mapping[Hashable, Any]) -> list[list[Any]]:
        """Return one row of ``_COLUMNS`` for each foreground class."""
        scan, label_map = data["scan"], data["pred"][0].numpy()
        expected_dice = compute_expected_dice(data["probabilities"])
        uncertainty = summarize_uncertainty(expected_dice)
        rows = []
        for class_index, label_class in enumerate(self.record.classes[1:], start=1):
            mask = label_map == class_index
            voxel_count = int(np.count_nonzero(mask))
            volume_ml = round(voxel_count * scan.grid.voxel_volume / 1000, 4) if scan.has_voxel_volume else ""
            removal = data.get("removed", {}).get(class_index, Removal())
            flags = compute_quality_flags(self.record, class_index, mask, scan, uncertainty)
            if removal.was_confident:
                flags.append("confident component removed")
            rows.append(
                [
                    scan.source.name,
                    label_class.value,
                    label_class.name,
                    voxel_count,
                    volume_ml,
                    round(expected_dice[class_index], 3) if voxel_count else 0.0,
                    "; ".join(flags),
                    removal.voxel_count,
                    removal.component_count,
                ]
            )
        return rows

    def _write_volumes(self) -> None:
        """Write one row per case and class, including the masks of earlier commands."""
        [mask_count] = distributed.all_reduce_max(len(self.masks))
        if not mask_count or distributed.get_rank() != 0:
            return
        self.manifest = OutputManifest(self.output_dir)  # Includes the masks of the other ranks.
        self.manifest.validate_overwrite(self.volumes_path)
        entries = [self.manifest.get_entry(path) for path in self.manifest.list_paths()]
        case_rows = {entry.rows[0][0]: entry.rows for entry in entries if entry.rows}
        rows = [row for case in sorted(case_rows) for row in case_rows[case]]
        with self.manifest.write_output(self.volumes_path) as path:
            # Format-1 rows lack the last columns.
            write_csv(path, _COLUMNS, [row + [""] * (len(_COLUMNS) - len(row)) for row in rows])
