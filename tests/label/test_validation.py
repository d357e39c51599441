from monai_semiseg.dataset import validate_trainable
from monai_semiseg.io import LabelClass
from monai_semiseg.label.studies import Study, write_dataset
from monai_semiseg.label.validation import split_validation
from tests.cases import VALUE, make_sphere_case
from tests.io.builders import save_volume

CLASSES = [LabelClass(name="background", value=0), LabelClass(name="sphere", value=VALUE)]


def make_study(directory, name, seed, is_labeled=True, **attributes):
    case = make_sphere_case(seed, shape=(10, 10, 8))
    image_path = save_volume(directory / f"{name}.nii", case.image, case.grid.affine)
    label_path = save_volume(directory / "labels" / f"{name}.nii", case.label, case.grid.affine)
    return Study(name, image_path, label_path if is_labeled else None, **attributes)


def split_studies(directory, studies, previous_validation=(), trained_names=()):
    dataset = write_dataset(studies, CLASSES, directory / "dataset")
    dataset = split_validation(dataset, previous_validation, lambda case: case.name in trained_names)
    validate_trainable(dataset)
    return dataset


def get_names(cases):
    return [case.name for case in cases]


def test_validation_studies_stay_and_new_ones_were_never_trained_on(tmp_path):
    studies = [make_study(tmp_path, f"case{seed}", seed) for seed in range(10)]
    assert get_names(split_studies(tmp_path, studies[:4]).validation) == []
    assert get_names(split_studies(tmp_path, studies[:5]).validation) == ["case4"]
    dataset = split_studies(tmp_path, studies, ["case4"], ["case0", "case1", "case2", "case3", "case9"])
    assert get_names(dataset.validation) == ["case4", "case8"]


def test_a_patient_is_held_out_with_all_their_studies(tmp_path):
    names = [f"p{patient:02}_{visit}" for patient in range(5) for visit in ("pre", "post")]
    studies = [make_study(tmp_path, name, seed) for seed, name in enumerate(names)]
    studies.append(make_study(tmp_path, "p04_followup", 10, is_labeled=False))
    dataset = split_studies(tmp_path, studies)
    assert (get_names(dataset.validation), dataset.unlabeled) == (["p04_pre", "p04_post"], [])

    # A workspace of format 1 may have trained on one visit and validated on the other.
    dataset = split_studies(tmp_path, studies, ["p04_post"], ["p04_pre"])
    assert get_names(dataset.validation) == ["p03_pre", "p03_post"]
    assert get_names(dataset.unlabeled) == ["p04_followup"]


def test_a_scan_with_a_copy_is_not_held_out(tmp_path):
    studies = [make_study(tmp_path, f"case{seed}", seed) for seed in range(5)]
    studies.append(make_study(tmp_path, "case9", 4, is_labeled=False))
    assert get_names(split_studies(tmp_path, studies).validation) == ["case3"]


def test_series_uploads_with_one_description_are_separate_patients(tmp_path):
    studies = [make_study(tmp_path, f"2_T1_AX-{seed}", seed, is_series_upload=True) for seed in range(5)]
    assert get_names(split_studies(tmp_path, studies).validation) == ["2_T1_AX-4"]
