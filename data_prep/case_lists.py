"""Case lists as people save them, and finding the cases that they name."""

import csv
import difflib
import io
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from monai_semiseg.dataset import NewCase
from monai_semiseg.dataset.writer import sanitize_case_name
from monai_semiseg.errors import UserError
from monai_semiseg.io.name_patterns import normalize_name

HEADINGS = {
    "case": r"(case|image|scan|file)s?(name|id)?|name|id",
    "patient": r"(patient|subject)s?(name|id)?",
    "split": r"split|set|subset|partition",
}
_EXTENSION = re.compile(r"\.(nii(\.gz)?|(seg\.)?nrrd|nhdr|mh[ad]|h5|dcm|png|jpe?g|tiff?|bmp)$", re.IGNORECASE)


@dataclass(frozen=True)
class Row:
    """One line of a list: its cells by column, and its file and line number for messages."""

    location: str
    cells: dict[str, str]


def read_names(path: Path) -> list[Row]:
    """Read a list with one name on each line, and perhaps a heading. Each row has the cell ``case``."""
    text = _read_text(path)
    if (table := _parse_table(path, text, min_column_count=1)) is not None:
        named = ((row.location, row.cells.get("case") or row.cells.get("patient")) for row in table)
        return _validate_has_rows(path, [Row(location, {"case": name}) for location, name in named if name])
    rows = []
    for line, cells in _parse_rows(path, re.sub(r"(?m)^[,;\t]+|[,;\t]+$", "", text), "\t"):
        if len(cells) > 1:
            raise UserError(f"{path}, line {line} has several cells. Put one case on each line.")
        rows.append(Row(f"{path}, line {line}", {"case": cells[0]}))
    return _validate_has_rows(path, rows)


def read_table(path: Path) -> list[Row]:
    """Read a table with at least two of the columns ``case``, ``patient`` and ``split``."""
    table = _parse_table(path, _read_text(path), min_column_count=2)
    if table is None:
        raise UserError(
            f"{path} has no heading line with two or more of the columns case, patient and split. "
            "Begin it with one, such as: case,patient,split"
        )
    return _validate_has_rows(path, table)


def _validate_has_rows(path: Path, rows: list[Row]) -> list[Row]:
    if not rows:
        raise UserError(f"{path} names no case. Fill it in, or leave it out.")
    return rows


def _read_text(path: Path) -> str:
    if not path.is_file():
        raise UserError(f"There is no list at {path}.")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise UserError(f'{path} is not UTF-8 text. Save it again; in Excel, choose "CSV UTF-8".')
    return text


def _parse_rows(path: Path, text: str, delimiter: str) -> list[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise UserError(f"{path}, line {reader.line_num} is not CSV ({error}). Check its quotes.") from None
    return [(line, cells) for line, cells in rows if any(cells) and not cells[0].startswith("#")]


def _parse_table(path: Path, text: str, min_column_count: int) -> list[Row] | None:
    """Return the rows under the first line with ``min_column_count`` known headings, for any delimiter."""
    candidates = []
    for delimiter in ",;\t|":
        rows = _parse_rows(path, text, delimiter)
        for index, (line, cells) in enumerate(rows):
            columns = _find_columns(cells)
            if len(columns) >= min_column_count and columns.keys() != {"split"}:
                candidates.append((-len(columns), line, columns, cells, rows[index + 1 :]))
                break
    if not candidates:
        return None
    _, _, columns, heading, body = min(candidates, key=lambda candidate: candidate[:2])
    table = [
        Row(
            f"{path}, line {line}", {key: "".join(cells[index : index + 1]) for key, index in columns.items()}
        )
        for line, cells in body
        if cells != heading
    ]
    return [row for row in table if any(row.cells.values())]


def _find_columns(cells: Sequence[str]) -> dict[str, int]:
    words = [re.sub(r"[\W_]", "", cell).casefold() for cell in cells]
    columns = {}
    for key, pattern in HEADINGS.items():
        matches = [index for index, word in enumerate(words) if re.fullmatch(pattern, word)]
        if matches:  # "case" wins over a vaguer "id" or "name" beside it
            columns[key] = min(matches, key=lambda index: (not words[index].startswith(key), index))
    return columns


def _normalize_case_name(name: str) -> str:
    return normalize_name(sanitize_case_name(_EXTENSION.sub("", name)))


def _normalize_number(name: str) -> str:
    """Spreadsheets turn ``007`` into ``7``, and some tools ``7`` into ``7.0``."""
    normalized = _normalize_case_name(PureWindowsPath(name).name)
    return match[1] if (match := re.fullmatch(r"0*(\d+)([.,]0+)?", normalized)) else normalized


class CaseFinder:
    """Finds the cases that a typed name stands for. The most exact match wins; a tie is an error."""

    _NORMALIZERS: tuple[Callable[[str], str], ...] = (str, _normalize_case_name, _normalize_number)

    def __init__(self, named_cases: Iterable[tuple[str, NewCase]]) -> None:
        self._cases: dict[str, list[NewCase]] = defaultdict(list)
        for name, case in named_cases:
            if all(case is not other for other in self._cases[name]):
                self._cases[name].append(case)
        self._indices = [_build_index(self._cases, normalize) for normalize in self._NORMALIZERS]

    def find_cases(self, name: str, location: str) -> list[NewCase]:
        """Return the cases of that name, or an empty list."""
        for normalize, index in zip(self._NORMALIZERS, self._indices, strict=True):
            matches = index.get(normalize(name), [])
            if len({case.name for match in matches for case in self._cases[match]}) > 1 and len(matches) > 1:
                raise UserError(
                    f"{location}: {name} could be {' or '.join(matches)}. Write the name in full."
                )
            if matches:
                return self._cases[matches[0]]
        return []

    def get_cases(
        self, name: str, location: str, hint: str = "Correct the name or remove it."
    ) -> list[NewCase]:
        if cases := self.find_cases(name, location):
            return cases
        close_matches = difflib.get_close_matches(name, self._cases, n=1, cutoff=0)
        raise UserError(
            f"{location}: there is no case or patient {name!r}; the nearest is {''.join(close_matches)!r}. "
            f"{hint}"
        )


def _build_index(names: Iterable[str], normalize: Callable[[str], str]) -> dict[str, list[str]]:
    index = defaultdict(list)
    for name in names:
        index[normalize(name)].append(name)
    return index
