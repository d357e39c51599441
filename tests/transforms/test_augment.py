import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from monai_semiseg.transforms.augment import RandAffinePatchd, RandIntensityBatch
from monai_semiseg.transforms.patch_sampling import sample_patch
from tests.cases import compute_dice, make_sphere_case

seeds = st.integers(0, 2**32 - 1)


@given(seeds, st.sampled_from([(6, 5), (6, 5, 4)]))
def test_affine_sampling_matches_scipy(seed, shape):
    rng, spatial_dims = np.random.default_rng(seed), len(shape)
    volume = rng.normal(size=(1, *[9, 12, 7][:spatial_dims])).astype(np.float32)
    matrix, center = rng.normal(size=(spatial_dims, spatial_dims)), rng.uniform(-3, 12, spatial_dims)
    offset = center - matrix @ ((np.array(shape) - 1) / 2)
    for order in (0, 1):
        expected = ndimage.affine_transform(
            volume[0], matrix, offset, shape, order=order, mode="grid-constant"
        )
        actual = sample_patch(volume, matrix, center, shape, torch.device("cpu"), nearest=not order)
        assert np.allclose(actual[0], expected, atol=1e-4)


@given(seeds, st.sampled_from([(6, 5), (6, 5, 4)]))
def test_elastic_deformation_matches_scipy(seed, shape):
    rng, spatial_dims = np.random.default_rng(seed), len(shape)
    volume = rng.normal(size=(1, *[19, 22, 17][:spatial_dims])).astype(np.float32)
    matrix, center = rng.normal(size=(spatial_dims, spatial_dims)), rng.uniform(3, 12, spatial_dims)
    control_points = rng.normal(0, 2, (spatial_dims, *[3] * spatial_dims))
    displacements = np.stack(
        [ndimage.zoom(axis, np.divide(shape, 3), order=1, mode="nearest") for axis in control_points]
    )
    voxels = (np.indices(shape) + displacements).reshape(spatial_dims, -1).T - (np.array(shape) - 1) / 2
    expected = ndimage.map_coordinates(
        volume[0], (voxels @ matrix.T + center).T, order=1, mode="grid-constant"
    )
    actual = sample_patch(volume, matrix, center, shape, torch.device("cpu"), control_points=control_points)
    assert np.allclose(actual.flatten(), expected, atol=1e-4)


@given(seeds, st.sampled_from([(40, 40), (32, 32, 32)]), st.sampled_from([1, 2]), st.sampled_from([0, 1.5]))
def test_image_and_label_get_the_same_transform(seed, patch, label_scale, elastic):
    label = (make_sphere_case(0, (30, 30, 30), (1, 1, 1)).label > 0).astype(np.uint8)
    upsampled_label = np.kron(label, np.ones((label_scale,) * 3, np.uint8))
    item = {
        "image": label[None].astype(np.float16),
        "label": upsampled_label[None],
        "foreground_locations": np.array([[0.5] * 3]),
    }
    crop = RandAffinePatchd(
        patch, foreground=1, rotate=0.5, spin=0.5, scale=0.3, mirror_axes=(0, 1), elastic=elastic
    )
    torch.manual_seed(seed)
    first = crop(item)
    torch.manual_seed(seed)
    assert torch.equal(crop(item)["image"], first["image"])
    assert compute_dice(first["image"] > 0.5, first["label"]) > 0.93


@given(seeds)
def test_only_the_named_axes_are_mirrored(seed):
    torch.manual_seed(seed)
    image = np.indices((20, 20, 20)).astype(np.float32)
    patch = RandAffinePatchd((4, 4, 4), rotate=0.15, scale=0.2, mirror_axes=(1,))({"image": image})["image"]
    assert patch[0].diff(dim=0).median() > 0
    assert patch[2].diff(dim=2).median() > 0


@pytest.mark.parametrize(
    "image", [torch.zeros(2, 1, 8, 8), torch.randn(2, 3, 8, 8, 8)], ids=["blank", "noise"]
)
def test_intensity_changes_stay_finite(image):
    changed = RandIntensityBatch()(image)
    assert changed.isfinite().all()
    assert not torch.equal(changed, image)
    assert torch.equal(RandIntensityBatch(0)(image), image)
