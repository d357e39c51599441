import copy
import hashlib
import json
import os
import pickle

import numpy as np
import pytest
import torch
from monai.data import MetaTensor
from monai.transforms import Compose, ScaleIntensityRanged, Transform

from monai_semiseg.engine import CachedDataset
from monai_semiseg.engine.cache import get_cache_dir, prune_cache
from monai_semiseg.engine.cache_key import compute_settings_hash
from monai_semiseg.transforms import LoadScand, ToWorkingGridd


class GenerateCase(Transform):
    call_count = 0

    def __init__(self, size):
        self.size = size

    def __call__(self, item):
        GenerateCase.call_count += 1
        image = torch.rand(1, *[self.size] * 3, generator=torch.Generator().manual_seed(item["image"]))
        return {"image": MetaTensor(image), "label": (image > 0.5).byte()}


@pytest.fixture(autouse=True)
def use_empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SEMISEG_CACHE", str(tmp_path))
    monkeypatch.setattr(GenerateCase, "call_count", 0)


def read_case(seed=0, digest="a", size=64):
    dataset = CachedDataset([{"image": seed, "label": seed, "digest": digest}], Compose([GenerateCase(size)]))
    dataset.prepare("Preparing")
    return copy.deepcopy(dataset[0])


def test_entries_are_keyed_by_content_and_settings():
    image = read_case()["image"]
    assert np.array_equal(read_case(seed=1)["image"], image)
    assert GenerateCase.call_count == 1
    assert not np.array_equal(read_case(seed=1, digest="b")["image"], image)
    assert read_case(size=8)["image"].shape == (1, 8, 8, 8)


def test_an_entry_records_its_source_and_checksums():
    read_case(digest="source digest")
    [record_path], [image_path] = get_cache_dir().glob("*.json"), get_cache_dir().glob("*.image.npy")
    record = json.loads(record_path.read_text())
    assert record["source_hash"] == "source digest"
    assert record["sha256"]["image"] == hashlib.sha256(image_path.read_bytes()).hexdigest()


def zero_100_kb(content):
    return content[:1000] + bytes(100_000) + content[101_000:]


def truncate_content(content):
    return content[: len(content) // 2]


@pytest.mark.parametrize(
    ("suffix", "corrupt"),
    [
        (".image.npy", zero_100_kb),
        (".label.npy", zero_100_kb),
        (".image.npy", truncate_content),
        (".spacing.npy", truncate_content),
        (".json", truncate_content),
        (".json", lambda content: b"\xff" * len(content)),
    ],
)
def test_a_corrupt_entry_is_rebuilt_once(suffix, corrupt):
    expected = read_case()
    [path] = get_cache_dir().glob(f"*{suffix}")
    path.write_bytes(corrupt(path.read_bytes()))
    for _ in range(2):
        np.testing.assert_equal(read_case(), expected)
    assert GenerateCase.call_count == 2


def test_only_unused_files_are_pruned_and_their_entry_is_rebuilt():
    expected = read_case()
    unused, *recent = sorted(get_cache_dir().iterdir())
    os.utime(unused, (0, 0))
    prune_cache()
    assert sorted(get_cache_dir().iterdir()) == recent
    np.testing.assert_equal(read_case(), expected)


def test_the_key_ignores_object_identity_and_set_order():
    spacing = [1.0, 2.0]
    first, second = (spacing, spacing, {0, 8}), (spacing, list(spacing), {8, 0})
    assert pickle.dumps(first) != pickle.dumps(second)
    assert compute_settings_hash(first) == compute_settings_hash(second)


def test_the_key_covers_every_setting_of_the_preprocessing():
    def compute_key(spacing=2.0, a_max=1.0, dtype=np.float32):
        window = Compose([ScaleIntensityRanged("image", 0.0, a_max, dtype=dtype)])
        return compute_settings_hash([LoadScand(), window, ToWorkingGridd("image", (spacing,) * 3)])

    assert compute_key() == compute_key()
    keys = {compute_key(), compute_key(spacing=3.0), compute_key(a_max=2.0), compute_key(dtype=torch.float16)}
    assert len(keys) == 4
