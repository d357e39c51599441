import csv
import pickle
from pathlib import Path

import numpy as np
import pytest

from monai_semiseg import io
from monai_semiseg.errors import UserError
from tests.io.builders import CLASS_TABLE, make_affine, make_label_map, save_volume

CLASSES = make_label_map()


def find_case_names(directory, *files, **options):
    for name in files:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()
    result = io.find_scans([directory], **options)
    assert not result.problems
    return [source.name for source in result.sources]


def test_metadata_files_are_skipped(tmp_path):
    ignored_names = (
        "._x.nii.gz",
        ".DS_Store",
        "Thumbs.db",
        "desktop.ini",
        "__MACOSX/x.nii",
        ".git/y.png",
        "volumes.csv",
    )
    assert find_case_names(tmp_path, "x.nii.gz", "x.seg.nrrd", *ignored_names) == ["x"]
    assert [source.paths[0].name for source in io.find_masks([tmp_path]).sources] == [
        "x.nii.gz",
        "x.seg.nrrd",
    ]


@pytest.mark.parametrize(
    ("suffix", "written"), [(".NII.GZ", ".nii.gz"), (".NRRD", ".nrrd"), (".Mha", ".mha")]
)
def test_a_name_is_kept_whole(tmp_path, suffix, written):
    save_volume(tmp_path / f"a{written}", CLASSES).rename(tmp_path / f"Müller 患者 v1.2{suffix}")
    (source,) = io.find_scans([tmp_path]).sources
    assert pickle.loads(pickle.dumps(source)) == source
    path = io.get_mask_path(source, tmp_path / "out")
    io.write_mask(CLASSES, io.read_scan(source), path, CLASS_TABLE)
    assert [file.name for file in path.parent.iterdir()] == [f"Müller 患者 v1.2{written}"]
    assert io.read_mask(path).data.max() == 4


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (["a/image.nii.gz", "b/image.nii.gz", "b/other.nii"], ["a/image", "b/image", "other"]),
        (["p/t/x.nii", "q/t/x.nii"], ["p/t/x", "q/t/x"]),
        (["x.nii", "x.nii.gz", "x.png"], ["x_nii", "x_nii_gz", "x_png"]),
        (["x.nii", "X.nii", "x_1.nii"], ["X_2", "x_1", "x_3"]),
        (["c1_0000.nii", "c1_0001.nii", "c2_0000.nii"], ["c1", "c2"]),
        (["case_0001.nii", "case_0002.nii"], ["case_0001", "case_0002"]),
        ([f"img_000{n}.png" for n in range(6)], [f"img_000{n}" for n in range(6)]),
        (["ISIC_0000000.jpg", "ISIC_0000001.jpg"], ["ISIC_0000000", "ISIC_0000001"]),
    ],
)
def test_case_names(tmp_path, files, expected):
    assert find_case_names(tmp_path, *files) == expected


def test_numbered_files_can_be_kept_apart(tmp_path):
    assert find_case_names(tmp_path, "a_0000.nii", "a_0001.nii", join_channels=False) == ["a_0000", "a_0001"]


def test_numbered_files_are_channels(tmp_path):
    for channel in (1, 0):
        save_volume(tmp_path / f"x_000{channel}.nii.gz", CLASSES + channel)
    assert np.array_equal(io.read_scan(tmp_path).data, [CLASSES, CLASSES + 1])
    save_volume(tmp_path / "x_0001.nii.gz", CLASSES, make_affine(origin=(0, 0, 0)))
    with pytest.raises(UserError, match="different grids"):
        io.read_scan(tmp_path)


def test_names_stay_within_the_output_directory(tmp_path, monkeypatch):
    find_case_names(tmp_path, "x.nii", "here/x.nii", "here/...nii")
    monkeypatch.chdir(tmp_path / "here")
    result = io.find_scans([Path("x.nii"), Path("../x.nii"), Path("...nii")])
    paths = {io.get_mask_path(source, tmp_path / "out").resolve() for source in result.sources}
    assert len(paths) == 3
    assert all(path.is_relative_to(tmp_path / "out") for path in paths)


def test_bad_inputs_are_listed_and_the_rest_found(tmp_path):
    find_case_names(tmp_path, "x.nii", "notes.txt")
    (tmp_path / "loop").symlink_to(tmp_path)
    result = io.find_scans([tmp_path / "gone", tmp_path / "notes.txt", tmp_path / "x.nii", tmp_path])
    assert [source.name for source in result.sources] == ["x"]
    assert "gone does not exist" in result.problems[0]
    assert "notes.txt is not NIfTI" in result.problems[1]


def test_formulas_stay_text_in_csv(tmp_path):
    io.write_csv(tmp_path / "t.csv", ["case", "value"], [["=1+1", -2.5], ["@a, ü", "-1.5"], ["-a", None]])
    with (tmp_path / "t.csv").open(encoding="utf-8", newline="") as file:
        assert list(csv.reader(file)) == [
            ["case", "value"],
            ["'=1+1", "-2.5"],
            ["'@a, ü", "-1.5"],
            ["'-a", ""],
        ]
