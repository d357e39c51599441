import json

import h5py
import numpy as np
import pytest
import SimpleITK as sitk
from PIL import Image

from monai_semiseg.dataset import IGNORE, validate_trainable


def write_h5(prep, name, zyx=False):
    image, label = prep.make_noise().astype(np.float32) / 7, prep.make_label()
    with h5py.File(prep.make_path(name), "w") as file:
        file["image"], file["label"] = (image.T, label.T) if zyx else (image, label)
    return image


def write_decathlon_task(prep, names=("c0", "c1", "c2", "c3", "c4")):
    for name in names:
        prep.write_nifti(f"task/imagesTr/{name}.nii.gz")
        prep.write_nifti(f"task/labelsTr/{name}.nii.gz", prep.make_label(1, 2))
    prep.write_nifti("task/imagesTs/unlabeled.nii.gz")
    description = {
        "modality": {"0": "CT"},
        "labels": {"0": "background", "1": "liver", "2": "cancer"},
        "training": [
            {"image": f"./imagesTr/{name}.nii.gz", "label": f"./labelsTr/{name}.nii.gz"} for name in names
        ],
        "test": ["./imagesTs/unlabeled.nii.gz"],
    }
    prep.make_path("task/dataset.json").write_text(json.dumps(description))


def write_lists(prep, **contents):
    for stem, text in contents.items():
        prep.make_path(f"lists/{stem}.list").write_bytes(text.encode())
    return "--splits", "lists"


def test_lists_give_the_split_and_the_first_cases_are_labeled(prep):
    write_decathlon_task(prep)
    splits = write_lists(prep, train="\ufeffc3;\r\n;\r\nC1.nii.gz \r\nc0\r\n", val="case\nc2\n", test="c4")
    prep.run_command("msd", "task", "--out", "out", "--labeled", 2, *splits)
    actual = [prep.get_names(split) for split in ("training", "unlabeled", "validation", "test")]
    assert actual == [["c3", "c1"], ["c0"], ["c2"], ["c4"]]
    assert prep.dataset.modalities == ["CT"]
    assert not list(prep.root.glob("out/labels*/c0*"))


def test_without_lists_the_split_is_seeded_and_says_so(prep):
    write_decathlon_task(prep)
    assert "do not compare" in prep.run_command("msd", "task", "--out", "out")
    first = prep.dataset.manifest
    assert (len(first.training), prep.get_names("unlabeled"), len(first.test)) == (4, ["unlabeled"], 1)
    prep.run_command("msd", "task", "--out", "out")
    assert prep.dataset.manifest == first


@pytest.mark.parametrize(
    ("contents", "labeled", "message"),
    [
        ({"train": "c0\nc1", "test": "c1"}, 1, "c1 is also in"),
        ({"train": "c0\nc9"}, 1, "line 2: there is no case or patient 'c9'"),
        ({"train": "c0\nc9"}, 1, "--skip-missing"),
        ({"train": "c0"}, 2, "only 1 training patients"),
        ({"test": "c0"}, 1, "has no train.list"),
    ],
)
def test_wrong_lists_are_rejected(prep, contents, labeled, message):
    write_decathlon_task(prep, ["c0", "c1"])
    text = prep.run_command(
        "msd",
        "task",
        "--out",
        "out",
        "--labeled",
        labeled,
        *write_lists(prep, **contents),
        should_succeed=False,
    )
    assert message in text


@pytest.mark.parametrize("layout", ["msd", "nnunet", "la", "acdc", "brats", "pancreas", "isic"])
def test_a_directory_in_another_layout_is_rejected(prep, layout):
    prep.write_cases(["a"])
    assert "Error: images" in prep.run_command(layout, "images", "--out", "out", should_succeed=False)


def test_nnunet_with_channels_regions_and_ignore(prep):
    for suffix, name in (("Tr", "p1"), ("Tr", "p2"), ("Ts", "p3")):
        channels = [prep.write_nifti(f"raw/images{suffix}/{name}_000{number}.nii.gz") for number in range(2)]
        prep.write_nifti(f"raw/labels{suffix}/{name}.nii.gz", prep.make_label(1, 2, 3))
    labels = {"background": 0, "whole": [1, 2], "core": 2, "ignore": 3}
    description = {"channel_names": {"0": "CT", "1": "SUV"}, "labels": labels, "file_ending": ".nii.gz"}
    prep.make_path("raw/dataset.json").write_text(json.dumps(description))
    prep.run_command("nnunet", "raw", "--out", "out")
    dataset = prep.dataset
    assert (len(dataset.training), prep.get_names("test"), dataset.modalities) == (2, ["p3"], ["CT", "SUV"])
    assert [entry.name for entry in dataset.classes] == ["background", "whole (value 1)", "core"]
    assert np.array_equal(dataset.read_image(dataset.test[0]).data, channels)
    assert np.array_equal(prep.read_label("p3"), prep.make_label(1, 2, IGNORE))


