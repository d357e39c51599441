"""The location of the per-user cache."""

import os
from pathlib import Path


def get_cache_root() -> Path:
    """Return ``$SEMISEG_CACHE``, or else ``monai-semiseg`` in the user's cache directory."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "monai-semiseg"
    return Path(os.environ.get("SEMISEG_CACHE") or default)
