import itertools
import math
from dataclasses import replace

import nibabel
import numpy as np
import pytest

from monai_semiseg.dataset import IGNORE, CaseData, Dataset
from monai_semiseg.dataset.fingerprint import compute_fingerprint
from monai_semiseg.dataset.modality import is_ct_dataset
from monai_semiseg.errors import UserError
from monai_semiseg.io import Grid
from monai_semiseg.recipes.method_selection import choose_method
from monai_semiseg.recipes.methods import get_method
from monai_semiseg.recipes.planner import plan_recipe, replan_recipe
from monai_semiseg.recipes.rules import RULES
from tests.cases import make_dataset, make_sphere_case

SEEDS = itertools.count()
SUPERVISED = get_method("supervised")


@pytest.mark.parametrize(
    ("spacing", "method", "spatial_dims"),
    [((1, 1, 1.5), "supervised", 3), ((1, 1, 8), "scdseg", 2), ((1, 1, 1.5), "lrgcf", 2)],
)
def test_thick_slices_and_2d_methods_train_in_2d(tmp_path, spacing, method, spatial_dims):
    dataset = make_dataset(tmp_path / "data", make=lambda seed: make_sphere_case(seed, (40, 40, 6), spacing))
    assert plan_recipe(dataset, get_method(method), 10).spatial_dims == spatial_dims


def test_larger_budget_gives_finer_spacing_and_a_larger_patch(tmp_path):
    dataset = make_dataset(
        tmp_path / "data", ["training"], make=lambda seed: make_sphere_case(seed, (160,) * 3, (1, 1, 1))
    )
    short, long = (plan_recipe(dataset, SUPERVISED, core_minutes) for core_minutes in (4, 7200))
    assert short.grid.spacing[0] > long.grid.spacing[0] >= 1
    assert math.prod(short.patch) < math.prod(long.patch)
    assert short.network["widths"][-1] < long.network["widths"][-1]


@pytest.mark.parametrize("names", [["one", "two"], ["kidney_left", "kidney_right"]])
def test_left_and_right_classes_are_never_mirrored(tmp_path, names):
    def make_case(seed):
        case = make_sphere_case(seed)
        label = np.zeros_like(case.label)
        label[3:9, 7:15, 5:13], label[-9:-3, 7:15, 5:13] = 1, 2
        return replace(case, image=case.image // 10 + np.int16(100) * (label > 0), label=label)

    dataset = make_dataset(tmp_path / "data", make=make_case, class_names=names)
    assert 0 not in plan_recipe(dataset, SUPERVISED, 10).augment.mirror_axes


@pytest.mark.parametrize(("thickness", "has_minimum_odds"), [(3, False), (24, True)])
@pytest.mark.parametrize("spacing", [0.5, 2])
def test_thin_class_gets_no_minimum_foreground_odds(tmp_path, thickness, has_minimum_odds, spacing):
    def make_case(seed):
        case = make_sphere_case(seed, (32, 32, 32), (spacing, spacing, spacing))
        label = np.zeros_like(case.label)
        label[4 : 4 + thickness, 4:28, 4:28] = 1
        return replace(case, label=label)

    dataset, method = (
        make_dataset(tmp_path / "data", ["training"], make=make_case),
        get_method("self-training"),
    )
    for recipe in (
        plan_recipe(dataset, method, 10),
        replan_recipe(dataset, method, plan_recipe(dataset, SUPERVISED, 10)),
    ):
        assert (recipe.terms["drafts"]["caution"] > 1) == has_minimum_odds


def test_held_out_cases_are_not_read(tmp_path):
    dataset = make_dataset(tmp_path / "data")
    before = plan_recipe(dataset, SUPERVISED, 10)
    for case in dataset.test:
        for path in (case.image, case.label):
            (dataset.root / path).write_bytes(b"unreadable")
    assert plan_recipe(Dataset.open(dataset.root), SUPERVISED, 10) == before


@pytest.mark.parametrize(
    ("labeled", "unlabeled", "core_minutes", "method"),
    [
        (4, 2, 8, "self-training"),
        (2, 2, 8, "self-training"),
        (4, 2, 2, "supervised"),
        (4, 0, 8, "supervised"),
        (1, 2, 8, "supervised"),
        (12, 2, 8, "supervised"),
    ],
)
def test_auto_selects_self_training_above_the_minimum_budget(
    tmp_path, labeled, unlabeled, core_minutes, method
):
    dataset = make_dataset(tmp_path / "data", ["training"] * labeled + ["unlabeled"] * unlabeled)
    assert choose_method(dataset, "auto", core_minutes).value.name == method


@pytest.mark.parametrize(("axis", "method"), [(0, "supervised"), (1, "supervised"), (2, "self-training")])
@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1)])
def test_variable_location_disables_pseudo_labels_except_along_the_last_axis(tmp_path, axis, method, order):
    def make_case(seed):
        case, corner = make_sphere_case(seed, (20, 20, 20)), [8, 8, 8]
        corner[axis] = 2 + 12 * (seed % 2)
        label = np.zeros_like(case.label)
        label[tuple(slice(start, start + 4) for start in corner)] = 1
        grid = Grid(label.shape, case.grid.affine[:, [*order, 3]])
        return CaseData(case.image.transpose(order), grid, label.transpose(order))

    dataset = make_dataset(tmp_path / "data", make=make_case, class_names=["spot"])
    choice = choose_method(dataset, "auto", 20)
    assert choice.value.name == method
    expected_reason = "class 'spot' has a standard deviation of 0.35" if axis < 2 else "uses the 3 unlabeled"
    assert expected_reason in choice.reason
    assert (plan_recipe(dataset, get_method("lrgcf"), 20).terms["drafts"]["weight"] == 0) == (
        method == "supervised"
    )


