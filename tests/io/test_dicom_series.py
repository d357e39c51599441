import nibabel as nib
import numpy as np
import pydicom
import pytest
from pydicom import uid

from monai_semiseg import io
from monai_semiseg.errors import UserError
from tests.io.builders import (
    make_affine,
    make_dataset,
    make_functional_groups,
    make_item,
    make_label_map,
    save_dataset,
    save_enhanced,
    save_series,
    save_volume,
)

CLASSES = make_label_map()
VOLUME = np.random.default_rng(0).integers(0, 1000, CLASSES.shape)
UNEVEN = np.array([0, 1, 2, 2.4, 4.1, 5.8, 7.5])


def read_volumes(directory):
    result = io.find_scans([directory])
    assert not result.problems
    return {source.name: io.read_scan(source).data[0] for source in result.sources}


def make_tilted_affine():
    matrix = make_affine()
    matrix[1, 2] = 0.9
    return matrix


def test_a_scanner_export_gives_its_volume_alone(tmp_path, info_logs):
    paths = save_series(tmp_path / "P1" / "head.ct", VOLUME)
    (paths[0].parent / "copy").write_bytes(paths[0].read_bytes())
    save_series(
        tmp_path / "P1" / "scout", VOLUME[..., :2], SeriesInstanceUID="1.5", ImageType=["", "", "LOCALIZER"]
    )
    save_series(tmp_path / "P1" / "mip", VOLUME[..., :1], SeriesInstanceUID="1.6")
    save_dataset(make_dataset(SOPClassUID=uid.BasicTextSRStorage, Modality="SR"), tmp_path / "P1" / "report")
    save_dataset(make_dataset(SOPClassUID=uid.MediaStorageDirectoryStorage), tmp_path / "DICOMDIR")
    (source,) = io.find_scans([tmp_path]).sources
    scan = io.read_scan(source)
    assert np.array_equal(scan.data[0], VOLUME)
    assert np.allclose(scan.grid.affine, make_affine())
    assert io.read_grid(source).matches(scan.grid)
    assert (scan.modality, io.get_mask_path(source, tmp_path).name) == ("CT", "head.ct.nii.gz")
    assert all(variant in info_logs.text for variant in ("scouts", "reports", "single images"))


def test_identifiers_are_found_and_never_shown(tmp_path, info_logs):
    save_series(tmp_path, VOLUME, positions=UNEVEN)
    scan = io.read_scan(tmp_path)
    assert (scan.source.patient_id, scan.source.series_uid) == ("HOSP8841", "1.2.3.4")
    assert {"Quill", "Marta", "HOSP8841", "19610203"} <= set(scan.source.identifiers)
    output_text = repr(scan) + repr(scan.header) + info_logs.text
    assert not any(identifier in output_text for identifier in scan.source.identifiers)


def test_series_in_one_directory_are_separate_cases(tmp_path):
    save_series(tmp_path / "mr", VOLUME)
    save_series(tmp_path / "mr", VOLUME + 1, prefix="B", SeriesInstanceUID="1.7", SeriesNumber=7)
    result = read_volumes(tmp_path)
    assert list(result) == ["mr_4", "mr_7"]
    assert np.array_equal(result["mr_7"], VOLUME + 1)
    with pytest.raises(UserError, match="holds 2 scans"):
        io.read_scan(tmp_path)


@pytest.mark.parametrize(
    ("tag", "get_elements"),
    [
        ("echo", lambda volume, k: {"EchoTime": 5 + 10 * volume}),
        ("phase", lambda volume, k: {"TemporalPositionIdentifier": volume + 1}),
        ("acquisition", lambda volume, k: {"AcquisitionNumber": volume}),
        ("volume", lambda volume, k: {"InstanceNumber": 2 * k + volume, "TriggerTime": 400 * volume + k}),
    ],
)
def test_volumes_in_one_series_are_never_interleaved(tmp_path, tag, get_elements):
    save_series(tmp_path / "mr", VOLUME, prefix="B", get_slice_elements=lambda k: get_elements(0, k))
    save_series(tmp_path / "mr", VOLUME + 1, prefix="A", get_slice_elements=lambda k: get_elements(1, k))
    result = read_volumes(tmp_path)
    assert list(result) == [f"mr_{tag}1", f"mr_{tag}2"]
    assert np.array_equal(list(result.values()), [VOLUME, VOLUME + 1])


