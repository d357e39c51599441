import shutil

import nibabel as nib
import numpy as np
import pydicom
import pytest
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, generate_uid

from monai_semiseg.dataset.privacy import holds_identifier
from monai_semiseg.io import read_mask

IDENTIFIERS = ("Doe", "Jane", "19570311", "MRN88421")


def write_series(prep, directory, patient_id="MRN88421", name="Doe^Jane", voxels=None):
    voxels = prep.make_noise() if voxels is None else voxels
    uids = {key: generate_uid() for key in ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID")}
    for index in range(voxels.shape[2]):
        file = pydicom.Dataset()
        file.update(uids | {"PatientID": patient_id, "PatientName": name, "PatientBirthDate": "19570311"})
        file.update({"SOPClassUID": CTImageStorage, "SOPInstanceUID": generate_uid(), "Modality": "CT"})
        file.ImageOrientationPatient = [-1, 0, 0, 0, -1, 0]
        file.ImagePositionPatient = [-10, 20, 30 + 2 * index]
        file.PixelSpacing = [1, 1.5]
        file.file_meta = pydicom.FileMetaDataset()
        file.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        file.set_pixel_data(np.ascontiguousarray(voxels[..., index].T), "MONOCHROME2", 16)
        file.save_as(prep.make_path(f"{directory}/{index}.dcm"), enforce_file_format=True)


def find_leaked_identifiers(prep):
    files = [path for path in (prep.root / "out").rglob("*") if path.suffix in (".json", ".nii")]
    content = b" ".join(path.name.encode() + path.read_bytes() for path in files)
    return [identifier for identifier in IDENTIFIERS if identifier.encode() in content]


def test_patients_come_from_headers_as_pseudonyms(prep):
    write_series(prep, "images/first")
    write_series(prep, "images/second")
    write_series(prep, "images/third", "MRN10000", "Roe^Rick")
    for name in ("first", "second", "third"):
        prep.write_nifti(f"labels/{name}.nii.gz", prep.make_label())
    text = prep.run_scan("--test", "MRN88421")
    assert (prep.get_names("test"), prep.dataset.modalities) == (["first", "second"], ["CT"])
    assert np.array_equal(prep.read_label("third"), prep.make_label())
    assert not find_leaked_identifiers(prep)
    assert not any(identifier in text for identifier in IDENTIFIERS)

    patient = prep.dataset.test[0].patient
    shutil.rmtree("out")
    prep.run_scan("--test", "first")
    assert prep.dataset.test[0].patient == patient

    prep.make_path("home/key").unlink()  # as on another machine
    write_series(prep, "images/fourth")
    prep.write_nifti("labels/fourth.nii.gz", prep.make_label())
    prep.run_scan()
    assert {case.name: case.patient for case in prep.dataset.test}["fourth"] == patient
    shutil.rmtree("out")
    prep.run_scan("--test", "first")
    assert prep.dataset.test[0].patient != patient


def test_a_name_in_a_directory_is_a_warning_until_cases_are_renamed(prep):
    write_series(prep, "images/DOE_jane")
    write_series(prep, "images/other", "MRN10000", "Roe^Rick")
    for name in ("DOE_jane", "other"):
        prep.write_nifti(f"labels/{name}.nii.gz", prep.make_label())
    prep.run_scan("--test", "other")
    assert "DOE_jane holds a patient's name" in prep.run_command("check", "out")
    assert "Warning" not in prep.run_scan("--rename")
    names = prep.get_names("training"), prep.get_names("test")
    assert "jane" not in prep.make_path("out/dataset.json").read_text()
    write_series(prep, "images/Doe_again")
    prep.run_scan()
    assert (prep.get_names("training"), prep.get_names("test")) == names
    assert prep.get_names("unlabeled") == [names[0][0].removesuffix("1") + "2"]


def test_a_header_id_in_a_table_becomes_its_pseudonym(prep):
    write_series(prep, "images/first")
    prep.write_nifti("images/second.nii")
    prep.make_path("cases.csv").write_text("case,patient\nfirst,MRN88421\nsecond,MRN88421\n")
    prep.run_command("scan", "images", "--out", "out", "--cases", "cases.csv")
    assert len({case.patient for case in prep.dataset.unlabeled}) == 1
    assert not find_leaked_identifiers(prep)


@pytest.mark.parametrize(
    ("name", "holds"),
    [("JaneDoe2", True), ("ct_1957-03-11", True), ("mrn-88421", True), ("doesnt", False), ("case_88", False)],
)
def test_identifiers_are_found_in_any_spelling(name, holds):
    assert holds_identifier(name, IDENTIFIERS) == holds


def test_an_rtstruct_finds_its_series_by_uid(prep, real_data):
    source = real_data / "formats/mr_rtstruct"
    shutil.copytree(source / "dicom", "export", copy_function=shutil.copyfile)
    prep.root.joinpath("export").chmod(0o755)
    write_series(prep, "export/decoy")
    prep.run_command("scan", "export", "--labels", "export", "--out", "out", "--segments", "tumor=GTV_Mass*")
    dataset = prep.dataset
    assert (prep.get_names("training"), prep.get_names("unlabeled")) == (["image"], ["decoy"])
    assert dataset.classes[1].name == "tumor"
    expected = (
        read_mask(source / "nifti/MR_T1_mask.nii.gz", on=dataset.read_image(dataset.training[0])).data > 0
    )
    actual = prep.read_label("image") > 0
    assert 2 * (expected & actual).sum() / (expected.sum() + actual.sum()) >= 0.99
    assert "not among the scans" in prep.run_command(
        "scan", "export/decoy", "--labels", "export", "--out", "o", should_succeed=False
    )


def test_a_seg_is_a_label(prep, real_data):
    source = real_data / "formats/dicom_seg"
    prep.run_command("scan", source / "ct-3slice", "--labels", source / "liver.dcm", "--out", "out")
    assert prep.dataset.training[0].voxels[1] == 107_098


@pytest.mark.parametrize("protocol", ["mcnet", "coranet"])
@pytest.mark.parametrize("order", [1, -1])
def test_pancreas_labels_are_aligned_whatever_their_slice_order(prep, protocol, order):
    shape = (60, 70, 50)
    label = np.zeros(shape, np.uint8)
    label[26:34, 30:40, 14:20] = 1
    write_series(
        prep,
        "nih/PANCREAS_0007/study/series",
        voxels=np.where(label, 100, prep.make_noise(shape) * 8 - 1000).astype("i2"),
    )
    nib.save(
        nib.Nifti1Image(label[..., ::order], np.diag([1.5, 1, 2, 1])),
        prep.make_path("nih/l/label0007.nii.gz"),
    )
    prep.make_path("nih/train.list").write_text("0007.h5\n")
    prep.run_command("pancreas", "nih", "--out", "out", "--protocol", protocol)
    scan, stored = prep.dataset.read_image(prep.dataset.training[0]), prep.read_label("image0007")
    assert np.allclose(scan.grid.spacing, 1)
    assert np.allclose(stored.shape, np.array([12, 10, 12]) + 50, atol=1)
    assert int(stored.sum()) == pytest.approx(3 * int(label.sum()), rel=0.2)
    assert scan.data[0][stored > 0].std() < 0.5 * scan.data.std()
    moments = (
        (scan.data.mean(), scan.data.std()) if protocol == "mcnet" else (scan.data.min(), scan.data.max())
    )
    assert moments == pytest.approx((0, 1), abs=1e-4)


def test_a_stored_warning_holds_no_file_name_or_identifier(prep):
    write_series(prep, "images/DOE_jane")
    prep.make_path("images/DOE_jane/4.dcm").unlink()
    for path in list(prep.root.glob("images/DOE_jane/*")):
        path.rename(path.with_name(f"MRN88421 {path.name}"))
    prep.run_command("scan", prep.root / "images", "--out", "out", "--rename")
    [warning] = prep.dataset.unlabeled[0].warnings
    assert warning.startswith("the image has a gap of 4 mm between a file and a file")
    assert not find_leaked_identifiers(prep)