def make_lesion_case(radii, speckle_length=0):
    """Return 96³ voxels of 1 mm with a large lesion, small ones of ``radii``, and a linear speckle."""
    x, y, z = np.ogrid[:96, :96, :96]
    label = (x - 56) ** 2 + (y - 48) ** 2 + (z - 48) ** 2 <= 32**2
    for index, radius in enumerate(radii):
        label |= (x - 8) ** 2 + (y - 10 - 12 * index) ** 2 + (z - 20) ** 2 <= radius**2
    label[90, 5, 5 : 5 + speckle_length] = True
    image = 100 * label.astype(np.int16) + np.random.default_rng(next(SEEDS)).integers(
        20, size=label.shape, dtype=np.int16
    )
    return CaseData(image, Grid(label.shape, np.eye(4)), label.astype(np.uint8))


def plan_short_run(directory, cases):
    dataset = make_dataset(directory, ["training"] * len(cases), make=cases.__getitem__)
    return plan_recipe(dataset, SUPERVISED, 0.1)


@pytest.mark.parametrize("radii", [[[1, 1.5, 2]] * 3, [[], [1, 1, 2], []], [[2], [2], []]], ids=str)
def test_target_spacing_follows_small_components(tmp_path, radii):
    recipe = plan_short_run(tmp_path / "data", [make_lesion_case(case_radii) for case_radii in radii])
    # A lesion of 33 voxels has a diameter of 3.98 mm.
    assert recipe.grid.spacing[0] == pytest.approx(1.33 if [2] in radii else 1, abs=0.01)
    assert "small connected components" in recipe.reasons["grid"]


def test_target_spacing_ignores_speckles(tmp_path):
    cases = [make_lesion_case([0, 0, 0], 12), make_lesion_case([0, 1], 20), make_lesion_case([0], 8)]
    expected = 0.7 * 96 / (0.3 * 125_000) ** (1 / 3)
    assert plan_short_run(tmp_path / "data", cases).grid.spacing[0] == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("annotation", ["slices", "scribbles"])
