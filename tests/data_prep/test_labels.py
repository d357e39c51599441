import numpy as np
import pytest
import SimpleITK as sitk
from PIL import Image

from monai_semiseg.dataset import IGNORE, validate_trainable
from monai_semiseg.errors import UserError


def get_classes(prep):
    return [(label_class.name, label_class.value) for label_class in prep.dataset.classes[1:]]


def write_labeled_cases(prep, **labels):
    for name, label in labels.items():
        prep.write_nifti(f"images/{name}.nii")
        prep.write_nifti(f"labels/{name}.nii", label)


def write_seg_nrrd(prep, name, layers, segments):
    """``segments`` lists (name, layer, value)."""
    prep.write_nifti(f"images/{name}.nii")
    image = sitk.GetImageFromArray(np.stack(layers).T if len(layers) > 1 else layers[0].T, len(layers) > 1)
    image.SetSpacing((1.5, 1, 2))
    image.SetOrigin((-10, 20, 30))
    image.SetDirection((-1, 0, 0, 0, -1, 0, 0, 0, 1))
    for index, (segment, layer, value) in enumerate(segments):
        fields = {"ID": f"s{index}", "Name": segment, "Layer": layer, "LabelValue": value, "Color": "1 0 0"}
        for key, text in fields.items():
            image.SetMetaData(f"Segment{index}_{key}", str(text))
    sitk.WriteImage(image, str(prep.make_path(f"labels/{name}.seg.nrrd")))


@pytest.mark.parametrize(
    ("stored", "dtype", "values"),
    [((255,), np.uint8, [255]), ((1, 2, 4), np.uint8, [1, 2, 4]), ((0.99998,), np.float32, [1])],
)
def test_values_become_classes_and_are_stored(prep, stored, dtype, values):
    write_labeled_cases(prep, a=prep.make_label(*stored, dtype=dtype))
    prep.run_scan()
    assert [value for _, value in get_classes(prep)] == values
    assert np.array_equal(prep.read_label("a"), prep.make_label(*range(1, len(values) + 1)))


def test_masks_of_1_and_of_255_are_one_class(prep):
    write_labeled_cases(prep, a=prep.make_label(1), b=prep.make_label(255), c=prep.make_label(255))
    assert "one class" in prep.run_scan("--classes", "background,liver")
    assert get_classes(prep) == [("liver", 255)]
    assert np.array_equal(prep.read_label("a"), prep.read_label("b"))


def test_a_missing_class_keeps_the_others_numbers(prep):
    write_labeled_cases(prep, a=prep.make_label(1, 4), b=prep.make_label(4), c=prep.make_label(0))
    text = prep.run_scan("--classes", "4=tumor, 1=liver")
    assert get_classes(prep) == [("liver", 1), ("tumor", 4)]
    assert np.array_equal(prep.read_label("b"), prep.make_label(2))
    assert "label of b has no liver" in text
    assert "label of c is empty" in text


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("liver", "gives 1 names"),
        ("1=liver", "does not name 2"),
        ("a,A", "distinct name"),
        ("a,2=b", "distinct name"),
    ],
)
def test_class_names_must_fit(prep, names, message):
    write_labeled_cases(prep, a=prep.make_label(1, 2))
    assert message in prep.run_scan("--classes", names, should_succeed=False)


def test_only_empty_labels_cannot_train(prep):
    write_labeled_cases(prep, a=prep.make_label(0))
    assert "nothing to learn" in prep.run_scan(should_succeed=False)
    with pytest.raises(UserError, match="nothing to learn"):
        validate_trainable(prep.dataset)


def test_a_probability_map_or_an_image_is_no_label(prep):
    write_labeled_cases(prep, a=prep.make_label(0.6, dtype=np.float32), b=prep.make_noise())
    text = prep.run_scan(should_succeed=False)
    assert "a.nii holds fractions" in text
    assert "b.nii holds" in text
    assert not (prep.root / "out").exists()


