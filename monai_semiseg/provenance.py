"""Which files prediction wrote, from which scan, and whether they have been edited since.

Each output directory has a manifest. A per-user index of checksums also identifies outputs that were copied
or moved out of their directory. Both are append-only, and an output is recorded before it is renamed.
"""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from monai_semiseg.errors import UserError
from monai_semiseg.files import compute_file_hash, write_atomically
from monai_semiseg.user_cache import get_cache_root

MANIFEST_NAME = ".semiseg-outputs"


@dataclass(frozen=True)
class OutputEntry:
    """One version of one output file.

    Attributes:
        file: the POSIX path relative to the output directory.
        rows: a mask's rows of ``volumes.csv``.
        case: the case name of the source scan.
        source: :func:`compute_source_hash` of that scan. Format-1 entries have no ``case`` or ``source``.
    """

    file: str
    sha256: str
    rows: list[list[Any]] = field(default_factory=list)
    case: str | None = None
    source: str | None = None

    @property
    def case_name(self) -> str | None:
        return self.case or (self.rows[0][0] if self.rows else None)


def compute_source_hash(paths: Sequence[Path], frames: Sequence[tuple[int, int]] = ()) -> str:
    """Identify a scan by the bytes of its files and its DICOM ``frames``, independently of its location."""
    file_hashes = [compute_file_hash(path) for path in paths]
    content = [(file_hashes[file_index], frame) for file_index, frame in frames] or file_hashes
    return hashlib.sha256(str(content).encode()).hexdigest()


def make_header_description(source_hash: str) -> str:
    """Return the header text of a predicted mask.

    With it, a label or another scan's mask that has equal voxels still has a different checksum.
    """
    return f"monai-semiseg prediction {source_hash[:8]}"


class OutputManifest:
    """The outputs that prediction wrote under ``output_dir``."""

    def __init__(self, output_dir: Path) -> None:
        self.output_dir = output_dir
        self._file = output_dir / MANIFEST_NAME
        self._versions: dict[Path, list[OutputEntry]] = {}
        self._case_paths: dict[str | None, set[Path]] = defaultdict(set)
        for line in self._file.read_bytes().splitlines() if self._file.is_file() else ():
            with suppress(ValueError, TypeError):  # A full disk can truncate a line.
                self._add_entry(OutputEntry(**json.loads(line)))

    def _add_entry(self, entry: OutputEntry) -> None:
        path = self.output_dir / entry.file
        self._versions[path] = [*self._versions.pop(path, []), entry]
        self._case_paths[entry.case_name].add(path)

    def list_paths(self) -> list[Path]:
        """Return every recorded path that exists, edited or not, the most recently written last."""
        return [path for path in self._versions if path.is_file()]

    def find_unedited_entry(self, path: Path) -> OutputEntry | None:
        """Return the latest entry for ``path`` whose checksum the file still has."""
        if path not in self._versions or not path.is_file():
            return None
        checksum = compute_file_hash(path)
        return next((entry for entry in reversed(self._versions[path]) if entry.sha256 == checksum), None)

    def get_entry(self, path: Path) -> OutputEntry:
        """Return the entry that describes a recorded ``path``: for an edited file, the latest one."""
        versions = self._versions[path]
        return (len(versions) > 1 and self.find_unedited_entry(path)) or versions[-1]

    def get_case_entries(self, case: str) -> list[OutputEntry]:
        """Return the entries of the existing outputs that have the case name ``case``."""
        entries = [self.get_entry(path) for path in sorted(self._case_paths[case]) if path.is_file()]
        return [entry for entry in entries if entry.case_name == case]

    def validate_overwrite(self, path: Path) -> None:
        """Raise a ``UserError`` if ``path`` exists and is not an unedited output."""
        if path.exists() and not self.find_unedited_entry(path):
            is_recorded = path in self._versions
            cause = "was edited after it was predicted" if is_recorded else "was not written by a prediction"
            raise UserError(
                f"{path} {cause}, so it is not overwritten.\nMove it, or choose another output directory."
            )

    @contextmanager
    def write_output(
        self, path: Path, case: str | None = None, source: str | None = None, rows: Sequence[list[Any]] = ()
    ) -> Iterator[Path]:
        """Yield a temporary path to write; record its checksum, then rename it to ``path``.

        After an interruption at any point, ``path`` is absent or has a recorded checksum.
        """
        with write_atomically(path) as temporary_path:
            yield temporary_path
            name = path.relative_to(self.output_dir).as_posix()
            entry = OutputEntry(name, compute_file_hash(temporary_path), list(rows), case, source)
            _append_line(self._file, json.dumps(asdict(entry)))
            self._add_entry(entry)
            if source:
                with suppress(OSError):  # Prediction must also work with a read-only home directory.
                    _append_line(_get_index_path(), f"{temporary_path.stat().st_size} {entry.sha256}")


def find_unedited_predictions(paths: Iterable[Path]) -> set[Path]:
    """Return those ``paths`` that are masks or maps exactly as prediction wrote them.

    A file is identified by the manifest of a parent directory or, under any name, by this user's index.
    Only files with a recorded name or size are hashed. Directories and missing files are ignored.
    """
    index = _read_index()
    load_manifest = cache(OutputManifest)

    def is_unedited_prediction(path: Path) -> bool:
        checksums = index.get(str(path.stat().st_size))
        if checksums and compute_file_hash(path) in checksums:
            return True
        return any(load_manifest(parent).find_unedited_entry(path) for parent in path.parents)

    return {path for path in paths if path.is_file() and is_unedited_prediction(path.resolve())}


def _get_index_path() -> Path:
    return get_cache_root() / "prediction-checksums"


def _read_index() -> dict[str, set[str]]:
    """Return the checksums of this user's predictions, by file size."""
    index = defaultdict(set)
    with suppress(OSError):
        for line in _get_index_path().read_text(encoding="ascii", errors="replace").splitlines():
            size, _, checksum = line.partition(" ")
            index[size].add(checksum)
    return index


def _append_line(path: Path, line: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a", encoding="utf-8") as file:
        file.write(f"\n{line}")  # The leading newline terminates a truncated previous line.
