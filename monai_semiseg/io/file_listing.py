"""Listing the files under the input paths, classified by format."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from monai_semiseg.io.formats import DICOM, RASTER, READABLE_FORMAT_NAMES, get_suffix

_IGNORED_NAMES = ("thumbs.db", "desktop.ini", "__macosx", "@eadir", "$recycle.bin", "dicomdir")
_UNSUPPORTED_SUFFIXES = (".npy", ".npz", ".webp", ".par")
_ARCHIVE_SUFFIX = re.compile(r"\.(zip|7z|rar|tgz|tar(\.(gz|bz2|xz|zst))?)$", re.IGNORECASE)


@dataclass
class Listing:
    """Files by kind. ``unsupported`` files appear to be images in a format that is not read."""

    rasters: list[Path] = field(default_factory=list)
    dicom: list[Path] = field(default_factory=list)
    unsupported: list[Path] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)


def list_files(inputs: Sequence[Path]) -> Listing:
    """List each file once, sorted by name, without hidden files and the metadata files of file managers."""
    listing = Listing()
    seen_paths: set[str] = set()
    for input_path in inputs:
        if not input_path.exists():
            listing.errors.append(f"{input_path} does not exist.\nCheck the path.")
            continue
        for path in _walk_directory(input_path, listing.errors) if input_path.is_dir() else [input_path]:
            absolute_path = os.path.abspath(path)  # noqa: PTH100 (two links to one file are two cases)
            if absolute_path in seen_paths or path.name.startswith("._"):
                continue
            seen_paths.add(absolute_path)
            try:
                _classify_file(path, listing, is_explicit=path == input_path)
            except OSError as error:
                listing.errors.append(_format_open_error(error))
    return listing


def _classify_file(path: Path, listing: Listing, *, is_explicit: bool) -> None:
    if get_suffix(path) in RASTER:
        listing.rasters.append(path)
    elif get_suffix(path) in DICOM or (path.is_file() and _has_dicom_signature(path)):
        listing.dicom.append(path)
    elif match := _ARCHIVE_SUFFIX.search(path.name):
        is_unpacked = (path.parent / path.name[: match.start()]).is_dir()
        if is_explicit or not is_unpacked:
            listing.errors.append(
                f"{path} is an archive.\nUnpack it, and move the archive out of the inputs."
            )
    elif is_explicit and path.suffix.lower() == ".img" and path.with_suffix(".hdr").is_file():
        listing.errors.append(f"{path} holds only the voxels of an image.\nGive {path.with_suffix('.hdr')}.")
    elif is_explicit:
        listing.errors.append(f"{path} is not {READABLE_FORMAT_NAMES}.\nConvert it to one of these.")
    elif path.suffix.lower() in _UNSUPPORTED_SUFFIXES:
        listing.unsupported.append(path)


def _walk_directory(root: Path, errors: list[str]) -> Iterator[Path]:
    visited_directories: set[Path] = set()
    for directory, subdirectories, file_names in os.walk(
        root, onerror=lambda error: errors.append(_format_open_error(error)), followlinks=True
    ):
        resolved_directory = Path(directory).resolve()
        if resolved_directory in visited_directories:
            subdirectories.clear()
            continue
        visited_directories.add(resolved_directory)
        subdirectories[:] = sorted(filter(_is_included, subdirectories))
        yield from (Path(directory, name) for name in sorted(filter(_is_included, file_names)))


def _is_included(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in _IGNORED_NAMES


def _format_open_error(error: OSError) -> str:
    return f"{error.filename} cannot be opened: {error.strerror}.\nCheck its permissions."


def _has_dicom_signature(path: Path) -> bool:
    """Look for "DICM" after the preamble or, without a preamble, for a group 8 tag and its VR or length."""
    with path.open("rb") as file:
        prefix = file.read(132)
    if prefix[128:] == b"DICM":
        return True
    has_group_8_tag = len(prefix) == 132 and prefix[:2] == b"\x08\x00" and prefix[3] == 0
    has_explicit_vr = prefix[4:6] in (b"UL", b"CS", b"UI")
    return has_group_8_tag and (has_explicit_vr or (prefix[4] > 0 and prefix[5:8] == bytes(3)))
