"""No patient is on both sides of a split or a fold, with default options."""

import json

import pytest

from monai_semiseg.dataset import validate_trainable
from monai_semiseg.dataset.folds import select_fold
from monai_semiseg.errors import UserError
from tests.data_prep.test_converters import write_decathlon_task

VISITS = [f"p0{number}_{visit}" for number in range(4) for visit in ("pre", "post")]
AMBIGUOUS = [f"A0{number}_{scan}" for number in range(3) for scan in (1, 2)]


def get_subjects(cases):
    return {case.name[:3] for case in cases}


@pytest.mark.parametrize(
    "templates",
    [("p0{0}_pre", "p0{0}_post"), ("B0{0}/B0{0}_t1", "B0{0}/B0{0}_flair"), ("X0{0}/t1", "X0{0}/t2")],
)
def test_splits_and_folds_keep_a_patient_together(prep, templates):
    prep.write_cases([template.format(number) for number in range(5) for template in templates])
    prep.run_scan("--test", "0.4")
    dataset = prep.dataset
    assert (len(dataset.test), len(get_subjects(dataset.test))) == (4, 2)
    for fold_number in (1, 2, 3):
        validation = select_fold(dataset, (fold_number, 3)).validation
        assert (len(validation), len(get_subjects(validation))) == (2, 1)


def test_ambiguous_patients_are_an_error_only_when_a_split_depends_on_them(prep):
    prep.write_cases(AMBIGUOUS)
    prep.run_scan()
    validate_trainable(prep.dataset)
    with pytest.raises(UserError, match="--patient-pattern"):
        select_fold(prep.dataset, (1, 2))
    assert "--patient-pattern" in prep.run_scan("--test", "1", should_succeed=False)
    prep.run_scan("--test", "A00_1,A00_2")
    prep.run_scan("--patient-pattern", "^[^_]+")
    assert {case.patient for case in select_fold(prep.dataset, (1, 2)).validation} == {"A01"}


@pytest.mark.parametrize("pattern", ["^[^_]+", "^[^/]+"])
def test_the_pattern_matches_the_name_that_is_shown(prep, pattern):
    prep.write_cases(["x/1", "x/2", "y/1", "y/2"])
    prep.run_scan("--patient-pattern", pattern, "--test", "y")
    assert [(case.name, case.patient) for case in prep.dataset.test] == [("y_1", "y"), ("y_2", "y")]


def test_a_new_scan_joins_a_patient_named_in_an_earlier_table(prep):
    prep.write_cases(["p0_pre", "p1_pre"])
    prep.make_path("cases.csv").write_text("case,patient,split\np0_pre,A,test\n")
    prep.run_scan("--cases", "cases.csv")
    prep.write_cases(["p0_post"])
    prep.run_scan()
    assert [(case.name, case.patient) for case in prep.dataset.test] == [("p0_post", "A"), ("p0_pre", "A")]


def test_format_1_folds_go_by_patient(prep):
    prep.write_cases(VISITS)
    prep.run_scan()
    prep.set_format_version(1)
    stored = prep.make_path("out/dataset.json").read_bytes()
    validation = select_fold(prep.dataset, (1, 2)).validation
    assert [case.name for case in validation] == ["p00_post", "p00_pre", "p02_post", "p02_pre"]
    stored_fold = select_fold(prep.dataset, (1, 2), use_stored_patients=True)
    assert [case.name for case in stored_fold.validation] == VISITS[1::2]
    assert prep.make_path("out/dataset.json").read_bytes() == stored


def test_a_format_1_leak_is_rejected_and_repaired_by_a_scan(prep):
    prep.write_cases(VISITS)
    prep.run_scan("--patient-pattern", ".+", "--test", "p01_pre")
    prep.set_format_version(1)
    with pytest.raises(UserError, match="patient p01 is in both"):
        validate_trainable(prep.dataset)
    assert "another scan of the same patient is: p01_post" in prep.run_scan()
    assert prep.get_names("test") == ["p01_post", "p01_pre"]
    assert json.loads(prep.make_path("out/dataset.json").read_text())["format_version"] == 2


def test_a_seeded_decathlon_split_goes_by_patient(prep):
    write_decathlon_task(prep, VISITS)
    prep.run_command("msd", "task", "--out", "out", "--test-share", "0.25")
    assert [case.name for case in prep.dataset.test] in [
        VISITS[index : index + 2] for index in range(0, 8, 2)
    ]
    assert prep.dataset.test[0].patient == prep.dataset.test[1].patient