def test_la_h5_takes_the_lists_beside_it(prep):
    image = write_h5(prep, "data/set/A1/mri_norm2.h5")
    write_h5(prep, "data/set/B2/mri_norm2.h5")
    prep.make_path("data/set/C3/mri_norm2.h5").write_text("truncated")
    prep.make_path("data/train.list").write_text("A1\nC3\nD4\n")
    prep.make_path("data/test.list").write_text("B2\n")
    text = prep.run_command("la", "data/set", "--out", "out", "--skip-missing", should_succeed=False)
    assert "C3/mri_norm2.h5 is not an HDF5 file" in text
    scan = prep.dataset.read_image(prep.dataset.training[0])
    assert np.array_equal(scan.data[0], image)
    assert (scan.grid.spacing, prep.get_names("test")) == ((0.625,) * 3, ["B2"])


def test_raw_la_is_normalized_and_cropped_around_its_label(prep):
    label = np.zeros((170, 160, 20), np.uint8)
    label[20:140, 75:85, 5:15] = 255
    image = prep.make_noise(label.shape) + label
    for name, array in (("lgemri", image), ("laendo", label)):
        sitk.WriteImage(sitk.GetImageFromArray(array.T), str(prep.make_path(f"raw/A1/{name}.nrrd")))
    prep.run_command("la", "raw", "--out", "out")
    scan, box = prep.dataset.read_image(prep.dataset.training[0]), np.s_[5:155, 9:151]
    assert np.array_equal(prep.read_label("A1"), label[box] > 0)
    assert np.allclose(scan.data[0], ((image - image.mean()) / image.std())[box], atol=1e-5)
    assert scan.grid.spacing == (0.625,) * 3


@pytest.mark.parametrize("form", ["nifti", "h5"])
def test_acdc_counts_patients_and_numbers_frames_as_the_lists_do(prep, form):
    images = {}
    for patient in ("patient001", "patient002", "patient003"):
        for phase, frame in ((1, "04"), (2, "12")):
            if form == "h5":
                images[patient, phase] = write_h5(prep, f"acdc/data/{patient}_frame0{phase}.h5", zyx=True)
                prep.make_path(f"acdc/data/slices/{patient}_frame0{phase}_slice_1.h5").touch()
            else:
                images[patient, phase] = prep.write_nifti(f"acdc/{patient}/{patient}_frame{frame}.nii.gz")
                prep.write_nifti(f"acdc/{patient}/{patient}_frame{frame}_gt.nii.gz", prep.make_label())
                prep.make_path(f"acdc/{patient}/Info.cfg").write_text("ED: 4\nES: 12\n")
    splits = write_lists(prep, train="patient002_frame01\npatient002_frame02\npatient001", test="patient003")
    prep.run_command("acdc", "acdc", "--out", "out", "--labeled", 1, *splits)
    assert prep.get_names("training") == ["patient002_frame01", "patient002_frame02"]
    assert np.array_equal(prep.dataset.read_image(prep.dataset.training[1]).data[0], images["patient002", 2])
    assert (len(prep.dataset.unlabeled), len(prep.dataset.test)) == (2, 2)


def test_brats_is_flair_cropped_to_the_brain(prep):
    flair = np.pad(prep.make_noise((10, 12, 8)), 1)
    flair[5, 5, 5] = 30_000
    prep.write_nifti("brats/HGG/B_1/B_1_flair.nii.gz", flair)
    prep.write_nifti("brats/HGG/B_1/B_1_seg.nii.gz", prep.make_label(1, 2, 4))
    prep.write_nifti("brats/HGG/B_1/B_1_t1.nii.gz")
    prep.run_command("brats", "brats", "--out", "out")
    scan = prep.dataset.read_image(prep.dataset.training[0])
    assert np.array_equal(prep.read_label("B_1"), prep.make_label(1, 1, 1)[1:-1, 1:-1, 1:-1])
    assert (scan.data.mean(), scan.data.std()) == pytest.approx((0, 1), abs=1e-4)
    assert scan.data.max() < 20
    assert np.allclose(scan.grid.affine[:, 3], prep.affine @ [1, 1, 1, 1])


