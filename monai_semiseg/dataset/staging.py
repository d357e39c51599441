"""Replacing a dataset's files so that an interruption never leaves a partial dataset that opens."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from monai_semiseg.dataset.manifest import DIRECTORY_SUFFIX, MANIFEST, Manifest
from monai_semiseg.errors import UserError

_WORK_DIRECTORY = ".converting"
_DATA_DIRECTORIES = [
    f"{prefix}{suffix}" for suffix in DIRECTORY_SUFFIX.values() for prefix in ("images", "labels")
]
_SYSTEM_FILES = ("Thumbs.db", "desktop.ini")


def read_previous_manifest(output_dir: Path) -> Manifest | None:
    """Return the manifest in ``output_dir``, or the one that an interrupted update was replacing."""
    for path in (output_dir / MANIFEST, output_dir / _WORK_DIRECTORY / MANIFEST):
        if path.is_file():
            try:
                return Manifest.read(path)
            except UserError as error:
                raise UserError(f"{output_dir} was not changed; choose another --out. {error}") from None
    return None


@contextmanager
def stage_dataset(output_dir: Path, made_by: str) -> Iterator[Path]:
    """Yield an empty directory whose dataset, if the block succeeds, moves to ``output_dir``."""
    _validate_overwrite(output_dir, made_by)
    is_new = not output_dir.exists()
    work_dir, staging_dir = output_dir / _WORK_DIRECTORY, output_dir / _WORK_DIRECTORY / "new"
    work_dir.mkdir(parents=True, exist_ok=True)
    lock = FileLock(work_dir / "lock", blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise UserError(
            f"Another command is writing {output_dir}. Wait for it, or choose another --out."
        ) from None
    try:
        shutil.rmtree(staging_dir, ignore_errors=True)
        staging_dir.mkdir()
        yield staging_dir
        _publish_dataset(staging_dir, output_dir)
    finally:
        shutil.rmtree(staging_dir, ignore_errors=True)
        lock.release()
        if not (work_dir / MANIFEST).exists():
            shutil.rmtree(work_dir, ignore_errors=True)
            if is_new and not any(output_dir.iterdir()):
                output_dir.rmdir()


def _publish_dataset(staging_dir: Path, output_dir: Path) -> None:
    """While directories move, ``output_dir`` has no manifest; the pending one retains the splits."""
    pending_manifest = output_dir / _WORK_DIRECTORY / MANIFEST
    shutil.copyfile(staging_dir / MANIFEST, staging_dir / "copy")
    (staging_dir / "copy").replace(pending_manifest)
    (output_dir / MANIFEST).unlink(missing_ok=True)
    for directory in _DATA_DIRECTORIES:
        if (output_dir / directory).exists():
            (output_dir / directory).rename(staging_dir / f"old-{directory}")
        if (staging_dir / directory).exists():
            (staging_dir / directory).rename(output_dir / directory)
    pending_manifest.replace(output_dir / MANIFEST)


def _validate_overwrite(output_dir: Path, made_by: str) -> None:
    if output_dir.exists() and not output_dir.is_dir():
        raise UserError(f"{output_dir} is a file. Give --out a new or empty directory.")
    previous = read_previous_manifest(output_dir)
    if previous is None:
        if _list_visible_files(output_dir):
            raise UserError(
                f"{output_dir} holds files that are not a dataset. Give --out a new or empty directory."
            )
        return
    if previous.made_by != made_by:
        raise UserError(
            f"{output_dir} holds a dataset that `{previous.made_by}` wrote. Delete it, or change --out."
        )
    if (output_dir / _WORK_DIRECTORY / MANIFEST).exists():
        return
    listed_paths = {
        output_dir / path for _, case in previous.iter_cases() for path in (case.image, case.label) if path
    }
    for path in (
        path for directory in _DATA_DIRECTORIES for path in _list_visible_files(output_dir / directory)
    ):
        if path not in listed_paths:
            raise UserError(
                f"{path} is not part of the dataset, and an update would delete it. "
                "Move it to the source directory."
            )


def _list_visible_files(directory: Path) -> list[Path]:
    return sorted(path for path in directory.glob("[!.]*") if path.name not in _SYSTEM_FILES)
