"""Running a conversion again loses no annotation and no held-out case."""

import json
import shutil

import numpy as np
import pytest

from tests.data_prep.test_converters import write_decathlon_task

every_format = pytest.mark.parametrize("format_version", [1, 2])


def move_case(prep, old_name, new_name):
    for directory in ("images", "labels"):
        source, target = (prep.make_path(name.format(directory) + ".nii.gz") for name in (old_name, new_name))
        source.rename(target)


@every_format
@pytest.mark.parametrize("edit", ["grow", "shift"])
def test_a_label_edited_in_the_dataset_stops_the_update(prep, format_version, edit):
    prep.write_cases("abc")
    prep.run_scan()
    prep.set_format_version(format_version)
    shifted = np.roll(prep.make_label(), 1, axis=0)
    corrected = shifted if edit == "shift" else shifted | prep.make_label()
    prep.write_nifti("out/labelsTr/b.nii.gz", corrected)
    assert "labelsTr/b.nii.gz was edited" in prep.run_scan(should_succeed=False)
    assert np.array_equal(prep.read_label("b"), corrected)

    shutil.copyfile("out/labelsTr/b.nii.gz", "labels/b.nii.gz")
    prep.run_scan()
    assert np.array_equal(prep.read_label("b"), corrected)
    assert not (prep.root / "out/replaced").exists()


def test_a_converter_does_not_overwrite_an_edited_label(prep):
    write_decathlon_task(prep)
    prep.run_command("msd", "task", "--out", "out")
    name = prep.get_names("training")[-1]
    prep.write_nifti(f"out/labelsTr/{name}.nii.gz", prep.make_label(2))
    for options in ((), ("--labeled", 1)):
        output = prep.run_command("msd", "task", "--out", "out", *options, should_succeed=False)
        assert f"{name}.nii.gz was edited" in output
    prep.make_path(f"out/labelsTr/{name}.nii.gz").unlink()
    prep.run_command("msd", "task", "--out", "out", "--labeled", 1)
    assert len(prep.dataset.training) == 1


@every_format
def test_a_corrected_source_replaces_its_label(prep, format_version):
    prep.write_cases("abc")
    prep.run_scan()
    prep.set_format_version(format_version)
    corrected = prep.make_label(1, 1)
    prep.write_nifti("labels/b.nii.gz", corrected)
    prep.run_scan()
    assert np.array_equal(prep.read_label("b"), corrected)
    # Without a checksum, the old label cannot be proved to be unedited.
    assert (prep.root / "out/replaced/1/labelsTr/b.nii.gz").exists() == (format_version == 1)


@every_format
@pytest.mark.parametrize("name", ["a", "c"])
def test_a_label_whose_source_was_deleted_stops_the_update(prep, format_version, name):
    prep.write_cases("abc")
    prep.run_scan("--test", "c")
    prep.set_format_version(format_version)
    prep.make_path(f"labels/{name}.nii.gz").unlink()
    assert f"{name}.nii.gz no longer has a source label" in prep.run_scan(should_succeed=False)
    assert np.array_equal(prep.read_label(name), prep.make_label())


def test_removed_cases_and_edited_images_are_archived(prep):
    prep.write_cases("abc")
    prep.run_scan()
    prep.write_nifti("out/imagesTr/a.nii")
    paths = ("imagesTr/a.nii", "imagesTr/b.nii", "labelsTr/b.nii.gz")
    expected = {path: (prep.root / "out" / path).read_bytes() for path in paths}
    move_case(prep, "{}/b", "elsewhere/{}/b")
    assert "labelsTr/b.nii.gz" in prep.run_scan()
    archive_dir = prep.root / "out/replaced/1"
    assert {
        path.relative_to(archive_dir).as_posix(): path.read_bytes() for path in archive_dir.glob("*/*")
    } == expected
    assert prep.get_names("training") == ["a", "c"]


@every_format
@pytest.mark.parametrize("new_name", ["c", "renamed"])
def test_a_held_out_case_keeps_its_split_after_an_absence(prep, format_version, new_name):
    prep.write_cases("abcd")
    prep.run_scan("--test", "c", "--validation", "d")
    prep.set_format_version(format_version)
    move_case(prep, "{}/c", "elsewhere/{}/c")
    for _ in range(2):
        prep.run_scan()
    assert prep.get_names("test") == []
    move_case(prep, "elsewhere/{}/c", "{}/" + new_name)
    prep.run_scan()
    assert (prep.get_names("training"), prep.get_names("test")) == (["a", "b"], [new_name])
    assert prep.dataset.manifest.absent == []
    assert sorted(path.name for path in prep.root.glob("out/*Tr/*")) == [
        "a.nii",
        "a.nii.gz",
        "b.nii",
        "b.nii.gz",
    ]


@every_format
def test_splits_follow_the_scans_when_files_are_renumbered(prep, format_version):
    prep.write_cases(["case1", "case2", "case3"])
    prep.run_scan("--test", "case2")
    prep.set_format_version(format_version)
    [held_out] = prep.dataset.test
    move_case(prep, "{}/case3", "{}/case4")
    move_case(prep, "{}/case2", "{}/case3")
    move_case(prep, "{}/case1", "{}/case2")
    prep.run_scan()
    assert [(case.name, case.digest) for case in prep.dataset.test] == [("case3", held_out.digest)]


@pytest.mark.parametrize("options", [(), ("--rename",)])
def test_a_new_scan_of_an_absent_patient_is_held_out(prep, options):
    prep.write_cases(["p0_pre", "p1_pre", "p2_pre"])
    prep.run_scan("--test", "p2")
    move_case(prep, "{}/p2_pre", "elsewhere/{}/p2_pre")
    prep.run_scan(*options)
    assert ("p2" in prep.make_path("out/dataset.json").read_text()) != bool(options)
    prep.write_cases(["p2_post"])
    prep.run_scan()
    assert (len(prep.dataset.training), len(prep.dataset.test)) == (2, 1)


@pytest.mark.parametrize("options", [(), ("--classes", "liver,tumor")])
def test_stored_class_names_stay_with_their_values(prep, options):
    prep.write_cases("a")
    prep.write_nifti("labels/a.nii.gz", prep.make_label(2, 4))
    prep.run_scan("--classes", "liver,tumor")
    prep.write_nifti("labels/a.nii.gz", prep.make_label(2, 1))
    output = prep.run_scan(*options, should_succeed=False)
    assert "2=liver,4=tumor" in output
    assert "does not name 1" in output
    prep.run_scan("--classes", "2=liver,1=tumor")
    assert json.loads(prep.make_path("out/dataset.json").read_text())["labels"]["1"] == "tumor"
