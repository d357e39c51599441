import json

import pytest

from monai_semiseg.dataset import validate_trainable
from monai_semiseg.errors import UserError

CLEAN = "case,patient,split\n007,A,train\n008,A,\n009,B,test\n010,C,val\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeffCase ID;Patient;Split\r\n;;\r\n7;A;Train\r\n8;A;\r\n\r\n9;B;TEST\r\n10;C;Validation\r\n",
        'My study\n\nnote\tsplit\tpatient_id\tfile\n"a, b"\ttest\tB\t009.nii.gz\n'
        "\tval\tC\t010\n\t\tA\t007\n\t\tA\t008",
        "sep=;\n" + CLEAN.replace(",", " ; "),
    ],
)
def test_a_table_gives_patients_and_splits_however_it_was_saved(prep, text):
    prep.write_cases(["007", "008", "009", "010"])
    prep.make_path("cases.csv").write_bytes(text.encode())
    prep.run_scan("--cases", "cases.csv")
    assert [(split, case.name, case.patient) for split, case in prep.dataset.manifest.iter_cases()] == [
        ("training", "007", "A"),
        ("training", "008", "A"),
        ("validation", "010", "C"),
        ("test", "009", "B"),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"case,patient,split\n07,A,train\n007,A,test\n", "line 3 puts the patient A in test"),
        (b"case,split\n7,test\n", "7 could be 007 or 07"),
        (b"case,split\np9,test\n", "line 2: there is no case or patient 'p9'"),
        (b"case,split\n07,holdout\n", "line 2: 'holdout' is not a split"),
        (b"case,split\n,\n", "names no case"),
        (b"case,patient,split\n,,test\n", "line 2 has a split but no case"),
        (b"07,test\n", "no heading line"),
        ("case,split\n".encode("utf-16"), "CSV UTF-8"),
    ],
)
def test_a_ambiguous_table_is_rejected(prep, content, message):
    prep.write_cases(["07", "007"])
    prep.make_path("cases.csv").write_bytes(content)
    assert message in prep.run_scan("--cases", "cases.csv", should_succeed=False)


@pytest.mark.parametrize("selection", ["2", "0.5", "50%", "p1,p2", "held.txt"])
def test_holding_out_takes_whole_patients(prep, selection):
    prep.write_cases([f"p{patient}_{visit}" for patient in range(4) for visit in "ab"], ["p1_c", "p9_a"])
    prep.make_path("held.txt").write_text("p1_a\n\np2\n")
    prep.run_scan("--patient-pattern", "^[^_]+", "--test", selection)
    dataset = prep.dataset
    held_out = {case.patient for case in dataset.test}
    assert (len(held_out), len(dataset.test)) == (2, 4)
    assert held_out.isdisjoint(case.patient for case in dataset.training + dataset.unlabeled)
    assert selection[0].isdigit() or held_out == {"p1", "p2"}


@pytest.mark.parametrize("second_spelling", ["Müller\u00a01", "Mu\u0308ller 1", "MÜLLER  1"])
def test_a_patient_typed_in_two_ways_is_one_patient(prep, second_spelling):
    prep.write_cases(["a", "b"])
    prep.make_path("cases.csv").write_bytes(f"case,patient\na,Müller 1\nb,{second_spelling}\n".encode())
    prep.run_scan("--cases", "cases.csv")
    assert len({case.patient for case in prep.dataset.training}) == 1


def test_some_patient_must_train(prep):
    prep.write_cases(["a", "b"])
    assert "leaves none to train on" in prep.run_scan(
        "--test", "1", "--validation", "1", should_succeed=False
    )


def test_an_update_keeps_splits_and_options(prep):
    prep.write_cases(["a", "b", "c", "d"], ["u"])
    prep.run_scan("--test", "25%", "--classes", "liver")
    held_out, trained = prep.get_names("test"), prep.get_names("training")
    prep.make_path("out/notes.txt").write_text("mine")
    prep.write_cases(["e", "f", "g"], ["v"])
    prep.write_nifti("labels/u.nii.gz", prep.make_label())
    prep.run_scan()
    assert (prep.get_names("test"), prep.get_names("unlabeled")) == (held_out, ["v"])
    assert set(prep.get_names("training")) == {*trained, "e", "f", "g", "u"}
    assert prep.dataset.classes[1].name == "liver"
    assert [path.name for path in prep.root.glob("out/imagesUn/*")] == ["v.nii"]
    assert prep.make_path("out/notes.txt").read_text() == "mine"
    prep.write_cases(["h"])
    prep.run_scan("--test", "25%", "--seed", "5")
    assert set(prep.get_names("test")) == {*held_out, "h"}


def test_a_case_that_needs_a_longer_name_stays_held_out(prep):
    prep.write_cases(["a/x", "y"])
    prep.run_scan("--test", "x")
    prep.write_cases(["b/x"])
    prep.run_scan()
    assert prep.get_names("test") == ["a_x"]


def test_other_scans_do_not_replace_a_dataset(prep):
    prep.write_cases(["a", "b"])
    prep.run_scan()
    before = prep.make_path("out/dataset.json").read_text()
    assert "give --labels again" in prep.run_command("scan", "images", "--out", "out", should_succeed=False)
    prep.write_cases(["a", "b"])
    assert "other scans" in prep.run_scan(should_succeed=False)
    assert prep.make_path("out/dataset.json").read_text() == before


def test_one_scan_under_two_names_is_a_leak(prep):
    prep.write_cases(["a", "copy"])
    image = prep.write_nifti("images/a.nii.gz")
    flipped = prep.affine.copy()
    flipped[0] = [-1.5, 0, 0, 10 + 1.5 * (prep.shape[0] - 1)]
    prep.write_nifti("images/copy.nii.gz", image[::-1].astype("float32"), flipped)
    assert "counts double" in prep.run_scan()
    assert "in training (a) and in test (copy)" in prep.run_scan("--test", "copy", should_succeed=False)
    assert "inflated" in prep.run_command("check", "out", should_succeed=False)
    with pytest.raises(UserError, match="twice"):
        validate_trainable(prep.dataset)


def test_one_patient_in_training_and_test_fails_check(prep):
    prep.write_cases(["a", "b"])
    prep.run_scan("--test", "b")
    manifest = json.loads(prep.make_path("out/dataset.json").read_text())
    manifest["test"][0]["patient"] = "a"
    prep.make_path("out/dataset.json").write_text(json.dumps(manifest))
    assert "patient a is in both training (a) and test (b)" in prep.run_command(
        "check", "out", should_succeed=False
    )
