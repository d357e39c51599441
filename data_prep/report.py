"""``semiseg-prep check``: a dataset as a table, a list of issues and a contact sheet."""

import shlex
import sys
from collections import Counter
from collections.abc import Sequence
from functools import partial
from itertools import zip_longest
from pathlib import Path

from PIL import Image
from rich.cells import cell_len, set_cell_size

from data_prep.contact_sheet import render_tile, write_sheets
from monai_semiseg.dataset import Case, Dataset, Split
from monai_semiseg.dataset.case_statistics import CaseStatistics, compute_case_statistics
from monai_semiseg.dataset.checks import (
    ValidationIssue,
    check_case_statistics,
    check_manifest,
    list_conversion_warnings,
)
from monai_semiseg.dataset.parallel import map_cases
from monai_semiseg.errors import UserError

_MAX_ROWS_AFTER_SCAN = 20
_MAX_CLASS_COLUMNS = 6
_SPLIT_NAMES: dict[Split, str] = {
    "training": "labeled",
    "unlabeled": "unlabeled",
    "validation": "validation",
    "test": "test",
}


def print_report(
    dataset: Dataset, output_dir: Path, workers: int, errors: Sequence[str], is_full_check: bool
) -> int:
    """Print the report, write the contact sheets in ``output_dir``, and return the exit status."""
    split_cases = [
        (split, case)
        for split, case in dataset.manifest.iter_cases()
        if all((dataset.root / path).is_file() for path in (case.image, case.label) if path)
    ]
    issues = [ValidationIssue("Error", error) for error in errors] + check_manifest(dataset)
    if is_full_check:  # A conversion has just printed them.
        issues += list_conversion_warnings(dataset)
    splits, statistics = [], []
    tiles: list[Image.Image] = []
    results = map_cases(partial(_inspect_case, dataset), split_cases, "Checking", workers)
    for (split, _), result in zip(split_cases, results, strict=True):
        if isinstance(result, UserError):
            issues.append(ValidationIssue("Error", str(result)))
            continue
        statistics.append(result[0])
        splits.append(split)
        tiles += [] if result[1] is None else [result[1]]
    _print_table(
        dataset,
        list(zip(splits, statistics, strict=True)),
        len(splits) if is_full_check else _MAX_ROWS_AFTER_SCAN,
    )
    print_summary(dataset)
    if sheets := write_sheets(tiles, dataset.classes, output_dir):
        more = f" and {len(sheets) - 1} more beside it" if len(sheets) > 1 else ""
        print(f"Contact sheet: {sheets[0]}{more}")
    return print_issues(dataset, issues + check_case_statistics(dataset, statistics))


def print_summary(dataset: Dataset) -> None:
    """Print the case count of each split, the modality and the classes."""
    counts = Counter(split for split, _ in dataset.manifest.iter_cases())
    patients = len({case.patient for _, case in dataset.manifest.iter_cases()})
    splits = ", ".join(f"{counts[split]} {word}" for split, word in _SPLIT_NAMES.items() if split in counts)
    kind = "2D images" if dataset.has_2d_images else "volumes"
    print(f"{dataset.root}: {splits} ({kind}; {patients} patient{'s' * (patients != 1)})")
    print(f"Modality: {', '.join(dict.fromkeys(dataset.modalities))}; channels: {dataset.channels}")
    if classes := dataset.classes[1:]:
        print(
            "Classes: "
            + ", ".join(f"{label_class.name} (value {label_class.value})" for label_class in classes)
        )


def print_issues(dataset: Dataset, issues: Sequence[ValidationIssue]) -> int:
    """Print the issues, most severe last, and return the exit status."""
    for level in ("Note", "Warning", "Error"):
        for issue in issues:
            if issue.level == level:
                print(
                    f"{level}: {issue.message}",
                    file=sys.stdout if level == "Note" else sys.stderr,
                    flush=True,
                )
    if any(issue.level == "Error" for issue in issues):
        return 1
    if dataset.training:
        run = Path("runs", dataset.root.resolve().name)
        print(f"Next: semiseg train {shlex.quote(str(dataset.root))} --out {shlex.quote(str(run))}")
    return 0


def _inspect_case(
    dataset: Dataset, split_case: tuple[Split, Case]
) -> tuple[CaseStatistics, Image.Image | None]:
    split, case = split_case
    statistics, scan, label = compute_case_statistics(dataset, case)
    if label is None and dataset.training:
        return statistics, None
    return statistics, render_tile(f"{case.name} ({_SPLIT_NAMES[split]})", scan, label)


def _format_row(dataset: Dataset, split: Split, statistics: CaseStatistics, column_unit: str) -> list[str]:
    case, grid = statistics.case, statistics.grid
    row = [case.name, "" if case.patient == case.name else case.patient, _SPLIT_NAMES[split], grid.describe()]
    if not dataset.has_2d_images:
        steps = zip("xyz", grid.spacing, strict=True)
        row.append("×".join("?" if axis in grid.uncalibrated_axes else f"{step:.3g}" for axis, step in steps))
    if column_unit != "mL":
        sizes = [str(count) for count in statistics.voxel_counts]
    elif grid.has_voxel_volume:
        sizes = [f"{volume:.0f}" if volume >= 100 else f"{volume:.3g}" for volume in statistics.volumes_ml]
    else:
        sizes = [f"{count} voxels" for count in statistics.voxel_counts]
    return row + sizes[:_MAX_CLASS_COLUMNS]


def _print_table(dataset: Dataset, cases: Sequence[tuple[Split, CaseStatistics]], max_row_count: int) -> None:
    """Print plain columns that are never wrapped or truncated, so that a name can be searched for."""
    has_volumes = any(item.grid.has_voxel_volume for _, item in cases if item.voxel_counts)
    unit = "pixels" if dataset.has_2d_images else "mL" if has_volumes else "voxels"
    rows = [_format_row(dataset, split, statistics, unit) for split, statistics in cases]
    heading = ["Case", "Patient", "Split", "Size", *([] if dataset.has_2d_images else ["Spacing (mm)"])]
    heading += [f"{label_class.name} ({unit})" for label_class in dataset.classes[1 : 1 + _MAX_CLASS_COLUMNS]]
    columns = [
        column for column in zip_longest(heading, *rows[:max_row_count], fillvalue="") if any(column[1:])
    ]
    widths = [max(map(cell_len, column)) for column in columns]
    for cells in zip(*columns, strict=True):
        print(
            "  ".join(set_cell_size(cell, width) for cell, width in zip(cells, widths, strict=True)).rstrip()
        )
    if len(rows) > max_row_count:
        print(f"... and {len(rows) - max_row_count} more; `semiseg-prep check` lists them all.")
    print()
