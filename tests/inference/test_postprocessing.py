import csv
from dataclasses import replace
from types import SimpleNamespace

import nibabel as nib
import numpy as np
import pytest
import torch
from monai.transforms import Compose
from scipy import ndimage

from monai_semiseg import load_predictor, predict
from monai_semiseg.dataset.class_statistics import ClassStatistics, compute_class_statistics
from monai_semiseg.inference import DropStraysd
from monai_semiseg.inference.arrays import make_volume_scan
from monai_semiseg.inference.postprocessing import Removal, remove_small_components
from monai_semiseg.transforms import LoadScand, ToSourceGridd, ToWorkingGridd
from tests.cases import SPACING, make_dataset, make_sphere_case
from tests.io.builders import save_volume

MAIN, SATELLITE = np.s_[2:12, 2:12, 2:12], np.s_[15:18, 15:18, 15:17]


def postprocess(satellite_probabilities, label_count, **fields):
    """Post-process a main component of 1,000 voxels and a satellite of 18, on a flipped grid."""
    num_classes = len(satellite_probabilities)
    entry = ClassStatistics(smallest=1000, largest=1000, at_edge=False, min_component_size=100, **fields)
    record = SimpleNamespace(
        class_statistics=dict.fromkeys(range(num_classes == 2, num_classes), entry),
        cases={"labelled": dict.fromkeys(range(label_count))},
    )
    probabilities = np.zeros((num_classes, 20, 20, 20), np.float32)
    probabilities[0] = 1
    for x in range(2, 12):
        probabilities[:, x, *MAIN[1:]] = np.eye(num_classes)[
            1 + (x - 2) * (num_classes - 1) // 10, :, None, None
        ]
    probabilities[:, *SATELLITE] = np.reshape(satellite_probabilities, (-1, 1, 1, 1))
    scan, _ = make_volume_scan(probabilities, num_classes, None, np.diag([-1, 1, 1, 1]))
    item = Compose([LoadScand(num_classes), ToWorkingGridd("image")])({"image": scan})
    item["pred"] = item["probabilities"] = item["image"].as_tensor()
    item = Compose([ToSourceGridd("pred", argmax=True), DropStraysd(SimpleNamespace(record=record))])(item)
    assert item["pred"][0][MAIN].all()
    return int(torch.count_nonzero(item["pred"][0][SATELLITE])), item["removed"]


@pytest.mark.parametrize(
    ("probabilities", "label_count", "fields", "is_kept"),
    [
        ((0.1, 0.9), 3, {"single_component_count": 3}, True),
        ((0.4, 0.6), 3, {"single_component_count": 3}, False),
        ((0.1, 0.9), 30, {"single_component_count": 30}, False),
        ((0.1, 0.9), 30, {"single_component_count": 30, "has_variable_location": True}, True),
        ((0.4, 0.6), 30, {"single_component_count": 30, "has_variable_location": True}, True),
        ((0.1, 0.9), 30, {}, True),
        ((0.1, 0.5, 0.4), 3, {"single_component_count": 3}, True),
        ((0.1, 0.9, 0, 0), 4, {"single_component_count": 4}, True),
        ((0.1, 0.9, 0, 0), 6, {"single_component_count": 6}, False),
        ((0.1, 0.9, 0, 0), 6, {}, False),
    ],
    ids=[
        "three labels",
        "low confidence",
        "organ with many labels",
        "lesion with many labels",
        "lesion with low confidence",
        "format 1",
        "foreground of an uncertain class",
        "connected structure with few labels",
        "connected structure",
        "connected structure in format 1",
    ],
)
def test_a_confident_component_is_removed_only_on_evidence(probabilities, label_count, fields, is_kept):
    removal = Removal(voxel_count=18, component_count=1, was_confident=probabilities[0] < 0.25)
    assert postprocess(probabilities, label_count, **fields) == ((18, {}) if is_kept else (0, {1: removal}))


