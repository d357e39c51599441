from pathlib import PurePath

import pytest

from monai_semiseg.dataset.patients import infer_patients


def infer(text):
    paths = [path.strip() for path in text.split(",")]
    identities = infer_patients({path: PurePath(path) for path in paths})
    return [identities[path] for path in paths]


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        ("p00_pre, P00_post, p01_pre", "P00 P00 p01"),
        (
            "training/patient001/patient001_frame01, training/patient001/patient001_4d",
            "patient001 patient001",
        ),
        ("HGG/B19_2013_10_1/B19_2013_10_1_t1ce, HGG/B19_2013_10_1/B19_2013_10_1_flair", "B19_2013_10_1 " * 2),
        (
            "B19_CBICA_AAB_1_t1, B19_CBICA_AAB_1_t2, B19_CBICA_AAG_1_t1",
            "B19_CBICA_AAB_1 " * 2 + "B19_CBICA_AAG_1",
        ),
        ("sub-ab/ses-1/anat/sub-ab_ses-1_T1w, sub-ab/ses-2/anat/sub-ab_ses-2_T1w", "sub-ab sub-ab"),
        ("smith/t1, smith/t2, jones/t1", "smith smith jones"),
        ("smith/foo, smith/bar, jones/foo, jones/bar", "smith smith jones jones"),
        ("A7/2020-01-31/ct, A7/visit2/ct, A8/visit2/ct", "A7 A7 A8"),
        ("p1/IMG_0012, p1/IMG_0013, p2/IMG_0014", "p1 p1 p2"),
        ("pre/017, post/017, pre/018", "017 017 018"),
        ("017pre, 017post, patient2a, patient2b", "017 017 patient2 patient2"),
        ("pre_p00, post_p00", "p00 p00"),
        ("train/p00_pre, test/p00_post", "p00 p00"),
        ("la_003_20200131, la_003_20210131, la_004_20200131", "la_003 la_003 la_004"),
        ("case_001_a, case_001_b, case12_day20_slice_0001", "case_001 case_001 case12"),
        ("A1_foo, A1_bar, A2_foo, A2_bar", "A1 A1 A2 A2"),
        (
            "control_01/t1, control_01/t2, patient_a/t1, patient_a/t2",
            "control_01 control_01 patient_a patient_a",
        ),
        ("A12/A12_1, A12/A12_2, B13/B13_1", "A12 A12 B13"),
        ("smith_pre, smith_post, jones_pre", "smith smith jones"),
        ("site_a/p1/t1, site_a/p1/t2, site_b/p1/t1", "site_a_p1 site_a_p1 site_b_p1"),
    ],
)
def test_a_case_directory_or_subject_prefix_is_one_patient(paths, expected):
    identities = infer(paths)
    assert [identity.patient for identity in identities] == expected.split()
    assert not any(identity.possible_patient for identity in identities)


@pytest.mark.parametrize(
    "paths",
    [
        "case_001, case_002, la_003, la_004, ISIC_0014212, ISIC_0014213",
        "benign/benign (12), benign/benign (13), malignant/malignant (12)",
        "benign/1, benign/2, malignant/1, malignant/2",
        "site_a/case_001, site_a/case_002, site_b/case_001",
        "site1/site1_001, site1/site1_002, site2/site2_001",
        "images/smith, images/jones, melanoma/img_1, melanoma/img_2, nevus/img_3",
        "BraTS19_2013_10_1, BraTS19_2013_11_1, BraTS19_CBICA_AAB_1, BraTS19_CBICA_AAG_1",
        "BraTS2021_00001, BraTS2021_00002, BraTS2020_00001, BraTS20_Training_001, BraTS20_Training_002",
        "benign/img_1, benign/img_2, malignant/img_1, malignant/img_2",
        "LUNG1-001, LUNG1-002, extra",
        "ISIC2018_Task1-2_Training_Input/ISIC_1, ISIC2018_Task1-2_Training_Input/ISIC_2, other/ISIC_3",
        "frame_001, frame_002, ct_001, ct_002, IMG_20200131, IMG_20200201",
        "liver_slice_001, liver_slice_002",
        "patient_2019_001, patient_2019_002, patient-3fa91c07be52-1, patient-3ea91c07be52-1",
    ],
)
def test_grouping_directories_and_serial_numbers_are_separate_patients(paths):
    identities = infer(paths)
    assert len({identity.group for identity in identities}) == len(identities)


@pytest.mark.parametrize(
    "paths",
    [
        "A001_1, A001_2, A002_1",
        "A12/IMG_3, A12/IMG_4, B13/IMG_5",
        "smith/1, smith/2, jones/1, jones/2",
        "HC1/first/t1, HC1/second/t1, HC2/first/t1",
        "pre_001, post_001, pre_002",
        "foo/p01, bar/p01, foo/p02",
        "smith_visit1, smith_visit2, jones_visit1",
    ],
)
def test_ambiguous_paths_share_a_possible_patient(paths):
    first, second, third, *_ = infer(paths)
    assert first.patient != second.patient
    assert first.group == second.group != third.group


def test_a_patient_id_is_the_same_in_another_dataset():
    assert infer("p00_pre, p01_pre")[0] == infer("followup/p00_post")[0] == infer("p00/t1")[0]
