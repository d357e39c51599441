"""Writing CSV files that are safe from formula injection."""

import csv
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from monai_semiseg.files import write_atomically

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write UTF-8 atomically. Text that a spreadsheet would run as a formula gains a leading apostrophe."""
    with (
        write_atomically(path) as partial,
        partial.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        csv.writer(file).writerows([_escape_formula(cell) for cell in row] for row in (header, *rows))


def _escape_formula(cell: object) -> object:
    is_formula = isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell)
    return f"'{cell}" if is_formula else cell