def test_a_label_is_resampled_through_world_coordinates(prep):
    write_labeled_cases(prep, flipped=prep.make_label(), far=prep.make_label())
    flip = np.array([[-1, 0, 0, prep.shape[0] - 1], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
    prep.write_nifti("labels/flipped.nii", prep.make_label()[::-1], prep.affine @ flip)
    prep.write_nifti("labels/far.nii", prep.make_label(), prep.affine + np.eye(4, k=3) * 400)
    assert "labels/far.nii does not overlap images/far.nii" in prep.run_scan(should_succeed=False)
    assert np.array_equal(prep.read_label("flipped"), prep.make_label())


def test_segments_are_matched_by_name(prep):
    write_seg_nrrd(prep, "a", [prep.make_label(1, 2)], [("liver", 0, 1), ("tumor", 0, 2)])
    write_seg_nrrd(prep, "b", [prep.make_label(2, 1)], [("Tumor", 0, 1), ("Liver", 0, 2)])
    prep.run_scan()
    assert get_classes(prep) == [("liver", 1), ("tumor", 2)]
    assert prep.dataset.classes[1].color == (255, 0, 0)
    assert np.array_equal(prep.read_label("b"), prep.make_label(1, 2))
    prep.run_scan("--classes", "tumor,liver")
    assert get_classes(prep) == [("liver", 1), ("tumor", 2)]
    write_labeled_cases(prep, c=prep.make_label(1, 2))
    assert "label of c has no segment names" in prep.run_scan(should_succeed=False)


def test_overlapping_segments_need_an_order(prep):
    write_seg_nrrd(prep, "a", [prep.make_label(1), prep.make_label(0, 1)], [("liver", 0, 1), ("tumor", 1, 1)])
    text = prep.run_scan(should_succeed=False)
    assert all(word in text for word in ("liver", "tumor", "--segments"))
    prep.run_scan("--segments", "liver,tumor")
    assert np.array_equal(prep.read_label("a"), prep.make_label(1, 2))
    prep.run_scan("--segments", "both=liver+tumor")
    assert get_classes(prep) == [("both", 1)]


@pytest.mark.parametrize("slices", [[2, 4, 6], [4]])
def test_a_partial_label_is_a_warning_until_the_rest_is_ignored(prep, slices):
    label = np.zeros(prep.shape, np.int16)
    label[1:11, 1:13, slices] = 1
    write_labeled_cases(prep, a=label, b=prep.make_label())
    assert prep.run_scan().count("only some slices") == 1
    unannotated = ~label.any(axis=(0, 1))
    label[..., unannotated] = -1
    prep.write_nifti("labels/a.nii", label)
    assert "--ignore" in prep.run_scan(should_succeed=False)
    assert "only some slices" not in prep.run_scan("--ignore", "-1")
    assert np.array_equal(prep.read_label("a"), np.where(label < 0, IGNORE, label))
    assert len(get_classes(prep)) == 1


def test_nan_voxels_are_replaced(prep):
    write_labeled_cases(prep, a=prep.make_label())
    prep.write_nifti(
        "images/a.nii", np.where(prep.make_label(), np.nan, prep.make_noise() / 7).astype(np.float32)
    )
    assert "NaN" in prep.run_scan()
    assert np.isfinite(prep.dataset.read_image(prep.dataset.training[0]).data).all()


def test_mixed_2d_images_stay_2d_images(prep):
    mask = np.zeros((20, 30), np.uint8)
    mask[3:9, 5:20] = 255
    images = {
        "deep": prep.make_noise((20, 30)).astype(np.uint16) * 200,
        "gray": prep.make_noise((20, 30)).astype(np.uint8),
        "rgba": prep.make_noise((20, 30, 4)).astype(np.uint8),
    }
    for name, pixels in images.items():
        Image.fromarray(pixels).save(prep.make_path(f"images/{name}.png"))
        Image.fromarray(mask).save(prep.make_path(f"labels/{name}_mask.png"))
    prep.run_scan()
    dataset = prep.dataset
    assert (dataset.has_2d_images, dataset.channels) == (True, 3)
    deep, gray, rgba = (dataset.read_image(case).data[..., 0].T for case in dataset.training)
    assert np.allclose(deep[..., 1], images["deep"] / 257)
    assert np.array_equal(gray[..., 2], images["gray"])
    assert np.array_equal(rgba, images["rgba"][..., :3])
    assert np.array_equal(prep.read_label("gray")[..., 0].T, mask > 0)
    prep.write_nifti("images/volume.nii")
    assert "volume is a volume" in prep.run_scan(should_succeed=False)


def write_palette_case(prep, name, label_map, black_index):
    """Write a red class on black, with ``black_index`` as the palette index of the background."""
    Image.fromarray(prep.make_noise(label_map.shape).astype(np.uint8)).save(
        prep.make_path(f"images/{name}.png")
    )
    mask = Image.fromarray(label_map ^ black_index)
    mask.putpalette([255, 0, 0, 0, 0, 0] if black_index else [0, 0, 0, 255, 0, 0])
    mask.save(prep.make_path(f"labels/{name}.png"))


def test_a_palette_whose_black_is_not_index_0_never_inverts_a_label(prep):
    small, large = np.zeros((2, 20, 20), np.uint8)
    small[5:12, 4:12] = large[1:19, 1:19] = 1
    write_palette_case(prep, "a", small, black_index=0)
    write_palette_case(prep, "b", small, black_index=1)
    prep.run_scan()
    assert np.array_equal(prep.read_label("b")[..., 0], small.T)
    write_palette_case(prep, "c", large, black_index=1)
    assert "is the background in the label of" in prep.run_scan("--dense-labels", should_succeed=False)