@pytest.mark.parametrize("size", [48, 112])
def test_sparse_annotation_has_the_thickness_of_the_dense_label(tmp_path, annotation, size):
    dense = make_sphere_case(0, (size,) * 3, (1, 1, 1))
    is_annotated = np.zeros(dense.label.shape, bool)
    if annotation == "slices":
        is_annotated[:, :, 1::5] = True
    else:
        is_annotated[:, 1::6, 1::6] = True
    thicknesses = []
    for name, mask in (("dense", True), ("sparse", is_annotated)):
        dataset = make_dataset(tmp_path / name, ["training"], make=lambda _: dense)
        label = np.where(mask, dense.label > 0, IGNORE).astype(np.uint8)
        nibabel.save(nibabel.Nifti1Image(label, dense.grid.affine), dataset.root / dataset.training[0].label)
        fingerprint = compute_fingerprint(dataset, is_2d=False)
        assert fingerprint.component_diameter == math.inf
        thicknesses.append(fingerprint.thickness)
    assert thicknesses[1] == pytest.approx(thicknesses[0], rel=0.15)


@pytest.mark.parametrize(
    ("spacing", "indices", "named_index"),
    [
        ((0.001, 0.001, 0.001), [1], 1),
        ((30, 30, 30), [1], 1),
        ((1, 1, 2500), [2], 2),
        ((1e9, 1e9, 1e9), [3], 3),
        ((0.001, 0.001, 0.001), [0, 1, 3], 2),
    ],
)
def test_implausible_spacing_is_rejected_before_resampling(tmp_path, spacing, indices, named_index):
    dataset = make_dataset(tmp_path / "data", ["training"] * 3 + ["unlabeled"])
    cases = dataset.training + dataset.unlabeled
    for index in indices:
        for path in filter(None, (cases[index].image, cases[index].label)):
            voxels = np.asarray(nibabel.load(dataset.root / path).dataobj).copy()
            nibabel.save(nibabel.Nifti1Image(voxels, np.diag([*spacing, 1.0])), dataset.root / path)
    with pytest.raises(UserError, match=rf"case{named_index}\S* has a spacing of .* would resample it to"):
        plan_recipe(dataset, SUPERVISED, 10)


@pytest.mark.parametrize("ct_indices", [[], [0], [1, 2], [0, 1, 2]])
def test_ct_window_follows_the_majority_of_scans(tmp_path, ct_indices):
    def make_case(seed):
        case = make_sphere_case(seed)
        case.image[:4] = -1000 if seed in ct_indices else 100
        return case

    dataset = make_dataset(tmp_path / "data", ["training"] * 3, make=make_case)
    assert is_ct_dataset(dataset) == (len(ct_indices) > 1)
    assert (plan_recipe(dataset, SUPERVISED, 10).intensity.window is not None) == (len(ct_indices) > 1)


def test_each_rule_stores_its_reason(volumes):
    recipe = plan_recipe(Dataset.open(volumes), SUPERVISED, 10)
    assert set(recipe.reasons) == {*RULES, "network"}
    assert "grid: Target spacing 1×1.25×1.5 mm: the scans' median" in "\n".join(recipe.format_reasons())


@pytest.mark.parametrize(
    ("method", "core_minutes", "expected"),
    [
        ("auto", 2, "budget is 2 core-minutes, and pseudo-labels need 5"),
        ("auto", 2, "Pass --method self-training to use the unlabeled cases"),
        ("supervised", 20, "does not use the 3 unlabeled cases"),
        ("bcp", 20, "uses the 3 unlabeled cases"),
    ],
)
def test_method_reason_explains_the_use_of_unlabeled_cases(volumes, method, core_minutes, expected):
    assert expected in choose_method(Dataset.open(volumes), method, core_minutes).reason


def test_target_spacing_follows_small_components_in_thick_slices(tmp_path):
    def make_case(seed):
        case = make_sphere_case(seed, (256, 256, 4), (1, 1, 8))
        case.label[4:7, 4:7, 1] = case.label.max()
        return case

    dataset = make_dataset(tmp_path / "data", ["training"] * 2, make=make_case)
    assert plan_recipe(dataset, SUPERVISED, 10).grid.spacing[0] == pytest.approx(1.13, abs=0.02)
