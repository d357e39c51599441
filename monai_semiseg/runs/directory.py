"""The files of a run: where they are, and whether they are intact."""

import json
import zipfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError

from monai_semiseg.errors import UserError, format_validation_error
from monai_semiseg.files import compute_file_hash, write_json, write_text
from monai_semiseg.runs.migration import migrate_format_1
from monai_semiseg.runs.record import InputName, RunRecord
from monai_semiseg.user_cache import get_cache_root

_RESTORE_HINT = "Restore it from a copy of the run, or train again into a new output directory."


@dataclass(frozen=True)
class Run:
    """The directory that training writes."""

    root: Path

    @classmethod
    def from_path(cls, run: Self | Path | str) -> Self:
        return cls(Path(run)) if isinstance(run, Path | str) else run

    @property
    def baseline(self) -> Run:
        return Run(self.root / "baseline")

    def fold(self, number: int) -> Run:
        """Return the run of cross-validation fold ``number``, counted from 1."""
        return Run(self.root / "folds" / str(number))

    @property
    def record_file(self) -> Path:
        return self.root / "run.json"

    @property
    def weights(self) -> Path:
        return self.root / "models" / "model.pt"

    @property
    def checkpoint(self) -> Path:
        return self.root / "models" / "checkpoint.pt"

    @property
    def report(self) -> Path:
        return self.root / "report.html"

    @property
    def curves(self) -> Path:
        return self.root / "curves.csv"

    def config(self, name: str) -> Path:
        """Return the path of ``configs/<name>.json``."""
        return self.root / "configs" / f"{name}.json"

    def read_config(self, name: str) -> dict[str, Any]:
        """Return ``configs/<name>.json`` as plain data. No expression or reference in it is resolved."""
        return _read_json_object(self.config(name))

    def save_record(self, record: RunRecord) -> None:
        write_text(self.record_file, record.model_dump_json(indent=2) + "\n")

    def read_record(self) -> RunRecord:
        """Return the record, finished or not. A format-1 file is migrated in memory."""
        if not self.record_file.is_file():
            raise UserError(
                f"{self.root} is not a run: it has no run.json.\n"
                "Pass the output directory of `semiseg train`."
            )
        content = _read_json_object(self.record_file)
        try:
            if content.get("format_version") == 1:
                return migrate_format_1(content, self.read_config("train"), self.report)
            return RunRecord.model_validate(content)
        except ValidationError as error:
            raise UserError(
                f"{self.record_file} is damaged, or from a later release:\n{format_validation_error(error)}\n"
                "Upgrade monai-semiseg, or restore the file."
            ) from None

    def read_resumable_record(self) -> RunRecord | None:
        """Return the record if the run is finished or has a checkpoint, and else ``None``."""
        if not self.record_file.is_file():
            return None
        record = self.read_record()
        return record if record.finished or self.checkpoint.is_file() else None

    def read_finished_record(self) -> RunRecord:
        """Return the record of a run that has written ``models/model.pt``."""
        record = self.read_record()
        if record.finished and not self.weights.is_file():
            raise UserError(f"{self.weights} is missing, although the run is finished.\n{_RESTORE_HINT}")
        if not (self.weights.is_file() and (record.finished or self.checkpoint.is_file())):
            raise UserError(f"{self.root} has no model yet.\nRun its training command again to finish it.")
        return record

    def validate_weights(self) -> None:
        """Raise :class:`UserError` unless ``models/model.pt`` is the file that training wrote."""
        checksum = self.read_finished_record().weights_checksum
        if checksum is None:
            validate_archive(self.weights)
        elif compute_file_hash(self.weights) != checksum:
            raise UserError(
                f"{self.weights} is damaged: its checksum differs from the one in run.json.\n{_RESTORE_HINT}"
            )

    def save_input_locations(self, record: RunRecord, paths: dict[InputName, Path]) -> None:
        """Store the inputs' absolute paths in the user's cache, where a run that was moved finds them."""
        write_json(_get_location_file(record), {name: str(path.resolve()) for name, path in paths.items()})

    def locate_input(self, name: InputName) -> Path | None:
        """Return where the ``dataset`` or the ``init`` run should be, or ``None`` if there was none."""
        record = self.read_record()
        if name not in record.input_paths:
            return None
        with suppress(UserError, KeyError):  # The cache is per user, and can be deleted at any time.
            if (path := Path(_read_json_object(_get_location_file(record))[name])).exists():
                return path
        return (self.root.resolve() / record.input_paths[name]).resolve()

    def locate_dataset(self) -> Path:
        """Return the directory of the dataset that the run was trained on."""
        path = self.locate_input("dataset")
        if path is None or not path.exists():
            raise UserError(
                f"The dataset of {self.root} is not at {path}.\n"
                "Pass its directory as --dataset, or as --dataset_dir to a bundle config."
            )
        return path


def validate_archive(path: Path, hint: str = _RESTORE_HINT) -> None:
    """Raise :class:`UserError` unless every member of a ``torch.save`` archive matches its CRC-32."""
    try:
        with zipfile.ZipFile(path) as archive:
            is_intact = archive.testzip() is None
    except zipfile.BadZipFile, EOFError, NotImplementedError, OSError, ValueError:
        is_intact = False
    if not is_intact:
        raise UserError(f"{path} is damaged: it is truncated, or fails its checksum.\n{hint}")


def _get_location_file(record: RunRecord) -> Path:
    return get_cache_root() / "locations" / f"{record.run_id}.json"


def _read_json_object(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except FileNotFoundError:
        raise UserError(f"{path} is missing.\n{_RESTORE_HINT}") from None
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is damaged: it is not valid JSON ({error}).\n{_RESTORE_HINT}") from None
    if not isinstance(content, dict):
        raise UserError(f"{path} is damaged: it is not a JSON object.\n{_RESTORE_HINT}")
    return content