@pytest.mark.parametrize(
    ("layout", "file", "name"), [("brats", "B_1", "B_1"), ("pancreas", "image0007_norm", "image0007")]
)
def test_prepared_volumes_are_read_as_they_are(prep, layout, file, name):
    image = write_h5(prep, f"set/data/{file}.h5", zyx=layout == "brats")
    prep.run_command(layout, "set", "--out", "out")
    assert np.array_equal(prep.dataset.read_image(prep.dataset.training[0]).data[0], image)
    assert np.array_equal(prep.read_label(name), prep.make_label())


def test_coranet_lists_say_which_cases_are_labeled(prep):
    for number in (1, 2, 3):
        write_h5(prep, f"set/000{number}.h5")
    splits = write_lists(prep, train_lab="0002.h5", train_unlab="0001.h5", test="0003.h5")
    prep.run_command("pancreas", "set", "--out", "out", *splits)
    assert (prep.get_names("training"), prep.get_names("unlabeled")) == (["image0002"], ["image0001"])


def test_isic_keeps_its_test_directory_and_downsamples_wide_2d_images(prep):
    mask = np.zeros((40, 60), np.uint8)
    mask[10:20, 20:50] = 255
    for number, part in enumerate(("Training", "Training", "Test")):
        image = Image.fromarray(prep.make_noise((40, 60, 3)).astype(np.uint8))
        image.save(prep.make_path(f"isic/ISIC2018_Task1-2_{part}_Input/ISIC_{number}.jpg"))
        Image.fromarray(mask).save(
            prep.make_path(f"isic/ISIC2018_Task1_{part}_GroundTruth/ISIC_{number}_segmentation.png")
        )
    prep.run_command(
        "isic",
        "isic",
        "--out",
        "out",
        "--labeled",
        1,
        "--width",
        30,
        *write_lists(prep, train="ISIC_1\nISIC_0"),
    )
    dataset = prep.dataset
    assert (prep.get_names("training"), prep.get_names("test"), dataset.has_2d_images) == (
        ["ISIC_1"],
        ["ISIC_2"],
        True,
    )
    assert dataset.read_image(dataset.test[0]).data.shape == (3, 30, 20, 1)
    assert np.array_equal(prep.read_label("ISIC_2")[..., 0].T, mask[::2, ::2] > 0)


def test_real_hippocampus(prep, real_data):
    splits = real_data / "splits/hippocampus"
    prep.run_command(
        "msd", real_data / "Task04_Hippocampus", "--out", "out", "--labeled", 4, "--splits", splits
    )
    assert prep.get_names("training") == (splits / "train.list").read_text().split()[:4]
    assert (len(prep.dataset.unlabeled), len(prep.dataset.test)) == (162, 41)
    validate_trainable(prep.dataset)


def test_real_acdc_has_its_true_spacing(prep, real_data):
    splits = write_lists(prep, train="patient001", test="patient090")
    prep.run_command("acdc", real_data / "ACDC", "--out", "out", *splits)
    assert prep.dataset.read_image(prep.dataset.training[0]).grid.spacing == pytest.approx(
        (1.5625, 1.5625, 10)
    )
    assert all(all(case.voxels) for case in prep.dataset.test)


def test_brats_h5_converts_around_absent_and_truncated_files(prep):
    names = [f"BraTS19_2013_{number}_1" for number in range(10, 14)]
    for name in names[:3]:
        write_h5(prep, f"BraTS2019/data/{name}.h5", zyx=True)
    path = prep.make_path(f"BraTS2019/data/{names[1]}.h5")
    path.write_bytes(path.read_bytes()[:3000])
    splits = write_lists(prep, train="\n".join([*names[:2], names[3]]), test=names[2])
    output = prep.run_command(
        "brats", "BraTS2019", "--out", "out", "--skip-missing", *splits, should_succeed=False
    )
    assert f"{names[1]}.h5 is not an HDF5 file" in output
    assert (prep.get_names("training"), prep.get_names("test")) == ([names[0]], [names[2]])