def test_slices_that_are_indistinguishable_are_an_error(tmp_path):
    save_series(tmp_path, VOLUME)
    save_series(tmp_path, VOLUME[..., :3], prefix="B")
    result = io.find_scans([tmp_path])
    assert not result.sources
    assert "which belong together" in result.problems[0]


def test_a_copied_series_is_two_cases_and_a_spread_one_is_one(tmp_path):
    for name in "ab":
        save_series(
            tmp_path / "copied" / name, VOLUME, get_slice_elements=lambda k: {"SOPInstanceUID": f"1.9.{k}"}
        )
    save_series(tmp_path / "spread" / "a", VOLUME[..., :4])
    save_series(tmp_path / "spread" / "b", VOLUME[..., 4:], positions=[4, 5, 6])
    assert list(read_volumes(tmp_path / "copied")) == ["a", "b"]
    assert np.array_equal(read_volumes(tmp_path / "spread")["spread"], VOLUME)


def test_series_with_emptied_uids_stay_apart(tmp_path):
    for number in (0, 1):
        save_series(
            tmp_path / f"p{number}",
            VOLUME + number,
            positions=np.arange(7) + 7 * number,
            SeriesInstanceUID="",
        )
    assert len({source.series_uid for source in io.find_scans([tmp_path]).sources}) == 2


def test_a_tilt_shears_the_grid(tmp_path):
    save_series(tmp_path, VOLUME, make_tilted_affine())
    scan = io.read_scan(tmp_path)
    assert np.allclose(scan.grid.affine, make_tilted_affine())
    assert np.array_equal(scan.data[0], VOLUME)


def test_uneven_slices_keep_their_true_positions(tmp_path, info_logs):
    save_series(tmp_path, np.broadcast_to(np.rint(100 * UNEVEN), VOLUME.shape), make_tilted_affine(), UNEVEN)
    scan = io.read_scan(tmp_path)
    indices = np.outer(np.arange(scan.grid.shape[2]), (0, 0, 1))
    positions = nib.affines.apply_affine(np.linalg.inv(make_tilted_affine()) @ scan.grid.affine, indices)
    assert np.allclose(positions[:, :2], 0, atol=1e-4)
    assert np.allclose(scan.data[0, 3, 3], 100 * positions[:, 2], atol=4)
    assert "regular grid" in info_logs.text
    assert "missing" not in info_logs.text


def test_a_slice_off_the_line_is_shifted_to_its_position(tmp_path):
    paths = save_series(tmp_path, VOLUME)
    dataset = pydicom.dcmread(paths[3])
    dataset.ImagePositionPatient[0] = "-31.6"
    dataset.save_as(paths[3])
    assert np.array_equal(io.read_scan(tmp_path).data[0, 2:, :, 3], VOLUME[:-2, :, 3])


def test_a_missing_slice_leaves_a_named_gap(tmp_path, info_logs):
    paths = save_series(tmp_path, VOLUME)
    paths[3].unlink()
    scan = io.read_scan(tmp_path)
    assert np.allclose(scan.grid.affine, make_affine())
    assert np.array_equal(np.delete(scan.data[0], 3, axis=2), np.delete(VOLUME, 3, axis=2))
    assert f"gap of 5 mm between {paths[2].name} and {paths[4].name}" in info_logs.text


@pytest.mark.parametrize("flip", [False, True])
def test_a_label_saved_as_a_regular_volume_is_matched_slice_for_slice(tmp_path, info_logs, flip):
    save_series(tmp_path / "ct", CLASSES, make_tilted_affine(), UNEVEN)
    scan = io.read_scan(tmp_path / "ct")
    block = nib.Nifti1Image(CLASSES, make_affine(spacing=(0.8, 1.1, 3.125)))
    (block.slicer[:, ::-1] if flip else block).to_filename(tmp_path / "label.nii")
    mask = io.read_mask(tmp_path / "label.nii", on=scan)
    assert np.array_equal(scan.header.resample_to_slices(mask.data), CLASSES)
    assert "slice for slice" in info_logs.text


