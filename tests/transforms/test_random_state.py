"""The contract of MONAI's ``Randomizable``, for every transform that samples with torch."""

import numpy as np
import pytest
import torch
from monai.data import CacheDataset, MetaTensor
from monai.transforms import Compose, EnsureTyped

from monai_semiseg.transforms import (
    CopyPasteViews,
    JigsawViews,
    RandAffinePatchd,
    RandIntensityBatch,
    StrongViews,
)

IMAGES = torch.rand(4, 1, 16, 16, generator=torch.Generator().manual_seed(0))
LABELS = (IMAGES > 0.5).byte()
BATCH = {"image": IMAGES, "label": LABELS[:2], "pseudo_label": LABELS[2:], "name": "kept"}
CASE = {"image": IMAGES[0], "label": LABELS[0], "name": "kept"}

every_transform = pytest.mark.parametrize(
    ("make_transform", "data"),
    [
        (lambda: RandAffinePatchd((8, 8), rotate=0.3, elastic=1), CASE),
        (RandIntensityBatch, IMAGES),
        (lambda: JigsawViews(4, 0.5, intensity=1), BATCH),
        (lambda: CopyPasteViews(0.3), BATCH),
        (lambda: StrongViews(mix=0.9), BATCH),
    ],
    ids=["affine", "intensity", "jigsaw", "copy-paste", "strong"],
)


def get_image(output):
    return output["image"] if isinstance(output, dict) else output


@every_transform
def test_the_random_state_alone_determines_the_output(make_transform, data):
    torch_state = torch.get_rng_state()
    first, second, other = (make_transform().set_random_state(seed) for seed in (1, 1, 2))
    expected = get_image(first(data))
    assert torch.equal(torch.get_rng_state(), torch_state)
    assert torch.equal(get_image(second(data)), expected)
    assert not torch.equal(get_image(other(data)), expected)
    assert not torch.equal(get_image(first(data)), expected)


@every_transform
def test_without_a_random_state_the_torch_seed_applies(make_transform, data):
    images = []
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        images.append(get_image(make_transform()(data)))
    assert torch.equal(images[0], images[1])
    assert not torch.equal(images[0], images[2])


@every_transform
def test_cache_dataset_does_not_freeze_it_and_other_keys_are_kept(make_transform, data):
    dataset = CacheDataset([data], Compose([make_transform()]).set_random_state(0), progress=False)
    assert not torch.equal(get_image(dataset[0]), get_image(dataset[0]))
    assert not isinstance(data, dict) or dataset[0]["name"] == "kept"


@pytest.mark.parametrize(
    ("shape", "patch"), [((24, 20, 22), (4, 6, 4)), ((24, 20, 22), (4, 6)), ((24, 20), (4, 6))]
)
def test_the_affine_of_a_patch_maps_its_voxels_to_their_source(shape, patch):
    """Each channel holds one voxel coordinate, and the patch is sampled around a central label."""
    affine = torch.diag(torch.tensor([1.0, 1.5, 2.0, 1.0], dtype=torch.float64))
    image = MetaTensor(np.indices(shape).astype(np.float32), affine=affine, meta={"source": "scan"})
    label = torch.zeros(1, *shape)
    label[0, *[size // 2 for size in shape]] = 1
    crop = RandAffinePatchd(patch, foreground=1, rotate=0.3, scale=0.2, mirror_axes=(0, 1))
    transform = Compose([EnsureTyped("label"), crop]).set_random_state(0)
    for _ in range(5):
        output = transform({"image": image, "label": label})
        patch_to_image = affine.inverse() @ output["image"].affine
        indices = torch.from_numpy(np.indices(patch).reshape(len(patch), -1)).double()
        expected = patch_to_image[: len(shape), : len(patch)] @ indices + patch_to_image[: len(shape), 3:]
        assert torch.allclose(output["image"].as_tensor().flatten(1).double(), expected, atol=1e-3)
        assert output["image"].meta["source"] == "scan"
        assert torch.equal(output["label"].affine, output["image"].affine)
    assert torch.equal(image.affine, torch.diag(torch.tensor([1.0, 1.5, 2.0, 1.0], dtype=torch.float64)))
