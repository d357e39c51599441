from dataclasses import replace

import numpy as np
import pytest

from monai_semiseg.dataset import IGNORE, Dataset
from monai_semiseg.dataset.class_statistics import compute_class_statistics
from monai_semiseg.dataset.components import keep_largest_components
from tests.cases import SHAPE, make_dataset, make_sphere_case


def compute_statistics(tmp_path, make_label, label_count=3):
    def make_case(seed):
        return replace(make_sphere_case(seed), label=make_label(seed))

    return compute_class_statistics(
        make_dataset(tmp_path / "data", ["training"] * label_count, make=make_case)
    )


def make_cube_label(start=8, size=10):
    label = np.zeros(SHAPE, np.uint8)
    label[start : start + size, start : start + size, 4 : 4 + size] = 1
    return label


def add_satellite(label, voxel_count):
    label = label.copy()
    label[-1, -voxel_count:, -1] = 1
    return label


@pytest.mark.parametrize(
    ("make_label", "is_filtered"),
    [
        (lambda seed: make_cube_label(), True),
        (lambda seed: add_satellite(make_cube_label(), 2), True),
        (lambda seed: add_satellite(make_cube_label(), 10), False),
        (lambda seed: add_satellite(make_cube_label(size=6), 10) if seed else make_cube_label(), False),
        (lambda seed: make_cube_label(start=1 + 7 * seed, size=5), False),
    ],
    ids=["organ", "annotation noise", "small satellites", "several components", "variable location"],
)
def test_pseudo_labels_are_filtered_for_single_organs_only(tmp_path, make_label, is_filtered):
    pseudo_label = add_satellite(make_cube_label(), 10)
    actual = keep_largest_components(pseudo_label, compute_statistics(tmp_path, make_label))
    assert np.array_equal(actual, make_cube_label() if is_filtered else pseudo_label)


def test_dense_labels_give_exact_sizes(tmp_path):
    [statistics] = compute_statistics(tmp_path, lambda seed: make_cube_label(size=6 + seed)).values()
    voxel_volume = make_sphere_case(0).grid.voxel_volume
    actual = np.array([statistics.smallest, statistics.largest, statistics.min_component_size]) / voxel_volume
    assert actual == pytest.approx([6**3, 8**3, 6**3 / 10])
    assert (statistics.at_edge, statistics.single_component_count) == (False, 3)


@pytest.fixture
def compute_partial_statistics(volumes, monkeypatch):
    """Return a function that keeps the voxels of a mask annotated, and the statistics of the dense labels."""
    dataset, read_label = Dataset.open(volumes), Dataset.read_label
    dense = compute_class_statistics(dataset)[1]

    def compute(is_annotated):
        monkeypatch.setattr(
            Dataset, "read_label", lambda *args: np.where(is_annotated, read_label(*args), np.uint8(IGNORE))
        )
        return compute_class_statistics(dataset)[1]

    return compute, dense


@pytest.mark.parametrize("axis", range(3))
def test_every_third_slice_bounds_the_dense_statistics(compute_partial_statistics, axis):
    compute, dense = compute_partial_statistics
    sparse = compute(np.indices(SHAPE)[axis] % 3 == 0)
    assert 0.5 * dense.smallest < sparse.smallest <= dense.smallest
    assert dense.largest <= sparse.largest < 1.6 * dense.largest
    assert 0.5 * dense.min_component_size < sparse.min_component_size <= dense.min_component_size


def test_scribbles_give_no_size_limit_and_no_evidence_of_a_single_component(compute_partial_statistics):
    compute, dense = compute_partial_statistics
    x, y, _ = np.indices(SHAPE)
    scribbled = compute((y == SHAPE[1] // 2) | (x == 0))
    assert 0 < scribbled.smallest < dense.smallest
    assert scribbled.largest > dense.largest
    assert (scribbled.min_component_size, scribbled.at_edge) == (0, True)