def test_a_label_with_true_geometry_is_resampled_in_world_space(tmp_path, info_logs):
    scan = io.read_scan(save_volume(tmp_path / "ct", CLASSES))
    nib.Nifti1Image(CLASSES, make_affine()).slicer[:, ::-1, ::-1].to_filename(tmp_path / "label.nii")
    assert np.array_equal(io.read_mask(tmp_path / "label.nii", on=scan).data, CLASSES)
    assert not info_logs.text


def test_each_slice_has_its_own_slope(tmp_path):
    save_series(
        tmp_path, VOLUME, get_slice_elements=lambda k: {"RescaleSlope": k + 0.5, "RescaleIntercept": -k}
    )
    assert np.array_equal(io.read_scan(tmp_path).data[0], VOLUME * (np.arange(7) + 0.5) - np.arange(7))


def test_monochrome1_is_inverted(tmp_path):
    bits = {"BitsStored": 12, "HighBit": 11, "PixelRepresentation": 0}
    save_series(tmp_path, 4095 - VOLUME, PhotometricInterpretation="MONOCHROME1", **bits)
    assert np.array_equal(io.read_scan(tmp_path).data[0], VOLUME)


@pytest.mark.parametrize(
    "syntax", ["RLELossless", "JPEGLSLossless", "JPEG2000Lossless", "JPEGLosslessProcess14_1"]
)
def test_compressed_series(tmp_path, syntax):
    import gdcm

    volume = np.tile(VOLUME[..., :2], (4, 4, 1)) // 8 - 50
    for path in save_series(tmp_path, volume):
        reader, change, writer = gdcm.ImageReader(), gdcm.ImageChangeTransferSyntax(), gdcm.ImageWriter()
        reader.SetFileName(str(path))
        assert reader.Read()
        change.SetTransferSyntax(gdcm.TransferSyntax(getattr(gdcm.TransferSyntax, syntax)))
        change.SetInput(reader.GetImage())
        assert change.Change()
        writer.SetFileName(str(path))
        writer.SetFile(reader.GetFile())
        writer.SetImage(change.GetOutput())
        assert writer.Write()
        assert pydicom.dcmread(path).file_meta.TransferSyntaxUID.is_compressed
    assert np.array_equal(io.read_scan(tmp_path).data[0], volume)


def test_files_without_a_preamble(tmp_path):
    for path in save_series(tmp_path, VOLUME):
        pydicom.dcmwrite(
            path, make_item(**{e.keyword: e.value for e in pydicom.dcmread(path)}), implicit_vr=True
        )
    assert np.array_equal(io.read_scan(tmp_path).data[0], VOLUME)


def test_enhanced_multi_frame_with_two_phases(tmp_path):
    order = [(k, phase) for k in (3, 0, 6, 1, 5, 2, 4) for phase in (2, 1)]
    frames = [
        make_functional_groups(
            make_affine(),
            k,
            FrameContentSequence=[make_item(TemporalPositionIndex=phase)],
            PixelValueTransformationSequence=[make_item(RescaleSlope=phase, RescaleIntercept=-1024)],
        )
        for k, phase in order
    ]
    result = read_volumes(save_enhanced(tmp_path / "heart.dcm", VOLUME[..., [k for k, _ in order]], frames))
    assert list(result) == ["heart_phase1", "heart_phase2"]
    assert np.array_equal(list(result.values()), [VOLUME - 1024, 2 * VOLUME - 1024])


def test_a_single_slice_is_a_scan(tmp_path):
    (path,) = save_series(tmp_path, VOLUME[..., :1], SliceThickness=4)
    assert io.read_scan(path).grid.spacing == pytest.approx((0.8, 1.1, 4))


def test_a_slice_truncated_anywhere_is_named(tmp_path):
    paths = save_series(tmp_path, VOLUME[..., :3])
    content = paths[0].read_bytes()
    for length in range(133, len(content), 11):
        paths[0].write_bytes(content[:length])
        with pytest.raises(UserError, match=paths[0].name):
            io.read_scan(tmp_path)


def test_a_huge_dicom_header_is_rejected(tmp_path):
    save_series(tmp_path, VOLUME[..., :1], Rows=60000, Columns=60000)
    assert "over the limit" in io.find_scans([tmp_path]).problems[0]
