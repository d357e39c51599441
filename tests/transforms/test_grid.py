from unittest import mock

import nibabel as nib
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from monai.data import DataLoader, Dataset, MetaTensor, decollate_batch
from monai.transforms import Compose, Invertd, LoadImaged, SpatialPadd
from PIL import Image

from monai_semiseg.transforms import ToSourceGridd, ToWorkingGridd, ZScored
from monai_semiseg.transforms.grid import get_resampling_plan
from monai_semiseg.transforms.resampling import resize_axis
from tests.io.builders import make_affine, make_label_map, reorient_array

STORAGE_ORDERS = {"order": st.permutations(range(3)), "flips": st.tuples(*[st.booleans()] * 3)}


def make_item(array, matrix):
    return {"image": MetaTensor(torch.from_numpy(array.copy())[None], affine=torch.from_numpy(matrix))}


def make_ramp(shape, matrix):
    """A linear function of the world position, which linear interpolation keeps."""
    world = np.moveaxis(np.indices(shape), 0, -1) @ matrix[:3, :3].T + matrix[:3, 3]
    return (world @ [1.0, -2.0, 0.5]).astype(np.float32)


@given(**STORAGE_ORDERS, spacing=st.tuples(*[st.floats(0.6, 2)] * 3))
def test_world_coordinates_are_preserved(order, flips, spacing):
    matrix = make_affine((1.0, 1.2, 1.5), degrees=(10, -15, 5))
    source = make_item(*reorient_array(make_ramp((24, 21, 17), matrix), matrix, order, flips))
    working = ToWorkingGridd("image", spacing)(source)["image"]
    inner = (slice(3, -3),) * 3
    expected = make_ramp(working.shape[1:], working.affine.numpy())
    error = working[0].numpy()[inner] - expected[inner]  # Anti-aliasing adds a little ripple, but no shift.
    assert abs(error.mean()) < 0.1
    assert abs(error).max() < 0.5
    inverted = ToSourceGridd("pred")({"image": working, "pred": working.as_tensor()})["pred"]
    assert torch.equal(inverted.affine, source["image"].affine)
    assert np.allclose(inverted[0].numpy()[inner], source["image"][0].numpy()[inner], atol=0.6)


@given(**STORAGE_ORDERS, spacing=st.tuples(*[st.floats(0.3, 0.8)] * 3))
def test_labels_are_restored_exactly_from_a_finer_grid(order, flips, spacing):
    source = make_item(*reorient_array(make_label_map() * 3, make_affine(), order, flips))
    working = ToWorkingGridd("image", spacing)(source)
    assert working["image"].unique().tolist() == [0, 3, 6]
    assert torch.equal(ToSourceGridd("image")(working)["image"], source["image"])


@given(**STORAGE_ORDERS)
def test_thick_slices_are_last_and_never_interpolated(order, flips):
    image = np.broadcast_to(np.arange(5, dtype=np.float32) ** 2, (20, 18, 5))
    source = make_item(*reorient_array(image, make_affine((1, 1, 10)), order, flips))
    for slice_spacing in (None, 4.0):
        working = ToWorkingGridd("image", (2, 2, slice_spacing), slices=True)(source)
        assert working["image"].shape[1:3] == (10, 9)
        assert working["image"].round(decimals=3).unique().tolist() == [0, 1, 4, 9, 16]
        assert torch.allclose(ToSourceGridd("image")(working)["image"], source["image"])


@settings(max_examples=100)
@given(
    shape=st.tuples(*[st.sampled_from([1, 2, 9])] * 4),
    axis=st.integers(1, 3),
    size=st.sampled_from([1, 4, 14]),
)
def test_every_line_is_resized_as_pillow_does_it(shape, axis, size):
    def resize_line(line):
        return np.asarray(Image.fromarray(line[None].copy()).resize((size, 1), Image.Resampling.BILINEAR))[0]

    data = np.random.default_rng(0).random(shape, np.float32)
    actual = resize_axis(torch.from_numpy(data), axis, size, interpolate=True)
    assert np.allclose(actual, np.apply_along_axis(resize_line, axis, data), atol=1e-5)


def test_argmax_follows_interpolation():
    working = ToWorkingGridd("image", (2, 2, 3))(
        make_item(make_label_map().astype(np.float32), make_affine())
    )
    working["pred"] = torch.rand(4, *working["image"].shape[1:], generator=torch.Generator().manual_seed(0))
    scores, classes = (ToSourceGridd("pred", argmax=argmax)(working)["pred"] for argmax in (False, True))
    assert torch.equal(classes[0].long(), scores.argmax(0))


@settings(max_examples=60)
@given(
    **STORAGE_ORDERS,
    spacing=st.tuples(*[st.floats(0.4, 4)] * 3),
    planes=st.sampled_from([1, 2, 100]),
    thickness=st.sampled_from([1.5, 9]),
)
def test_chunked_resampling_equals_resizing_whole_axes(order, flips, spacing, planes, thickness):
    def resize_unchunked(data, shape):
        for axis, size in enumerate(shape):
            data = resize_axis(data, axis + 1, size, not plan.anisotropic[axis])
        return data

    image = np.random.default_rng(0).random((13, 11, 7), np.float32)
    matrix = make_affine((thickness, 1.2, 1.0))
    original = ToWorkingGridd("image")(make_item(image, matrix))["image"].as_tensor()
    with mock.patch("monai_semiseg.transforms.top_k._CHUNK_VOXELS", planes * 10_000):
        working = ToWorkingGridd("image", spacing)(make_item(*reorient_array(image, matrix, order, flips)))[
            "image"
        ]
        plan = get_resampling_plan(working)
        assert torch.allclose(working.as_tensor(), resize_unchunked(original, working.shape[1:]), atol=1e-5)
        scores = torch.randn(4, *working.shape[1:], generator=torch.manual_seed(0))
        scores[2] -= 9
        inverted, argmax_map = plan.resample_to_source(scores), plan.resample_to_source(scores, argmax=True)
    assert torch.allclose(
        plan.resample_to_target(inverted, image.shape), resize_unchunked(scores, image.shape), atol=1e-4
    )
    assert torch.equal(argmax_map[0].long(), inverted.argmax(0))


@pytest.mark.parametrize("nearest", [False, True])
def test_invertd_restores_the_source_grid_in_a_plain_monai_script(tmp_path, nearest):
    label, matrix = reorient_array(
        make_label_map() * 3, make_affine(degrees=(10, -15, 5)), (2, 0, 1), (True, False, True)
    )
    path = tmp_path / "label.nii"
    nib.save(nib.Nifti1Image(label.astype(np.float32), matrix), path)
    keys = ("image", "label")
    preprocessing = Compose(
        [
            LoadImaged(keys, ensure_channel_first=True),
            ToWorkingGridd(keys, (0.5, 0.5, 0.5)),
            ZScored("image"),
            SpatialPadd(keys, (128, 1, 1)),
        ]
    )
    [batch] = DataLoader(
        Dataset([{"image": path, "label": path, "age": 61}] * 2, preprocessing), batch_size=2
    )
    batch["pred"] = batch["label"] * 1
    item = Invertd("pred", preprocessing, "image", nearest_interp=nearest)(decollate_batch(batch)[1])
    prediction = item["pred"]
    assert (item["age"], prediction.meta["filename_or_obj"]) == (61, str(path))
    assert batch["label"].unique().tolist() == [0, 3, 6]
    assert np.allclose(prediction.affine, matrix, atol=1e-4)
    assert np.array_equal(prediction[0], label) == nearest
    assert np.abs(prediction[0].numpy() - label).mean() < 0.2
