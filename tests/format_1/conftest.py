import tarfile
from pathlib import Path

import pytest


@pytest.fixture
def root(tmp_path):
    """Extract the format-1 files into a temporary directory, and substitute it for the path placeholder."""
    directory = tmp_path / "format-1"
    with tarfile.open(Path(__file__).with_name("fixtures.tar.xz")) as archive:
        archive.extractall(directory)
    for path in directory.rglob("*.json"):
        path.write_bytes(path.read_bytes().replace(b"{FIXTURE_ROOT}", directory.as_posix().encode()))
    return directory
