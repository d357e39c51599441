import doctest
import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from monai.data import MetaTensor, decollate_batch, list_data_collate
from monai.transforms import Compose, DivisiblePadd, Flipd, Invertd

from monai_semiseg.transforms import jigsaw
from monai_semiseg.transforms.jigsaw import (
    JigsawViews,
    PatchRotate90,
    RandPatchRotate90,
    RandPatchRotate90d,
    draw_turns,
    split_views,
    turn_patches,
)

counts, seeds, fractions = st.integers(1, 5), st.integers(0, 2**31), st.floats(0, 1)


@given(counts, counts, counts, seeds)
def test_each_patch_is_rotated_in_place_and_invertibly(rows, columns, size, seed):
    torch.manual_seed(seed)
    images = torch.rand(2, 3, rows * size, columns * size).contiguous(memory_format=torch.channels_last)
    turns = torch.randint(4, (2, rows, columns))
    rotated = turn_patches(images, turns)
    for b, i, j in itertools.product(range(2), range(rows), range(columns)):
        patch = (b, ..., slice(i * size, (i + 1) * size), slice(j * size, (j + 1) * size))
        assert torch.equal(rotated[patch], images[patch].rot90(int(turns[b, i, j]), (1, 2)))
    assert torch.equal(turn_patches(rotated, -turns), images)


@pytest.mark.parametrize(
    ("size", "fraction", "rotated"), [(8, 1 / 16, 4), (7, 1 / 16, 3), (8, 1, 64), (8, 0, 0), (2, 0.01, 1)]
)
def test_the_given_fraction_is_rotated_with_every_position_and_angle(size, fraction, rotated):
    torch.manual_seed(0)
    turns = draw_turns(1000, (size, size), fraction)
    assert ((turns != 0).sum((1, 2)) == rotated).all()
    for k in (1, 2, 3):
        assert ((turns == k).any(0) == bool(rotated)).all()


@pytest.mark.parametrize("unlabeled", [0, 3])
def test_views_are_ordered_and_labels_rotate_with_their_images(unlabeled):
    torch.manual_seed(0)
    image = torch.randint(256, (2 + unlabeled, 1, 8, 12)).float()
    batch = {"image": image, "label": image[:2].to(torch.uint8), "pseudo_label": image[2:].to(torch.uint8)}
    views = JigsawViews(4, 0.5)(batch)
    for view in split_views(turn_patches(views["image"], -views["turns"]), 4):
        assert torch.equal(view, image)
    assert views["label"].dtype == torch.uint8
    assert torch.equal(views["label"].float(), views["image"][:4])
    assert torch.equal(views["pseudo_label"].float(), views["image"][4:])
    assert not torch.equal(*split_views(views["turns"], 4))


@given(counts, counts, fractions, seeds)
def test_the_array_form_records_its_map_and_inverts_exactly(rows, size, fraction, seed):
    affine = torch.diag(torch.tensor([2.0, 3, 1, 1], dtype=torch.float64))
    image = MetaTensor(torch.rand(2, rows * size, 2 * size), affine=affine)
    transform = RandPatchRotate90(size, fraction).set_random_state(seed)
    rotated = transform(image)
    assert torch.equal(rotated, PatchRotate90()(image, rotated.applied_operations[-1]["extra_info"]["turns"]))
    assert torch.equal(rotated.affine, affine)
    transform(image)  # A later call must not affect the inverse.
    restored = transform.inverse(rotated)
    assert torch.equal(restored, image)
    assert restored.applied_operations == image.applied_operations == []


@given(seeds)
def test_the_dictionary_form_uses_one_map_for_all_keys_and_is_reproducible(seed):
    image = np.arange(256, dtype=np.float32).reshape(1, 16, 16)
    data = {"image": image, "label": image.astype(np.uint8)}
    pipeline = Compose([RandPatchRotate90d(["image", "label"], 4, 0.5)])
    first, following = pipeline.set_random_state(seed)(data), pipeline(data)
    assert first["label"].dtype == torch.uint8
    assert torch.equal(first["image"], first["label"].float())
    assert torch.equal(first["image"][None], turn_patches(torch.tensor(image)[None], first["turns"][None]))
    assert torch.equal(pipeline.set_random_state(seed)(data)["image"], first["image"])
    assert not torch.equal(following["image"], first["image"])


@pytest.mark.filterwarnings("ignore:.lazy. is set to True")
@pytest.mark.parametrize("lazy", [False, True])
def test_a_prediction_inverts_through_padding_and_a_loader(lazy):
    pipeline = Compose(
        [Flipd("image", 0), DivisiblePadd("image", 4), RandPatchRotate90d("image", 4, 1)], lazy=lazy
    )
    images = torch.rand(2, 1, 10, 13)
    batch = list_data_collate([pipeline({"image": MetaTensor(image)}) for image in images])
    batch["pred"] = batch["image"] * 2
    for item, image in zip(decollate_batch(batch), images, strict=True):
        restored = Invertd("pred", pipeline, orig_keys="image")(item)["pred"]
        torch.testing.assert_close(restored.as_tensor(), image * 2)


def test_missing_keys_may_be_allowed():
    transform = RandPatchRotate90d(["label", "image"], 2, 1, turns_key="k", allow_missing_keys=True)
    data = {"image": torch.rand(1, 4, 4)}
    assert set(transform(data)) == {"image", "k"}
    assert torch.equal(transform.inverse(transform(data))["image"], data["image"])


@pytest.mark.parametrize(("shape", "message"), [((1, 10, 8), "do not tile 10×8"), ((1, 8, 8, 8), "2D only")])
def test_a_size_without_a_grid_is_rejected(shape, message):
    with pytest.raises(ValueError, match=message):
        RandPatchRotate90(4)(torch.zeros(shape))


def test_a_map_that_does_not_fit_and_an_invalid_share_are_rejected():
    with pytest.raises(ValueError, match="equal squares"):
        PatchRotate90()(torch.zeros(1, 8, 8), torch.zeros(2, 4))
    with pytest.raises(ValueError, match="share"):
        JigsawViews(share=1.5)


def test_the_docstring_example_runs():
    result = doctest.testmod(jigsaw)
    assert result.attempted and not result.failed


@pytest.mark.parametrize("intensity", [0, 1])
def test_views_can_have_intensities_of_their_own(intensity):
    torch.manual_seed(0)
    batch = {"image": torch.rand(1, 1, 8, 8), "label": torch.randint(3, (1, 1, 8, 8))}
    views = JigsawViews(4, share=0, intensity=intensity)(batch)
    assert torch.equal(*views["image"]) != bool(intensity)
    assert torch.equal(*views["label"])
