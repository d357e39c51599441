import numpy as np
import pytest

from monai_semiseg.dataset.class_mapping import map_mask_to_classes
from monai_semiseg.dataset.classes import BACKGROUND, Segment, find_classes
from monai_semiseg.errors import UserError
from monai_semiseg.io import Grid, LabelClass, Mask

CLASSES = [BACKGROUND, LabelClass(name="liver", value=2), LabelClass(name="tumor", value=4)]


def map_values(values, names=None, classes=CLASSES, **options):
    data = np.reshape(values, (-1, 1, 1))
    mask = Mask(data, Grid(data.shape, np.eye(4)), names=names or {})
    return map_mask_to_classes(mask, classes, **options).ravel().tolist()


@pytest.mark.parametrize(("values", "expected"), [([0, 1, 2], [0, 1, 2]), ([4, 2, 0], [2, 1, 0]), ([0], [0])])
def test_unnamed_values_are_indices_or_original_values(values, expected):
    assert map_values(values) == expected


def test_file_names_override_fallback_names():
    fallback_names = {1: "liver", 2: "tumor"}
    assert map_values([1, 2], {1: "Tumor", 2: "LIVER"}, fallback_names=fallback_names) == [2, 1]
    assert map_values([1, 2], fallback_names={1: "tumor", 2: "liver"}) == [2, 1]


def test_binary_mask_has_the_only_class():
    assert map_values([0, 255], classes=CLASSES[:2]) == [0, 1]


@pytest.mark.parametrize(("values", "names"), [([2], None), ([1, 4], None), ([1], {1: "spleen"})])
def test_ambiguous_or_unknown_segments_are_rejected(values, names):
    with pytest.raises(UserError, match=r"2 \(liver\), 4 \(tumor\)"):
        map_values(values, names)


def test_known_index_encoding_resolves_ambiguity():
    assert map_values([2], holds_indices=True) == [2]


@pytest.mark.parametrize(
    ("second_colors", "expected"),
    [(((0, 255, 0), (255, 0, 0)), [1, 2, 2, 1]), (((1, 1, 1), (2, 2, 2)), [1, 2, 1, 2])],
)
def test_palettes_are_matched_by_color_only_if_reordered(second_colors, expected):
    colors_by_case = {"a": ((255, 0, 0), (0, 255, 0)), "b": second_colors}
    segments = [
        Segment(case, value, 10, None, color)
        for case, colors in colors_by_case.items()
        for value, color in enumerate(colors, start=1)
    ]
    classes, indices = find_classes(segments)
    assert [indices[segment] for segment in segments] == expected
    assert [label_class.color for label_class in classes[1:]] == list(colors_by_case["a"])