def test_a_satellite_that_the_network_finds_is_in_the_mask(volume_run, tmp_path):
    case, satellite = make_sphere_case(50), np.s_[1:5, 1:4, 1:4]
    image = case.image.copy()
    image[satellite] += 130
    path = save_volume(tmp_path / "a.nii", image, case.grid.affine)
    [mask_path] = predict(volume_run, path, tmp_path / "masks").masks
    mask = np.asarray(nib.load(mask_path).dataobj)
    satellite_size = np.count_nonzero(mask[:6, :5, :5]) * case.grid.voxel_volume
    assert 0 < satellite_size < volume_run.read_finished_record().class_statistics[1].min_component_size
    assert np.array_equal(mask, load_predictor(volume_run, cleanup=False).predict_array(image, SPACING))


def test_volumes_csv_reports_what_was_removed(volume_run, tmp_path, monkeypatch):
    monkeypatch.setattr("monai_semiseg.inference.postprocessing._MIN_EVIDENCE_LABELS", 1)
    monkeypatch.setattr("monai_semiseg.inference.postprocessing._MIN_EVIDENCE_OBSERVATIONS", 1)
    case = make_sphere_case(50)
    case.image[1:5, 1:4, 1:4] += 130
    path = save_volume(tmp_path / "a.nii", case.image, case.grid.affine)
    rows = []
    for cleanup in (False, True):
        predict(volume_run, path, tmp_path / "masks", cleanup=cleanup)
        with (tmp_path / "masks" / "volumes.csv").open() as file:
            rows += csv.DictReader(file)
    raw, cleaned = rows
    assert (raw["removed_voxels"], raw["removed_components"], cleaned["removed_components"]) == (
        "0",
        "0",
        "1",
    )
    assert int(cleaned["removed_voxels"]) == int(raw["voxels"]) - int(cleaned["voxels"]) > 0
    assert "confident component removed" in cleaned["check"]


def test_large_components_and_the_largest_one_are_kept(tmp_path):
    case = make_sphere_case(0)
    prediction = (case.label > 0).astype(np.uint8)
    prediction[:7, :5, :2] = prediction[:7, :4, :4] = 1
    expected = prediction.copy()
    prediction[-1, -1, -2:] = 1
    statistics = compute_class_statistics(make_dataset(tmp_path / "data"))
    assert np.array_equal(remove_small_components(prediction, case.grid.voxel_volume, statistics), expected)
    small_only = prediction - expected
    assert np.array_equal(remove_small_components(small_only, case.grid.voxel_volume, statistics), small_only)


def make_nested_case(seed):
    label = np.zeros_like(make_sphere_case(seed).label)
    label[1:13, 1:13, 1:13], label[4:10, 4:10, 4:10] = 1, 2
    return replace(make_sphere_case(seed), label=label)


@pytest.mark.parametrize(
    ("planes", "main_has_core", "is_kept"),
    [
        ([2, 2, 2], True, False),
        ([2, 2, 2], False, True),  # The only predicted core.
        ([2] * 6, True, True),  # As large as a training core.
        ([1, 1, 1, 1, 1, 2, 2], True, True),  # A small second organ.
    ],
)
def test_a_fragment_is_removed_unless_it_may_be_a_second_structure(tmp_path, planes, main_has_core, is_kept):
    statistics = compute_class_statistics(
        make_dataset(tmp_path / "data", ["training"], make=make_nested_case)
    )
    case = make_nested_case(0)
    main = case.label if main_has_core else case.label.clip(0, 1)
    prediction = main.copy()
    prediction[-len(planes) :, -6:, -6:] = np.reshape(planes, (-1, 1, 1))
    actual = remove_small_components(prediction, case.grid.voxel_volume, statistics)
    assert np.array_equal(actual, prediction if is_kept else main)


def test_each_small_component_is_assigned_to_an_adjacent_class():
    label_map = np.zeros((40, 30, 20), np.uint8)
    label_map[20:] = 2
    label_map[np.random.default_rng(0).random(label_map.shape) < 0.04] = 1
    statistics = {1: ClassStatistics(smallest=40, largest=40, at_edge=True, min_component_size=4)}
    components, count = ndimage.label(label_map == 1, np.ones((3, 3, 3)))
    cleaned = remove_small_components(label_map, 1.0, statistics)
    assert count > 300
    assert np.array_equal(cleaned[label_map != 1], label_map[label_map != 1])
    for component in (components == index + 1 for index in range(count)):
        adjacent_classes = label_map[ndimage.binary_dilation(component) & ~component]
        [new_class] = np.unique(cleaned[component])
        assert new_class == 1 if component.sum() >= 4 else new_class in adjacent_classes
