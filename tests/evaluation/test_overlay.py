from itertools import permutations, product

import numpy as np
import pytest
from nibabel.orientations import apply_orientation, inv_ornt_aff
from PIL import Image

from monai_semiseg.dataset import IGNORE
from monai_semiseg.evaluation.overlay import render_overlay
from monai_semiseg.evaluation.palette import get_class_color
from monai_semiseg.io import Grid, read_scan


def make_grid(shape, spacing=(1, 1, 1)):
    return Grid(shape, np.diag([*spacing, 1.0]))


def find_colored_pixels(overlay):
    return np.ptp(np.asarray(overlay), axis=-1) > 0


@pytest.fixture
def marked_volume():
    """A 40 mm cube with a foreground box at its right, anterior, superior corner."""
    grid = make_grid((20, 40, 25), (2, 1, 1.6))
    mask = np.zeros(grid.shape, np.uint8)
    mask[14:18, 26:36, 16:22] = 1
    return np.random.default_rng(0).random(grid.shape), grid, mask


def test_views_are_radiological_and_true_to_scale(marked_volume):
    image, grid, mask = marked_volume
    overlay = render_overlay(image[None], grid, mask, None, size=80)
    assert overlay.size == (3 * 80 + 8, 80)
    for left in (0, 84, 168):
        filled = find_colored_pixels(overlay)[:, left : left + 80]
        assert filled[:40, :40].sum() == filled.sum() > 0


def test_every_axis_order_gives_the_same_overlay(marked_volume):
    image, grid, mask = marked_volume
    expected = render_overlay(image[None], grid, mask, mask, size=40)
    for order, signs in product(permutations(range(3)), product((1, -1), repeat=3)):
        orientation = np.column_stack([order, signs])
        stored, stored_mask = apply_orientation(image, orientation), apply_orientation(mask, orientation)
        stored_grid = Grid(stored.shape, grid.affine @ inv_ornt_aff(orientation, grid.shape))
        assert render_overlay(stored[None], stored_grid, stored_mask, stored_mask, size=40) == expected


def test_prediction_is_filled_and_reference_is_a_boundary(marked_volume):
    image, grid, mask = marked_volume
    filled = find_colored_pixels(render_overlay(image[None], grid, mask, None, views=1))
    boundary = find_colored_pixels(render_overlay(image[None], grid, None, mask, views=1))
    assert 0 < boundary.sum() < filled.sum() / 4
    assert filled[boundary].all()


def test_slice_with_a_small_missed_class_is_selected():
    grid = make_grid((40, 40, 6), (1, 1, 10))
    prediction = np.zeros(grid.shape, np.uint8)
    prediction[2:12, 2:12] = 1
    reference = prediction.copy()
    reference[30:33, 30:33, 4] = 2
    overlay = render_overlay(np.zeros((1, *grid.shape)), grid, prediction, reference, views=1, size=40)
    assert find_colored_pixels(overlay)[:20, :20].any()


@pytest.mark.parametrize("slice_spacing", [10, 1])
def test_anisotropic_volume_or_thin_slab_is_shown_in_its_acquisition_plane(slice_spacing):
    grid = make_grid((40, 20, 6), (1, 1, slice_spacing))
    assert render_overlay(np.zeros((1, *grid.shape)), grid, size=80).size == (3 * 80 + 8, 40)


def test_rgb_image_is_rendered_unchanged(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (30, 50, 3), np.uint8)
    Image.fromarray(pixels).save(tmp_path / "a.png")
    scan = read_scan(tmp_path / "a.png")
    np.testing.assert_array_equal(render_overlay(scan.data, scan.grid, size=50), pixels)


def test_ignored_voxels_are_hatched_in_gray():
    grid = make_grid((16, 16, 1))
    overlay = render_overlay(np.zeros((1, *grid.shape)), grid, None, np.full(grid.shape, IGNORE, np.uint8))
    assert np.asarray(overlay).any() and not find_colored_pixels(overlay).any()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("value", [0, 7, np.nan, np.inf])
def test_a_blank_scan_is_black(value):
    grid = make_grid((8, 8, 8))
    assert not np.asarray(render_overlay(np.full((2, *grid.shape), value), grid)).any()


def test_classes_have_distinct_colors():
    assert len({get_class_color(label) for label in range(1, 101)}) == 100
