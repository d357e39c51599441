"""The result of an evaluation, as a text table and as a CSV file."""

import csv
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from monai_semiseg.errors import UserError
from monai_semiseg.evaluation.metrics import METRICS, ClassMetrics, MeanMetrics, Summary, summarize_metrics
from monai_semiseg.io import write_csv
from monai_semiseg.io.formats import get_suffix

_COLUMNS = ("case", "label", *METRICS, "name", "status", "units")
_SPARSE_COLUMNS = (*_COLUMNS, "annotated_dice")
_MAX_HEADER_BYTES = 1024


@dataclass(frozen=True)
class Evaluation:
    """Metrics per case and class. Each ``label`` is the class's value in the user's own labels."""

    scores: list[ClassMetrics]
    names: dict[int, str]
    """The class name of each label value."""
    units: dict[str, str]
    """The units of each case's distances: ``"mm"``, ``"voxel"`` or ``"pixel"``."""
    problems: list[str]
    """Error messages for unscored cases and class mismatches. A command fails if there are any."""
    unscored_count: int = 0
    """The number of a run's held-out cases that have no scores. If positive, ``table`` shows no mean."""

    @property
    def summary(self) -> Summary:
        """The means per class and overall. Mean distances are NaN if the cases differ in their units."""
        return summarize_metrics(self.scores, with_distances=len(self._list_dense_units()) < 2)

    def table(self) -> str:
        """Format the means as aligned text. Cases with a sparse reference get a separate table."""
        if self.unscored_count:
            return f"No mean score: {self.unscored_count} held-out case(s) were not scored."
        summary = self.summary
        rows = [(self.names[label], means) for label, means in summary.classes.items()]
        if len(rows) > 1:
            rows.append(("Mean", summary))
        sections = []
        if summary.case_count or not summary.sparse_count:
            sections.append(_format_dense_table(rows, self._list_dense_units()))
        if summary.sparse_count:
            sections.append(_format_sparse_table(rows, summary.sparse_count))
        return "\n\n".join(sections)

    def write(self, path: Path) -> None:
        """Write one CSV row per case and class, with the column ``annotated_dice`` if any row is sparse."""
        columns = _SPARSE_COLUMNS if any(score.sparse for score in self.scores) else _COLUMNS
        rows = []
        for score in self.scores:
            cells = vars(score) | {
                "name": self.names[score.label],
                "status": score.status,
                "units": self.units[score.case],
            }
            rows.append([_format_csv_cell(cells[column]) for column in columns])
        write_csv(path, columns, rows)

    def _list_dense_units(self) -> list[str]:
        dense_units = {self.units[score.case] for score in self.scores if not score.sparse}
        return sorted(dense_units or set(self.units.values()))


def validate_overwrite(output_path: Path) -> None:
    """Raise a ``UserError`` unless ``output_path`` is new, empty or a table that ``Evaluation`` wrote."""
    hint = "Give --out the name of a new file, such as metrics.csv."
    if get_suffix(output_path):
        raise UserError(f"{output_path} has an image file extension, but the output is CSV.\n{hint}")
    if not output_path.exists():
        return
    if not output_path.is_file():
        raise UserError(f"{output_path} is a directory or a device, not a file.\n{hint}")
    with output_path.open("rb") as file:
        content = file.read(_MAX_HEADER_BYTES).decode("utf-8-sig", errors="replace")
    header = next(csv.reader(content.splitlines()[:1]), [])
    if content and tuple(header) not in (_COLUMNS, _SPARSE_COLUMNS):
        raise UserError(f"{output_path} does not have the columns of earlier scores, so it is kept.\n{hint}")


def _format_dense_table(rows: Sequence[tuple[str, MeanMetrics]], units: Sequence[str]) -> str:
    units_text = "/".join(units)
    cells = [["Class", "Cases", "Dice", "Jaccard", f"95HD ({units_text})", f"ASD ({units_text})", "Missed"]]
    for name, means in rows:
        overlaps = [_format_mean(value, 4) for value in (means.dice, means.jaccard)]
        distances = [_format_mean(value, 2) for value in (means.hd95, means.asd)]
        cells.append([name, str(means.case_count), *overlaps, *distances, str(means.missed_count)])
    table = _align_columns(cells)
    if len(units) > 1:
        return f"{table}\nNo mean distances: the cases differ in their units."
    return table


def _format_sparse_table(rows: Sequence[tuple[str, MeanMetrics]], sparse_count: int) -> str:
    cells = [["Class", "Annotated voxels only"]]
    cells += [[name, _format_mean(means.annotated_dice, 4)] for name, means in rows]
    return (
        f"{sparse_count} case(s) have a sparse reference, which cannot measure a whole structure.\n"
        "The overlap below is not the Dice of the structure, which can be far lower.\n"
        f"{_align_columns(cells)}"
    )


def _align_columns(rows: Sequence[Sequence[str]]) -> str:
    """Left-align the first column and right-align the others."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:], strict=True)])
        for name, *cells in rows
    )


def _format_mean(value: float, decimals: int) -> str:
    return "-" if math.isnan(value) else f"{value:.{decimals}f}"


def _format_csv_cell(value: object) -> object:
    return "NaN" if isinstance(value, float) and math.isnan(value) else value
