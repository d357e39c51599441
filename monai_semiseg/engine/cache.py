"""The on-disk cache of preprocessed cases, which are read memory-mapped."""

import json
import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.data import Dataset
from monai.transforms import Compose

from monai_semiseg import __version__
from monai_semiseg.console import log, track_progress
from monai_semiseg.engine.cache_key import compute_settings_hash
from monai_semiseg.files import compute_file_hash, write_atomically, write_json
from monai_semiseg.transforms.augment import sample_foreground_locations
from monai_semiseg.user_cache import get_cache_root

_MAX_UNUSED_SECONDS = 14 * 86400
_IMAGE_KEYS = ("image", "spacing")
_LABEL_KEYS = ("label", "foreground_locations")
_MEMORY_MAPPED_KEYS = ("image", "label")
_MAX_OPEN_CASES = 48  # Each holds up to two file descriptors.
_MAX_WORKERS = 4
_MAX_GPU_MEMORY_FRACTION = 0.1
"""The fraction of a GPU's memory that the cases of one dataset may occupy."""


def get_cache_dir() -> Path:
    """Return the cache directory, under ``SEMISEG_CACHE`` if set. It contains scans, so its mode is 0700."""
    cache_dir = get_cache_root() / "preprocessed"
    cache_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    return cache_dir


def prune_cache() -> None:
    """Delete the files that no run has used for two weeks."""
    for path in get_cache_dir().iterdir():
        with suppress(FileNotFoundError):  # Another run may be pruning concurrently.
            if time.time() - path.stat().st_mtime > _MAX_UNUSED_SECONDS:
                path.unlink()


class CacheEntry:
    """The arrays of one preprocessed case, and a JSON record of their source and checksums."""

    def __init__(self, source_hash: str, settings_hash: str, keys: Sequence[str]) -> None:
        self.source = {"source_hash": source_hash, "settings_hash": settings_hash}
        stem = get_cache_dir() / compute_settings_hash((self.source, keys))[:32]
        self.record_path = stem.with_suffix(".json")
        self.array_paths = {key: stem.with_suffix(f".{key}.npy") for key in keys}

    def touch(self) -> bool:
        """Mark the entry as used, which postpones its pruning. Return whether all of its files exist."""
        try:
            for path in (self.record_path, *self.array_paths.values()):
                os.utime(path)
        except FileNotFoundError:
            return False
        return True

    def is_intact(self) -> bool:
        """Return whether the source and the checksums match the record."""
        try:
            return json.loads(self.record_path.read_bytes()) == self._build_record()
        except FileNotFoundError, ValueError:
            return False

    def write(self, arrays: dict[str, np.ndarray]) -> None:
        for key, path in self.array_paths.items():
            with write_atomically(path) as temporary_path:
                np.save(temporary_path, arrays[key])
        write_json(self.record_path, self._build_record())

    def read(self) -> dict[str, np.ndarray]:
        return {
            key: np.asarray(np.load(path, mmap_mode="r" if key in _MEMORY_MAPPED_KEYS else None))
            for key, path in self.array_paths.items()
        }

    def _build_record(self) -> dict[str, Any]:
        checksums = {key: compute_file_hash(path) for key, path in self.array_paths.items()}
        return {**self.source, "sha256": checksums}


class CachedDataset(Dataset):
    """Cases after a deterministic ``transform``, cached on disk by their content and its settings.

    Each item of ``data`` has a ``digest`` of its files. A returned case has ``image`` and ``spacing`` and, if
    it is labeled, ``label`` and ``foreground_locations``. An entry's checksums are verified on first access,
    and a corrupt entry is rebuilt.
    """

    def __init__(self, data: Sequence[dict[str, Any]], transform: Compose) -> None:
        super().__init__(data, transform)
        self._settings_hash = compute_settings_hash((__version__, transform.transforms))
        self._verified_indices: set[int] = set()
        self._read_case = lru_cache(_MAX_OPEN_CASES)(lambda index: self._ensure_entry(index).read())
        self._device_cache: dict[int, dict[str, Any]] = {}

    def __getitem__(self, index: Any) -> dict[str, Any]:
        return self._device_cache.get(index) or self._read_case(index)

    def _ensure_entry(self, index: int) -> CacheEntry:
        """Return the cache entry of a case, after building it if it is missing or corrupt."""
        item = self.data[index]
        keys = _IMAGE_KEYS + _LABEL_KEYS if "label" in item else _IMAGE_KEYS
        entry = CacheEntry(item["digest"], self._settings_hash, keys)
        if not entry.touch():
            entry.write(self._preprocess_case(index))
        elif index not in self._verified_indices and not entry.is_intact():
            log.warning("Cache entry %s failed its checksum and is being rebuilt.", entry.record_path)
            entry.write(self._preprocess_case(index))
        self._verified_indices.add(index)
        return entry

    def _preprocess_case(self, index: int) -> dict[str, np.ndarray]:
        case = self._transform(index)
        arrays = {"image": case["image"].half().numpy(), "spacing": case["image"].pixdim.numpy()}
        if "label" in case:
            arrays["label"] = case["label"].numpy()
            arrays["foreground_locations"] = sample_foreground_locations(arrays["label"][0])
        return arrays

    def cache_on_device(self, device: torch.device) -> None:
        """Copy as many cases to a GPU as fit, so that their patches need no host-to-device transfer."""
        available_bytes = _MAX_GPU_MEMORY_FRACTION * torch.cuda.get_device_properties(device).total_memory
        for index in range(len(self)):
            case = self._read_case(index)
            volumes = {key: case[key] for key in _MEMORY_MAPPED_KEYS if key in case}
            available_bytes -= sum(volume.nbytes for volume in volumes.values())
            if available_bytes < 0:
                break
            tensors = {key: torch.tensor(volume, device=device) for key, volume in volumes.items()}
            self._device_cache[index] = case | tensors

    def prepare(self, title: str, should_stop: Callable[[], bool] = lambda: False) -> None:
        """Build or verify the entries in parallel. If ``should_stop()``, drop the remaining cases."""
        pool = ThreadPoolExecutor(min(torch.get_num_threads(), _MAX_WORKERS))
        try:
            entries = pool.map(self._ensure_entry, range(len(self)))
            for prepared_count, _ in enumerate(track_progress(entries, title, len(self)), start=1):
                if should_stop():
                    self.data = self.data[:prepared_count]
                    break
        finally:
            pool.shutdown(cancel_futures=True)
