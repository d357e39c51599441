import csv
from dataclasses import replace

import numpy as np
import pytest
import torch

from monai_semiseg import predict, train
from monai_semiseg.inference.quality import compute_expected_dice, compute_uncertainty
from tests.cases import get_small_settings, make_dataset, make_sphere_case
from tests.io.builders import save_volume


def test_uncertainty_is_one_minus_the_soft_dice_of_the_mask():
    foreground = torch.tensor([0.9, 0.6, 0.2, 0.0])
    assert compute_uncertainty(torch.stack([1 - foreground, foreground])) == pytest.approx(
        1 - 2 * 1.5 / (2 + 1.7)
    )
    assert compute_uncertainty(torch.eye(3)) == 0
    assert compute_uncertainty(torch.tensor([[1.0], [0.0]])) == 1


def test_atypical_masks_are_flagged_and_an_ordinary_one_is_not(volume_run, tmp_path):
    case = make_sphere_case(3)
    noise = np.random.default_rng(0).normal(0, 150, case.image.shape).astype(np.int16)
    scans = {
        "ordinary": case.image,
        "empty": np.zeros_like(case.image),
        "cut off": case.image[:13],
        "larger": make_sphere_case(3, (52, 44, 36)).image,
        "uncertain": case.image + noise,
    }
    for name, image in scans.items():
        save_volume(tmp_path / f"{name}.nii", image, case.grid.affine)
    predict(volume_run, tmp_path, tmp_path / "masks")
    with (tmp_path / "masks" / "volumes.csv").open(encoding="utf-8-sig") as file:
        checks = {row["case"]: row["check"] for row in csv.DictReader(file)}
    assert checks.pop("ordinary") == ""
    assert {name: name in check for name, check in checks.items()} == dict.fromkeys(checks, True)


def test_expected_dice_is_per_class_and_zero_for_a_missed_one():
    probabilities = torch.tensor([[0.1, 0.9, 0, 0], [0.3, 0, 0.6, 0.1], [0.7, 0, 0, 0.3]]).T
    assert compute_expected_dice(probabilities)[1:] == pytest.approx([1.8 / 1.9, 1.2 / 1.6, 0])


def test_volumes_csv_has_the_expected_dice_of_each_class(tmp_path):
    def make_case(seed):
        case = make_sphere_case(seed)
        case.label[0, 0, 0] = 9  # A class that cannot be learned.
        return case

    dataset = make_dataset(tmp_path / "data", ["training", "test"], make=make_case)
    run = train(dataset.root, tmp_path / "run", steps=40, settings=get_small_settings("supervised"))
    predict(run, dataset.root, tmp_path / "masks")
    with (tmp_path / "masks" / "volumes.csv").open() as file:
        sphere, missed = (float(row["expected_dice"]) for row in csv.DictReader(file))
    assert sphere > 0.5
    assert missed == 0


def test_training_on_every_fifth_slice_gives_complete_masks_without_flags(tmp_path):
    def make_sparse_case(seed):
        case = make_sphere_case(seed)
        label = np.full_like(case.label, 9)
        label[:, :, seed % 5 :: 5] = case.label[:, :, seed % 5 :: 5]
        return replace(case, label=label)

    dataset = make_dataset(tmp_path / "data", ["training"] * 5, make=make_sparse_case, ignore=9)
    run = train(dataset.root, tmp_path / "run", steps=80, settings=get_small_settings("supervised"))
    case = make_sphere_case(50)
    predict(run, save_volume(tmp_path / "a.nii", case.image, case.grid.affine), tmp_path / "masks")
    with (tmp_path / "masks" / "volumes.csv").open() as file:
        [row] = csv.DictReader(file)
    assert int(row["voxels"]) == pytest.approx(np.count_nonzero(case.label), rel=0.1)
    assert (row["check"], row["removed_voxels"]) == ("", "0")
