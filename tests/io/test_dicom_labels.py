import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st

from monai_semiseg import io
from monai_semiseg.errors import UserError
from monai_semiseg.io.dicom.polygons import fill_contours, trace_contours
from tests.io import builders
from tests.io.builders import (
    CLASS_TABLE,
    make_affine,
    make_box_contour,
    make_label_map,
    reorient_array,
    save_rtstruct,
    save_seg,
    save_series,
    save_volume,
)

CLASSES = make_label_map()
OBLIQUE = make_affine(degrees=(15, -25, 40))
TILTED = make_affine() + np.diag([0, 0.9, 0], k=1)
UNEVEN = np.array([0, 1, 2, 2.4, 4.1, 5.8, 7.5])
SEGMENTS = {"ring": CLASSES == 1, "bar": CLASSES == 2}
STRUCTURES = {
    "ring": [
        make_box_contour(1, 8, 2, 9, 1),
        make_box_contour(3, 6, 4, 7, 2),
        make_box_contour(1, 8, 2, 9, 2),
        make_box_contour(4, 5, 5, 6, 2),
        make_box_contour(12, 13, 10, 11, 5),
    ],
    "bar": [
        make_box_contour(6, 12, 3, 5, 5),
        make_box_contour(6, 12, 3, 5, 4),
        make_box_contour(8, 11, 1, 4, 2),
    ],
    "isocenter": [np.array([[4.0, 4, 1]])],
}
FORMATS = [io.MaskFormat.DICOM_SEG, io.MaskFormat.RTSTRUCT]
GEOMETRIES = pytest.mark.parametrize(
    ("matrix", "positions"),
    [(OBLIQUE, None), (TILTED, None), (TILTED, UNEVEN)],
    ids=["oblique", "tilted", "uneven"],
)


def make_series_scan(directory, matrix=None, positions=None, **elements):
    save_series(directory / "ct", CLASSES, matrix, positions, **elements)
    return io.read_scan(directory / "ct")


def export_mask(scan, directory, format, slices=CLASSES):
    path = io.get_mask_path(scan.source, directory / "out", format)
    io.write_mask(scan.header.resample_to_grid(slices), scan, path, CLASS_TABLE, format)
    return path


def run_program(tool, *arguments):
    program = shutil.which(tool) or shutil.which(tool, path=Path(sys.executable).parent)
    if not program:
        pytest.skip(f"{tool} is not installed")
    subprocess.run([program, *arguments], check=True, capture_output=True)


@GEOMETRIES
def test_seg_and_rtstruct_give_the_right_voxels(tmp_path, matrix, positions):
    scan = make_series_scan(tmp_path, matrix, positions)
    position_index = np.arange(7) if positions is None else positions
    structures = {
        name: [
            np.column_stack([points[:, :2], position_index[points[:, 2].astype(int)]]) for points in contours
        ]
        for name, contours in STRUCTURES.items()
    }
    save_seg(tmp_path / "ct" / "SEG1", SEGMENTS, matrix, positions)
    save_rtstruct(tmp_path / "RS.1.2.dcm", structures, matrix)
    result = io.find_masks([tmp_path])
    assert [source.name for source in result.sources] == ["RS.1.2", "SEG1"]
    assert len(io.find_scans([tmp_path]).sources) == 1
    for source in result.sources:
        mask = io.read_mask(source, on=scan)
        assert source.referenced_series_uid == scan.source.series_uid
        assert mask.names == {1: "ring", 2: "bar"}
        assert np.array_equal(scan.header.resample_to_slices(mask.data), CLASSES)


def test_seg_and_rtstruct_are_aligned_with_a_converted_scan(tmp_path):
    stored, matrix = reorient_array(CLASSES, OBLIQUE, (2, 0, 1), (0, 1, 1))
    path = save_volume(tmp_path / "scan.nii", stored, matrix)
    labels = (
        save_seg(tmp_path / "a.dcm", SEGMENTS, OBLIQUE),
        save_rtstruct(tmp_path / "b.dcm", STRUCTURES, OBLIQUE),
    )
    for label in labels:
        for target in (io.read_scan(path), io.read_mask(path)):
            assert np.array_equal(io.read_mask(label, on=target).data, stored)


def test_label_map_and_fractional_seg(tmp_path):
    scan = make_series_scan(tmp_path)
    stored = CLASSES[..., [5, 4, 2, 1]].T
    pixel_elements = {"BitsAllocated": 8, "BitsStored": 8, "HighBit": 7, "PixelData": stored.tobytes()}
    segment_items = [
        builders.make_item(SegmentNumber=n, SegmentLabel=name) for n, name in enumerate(["none", "a", "b"])
    ]
    path = tmp_path / "a.dcm"
    save_seg(
        path, {"a": CLASSES > 0}, SegmentationType="LABELMAP", SegmentSequence=segment_items, **pixel_elements
    )
    assert np.array_equal(io.read_mask(path, on=scan).data, CLASSES)
    save_seg(path, {"a": CLASSES > 0}, SegmentationType="FRACTIONAL", **pixel_elements)
    with pytest.raises(UserError, match="probability map"):
        io.read_mask(path, on=scan)


def test_a_keyhole_is_a_hole(tmp_path):
    outer, inner = make_box_contour(1, 8, 2, 9, 1), make_box_contour(3, 6, 4, 7, 1)
    keyhole = np.vstack([outer, outer[:1], inner[:1], inner[::-1]])
    mask = io.read_mask(save_rtstruct(tmp_path / "rs.dcm", {"a": [keyhole]}), on=make_series_scan(tmp_path))
    assert (mask.data.sum(), mask.data[4, 5, 1], mask.colors) == (49 - 9, 0, {1: (10, 20, 1)})


def test_structures_that_cannot_be_aligned_are_rejected(tmp_path):
    scan = make_series_scan(tmp_path)
    path = tmp_path / "rs.dcm"
    error_cases = {
        "does not overlap": {"matrix": make_affine(origin=(30, -20, 900))},
        "do not lie in the slices": {"matrix": make_affine(degrees=(40, 0, 0))},
        "drawn on another scan": {"series": "1.8", "frame_of_reference_uid": "1.9"},
    }
    for expected_message, arguments in error_cases.items():
        with pytest.raises(UserError, match=f"rs.dcm.* {expected_message}"):
            io.read_mask(save_rtstruct(path, STRUCTURES, **arguments), on=scan)
    with pytest.raises(UserError, match="needs a scan's grid"):
        io.read_mask(path)


@pytest.mark.parametrize("variant", ["seg", "rtstruct", "rtstruct of undefined length"])
def test_a_truncated_label_is_never_read_in_part(tmp_path, variant):
    scan = make_series_scan(tmp_path)
    path = (
        save_seg(tmp_path / "a.dcm", SEGMENTS)
        if variant == "seg"
        else save_rtstruct(tmp_path / "a.dcm", STRUCTURES)
    )
    if "undefined" in variant:
        dataset = pydicom.dcmread(path)
        dataset["ROIContourSequence"].is_undefined_length = True
        dataset.save_as(path)
    content = path.read_bytes()
    for length in range(140, len(content) - 10, 53):
        path.write_bytes(content[:length])
        with pytest.raises(UserError, match=r"a\.dcm"):
            io.read_mask(path, on=scan)


@given(seed=st.integers(0, 999), density=st.floats(0.3, 0.95))
def test_filling_undoes_tracing(seed, density):
    mask = np.random.default_rng(seed).random((17, 14)) < density
    contours = trace_contours(mask)
    assert np.array_equal(fill_contours(contours, mask.shape), mask)
    assert np.array_equal(
        np.sum([fill_contours([contour], mask.shape) for contour in contours], axis=0), mask
    )


@GEOMETRIES
@pytest.mark.parametrize("format", FORMATS)
def test_outputs_lie_on_the_series_own_slices(tmp_path, format, matrix, positions):
    scan = make_series_scan(tmp_path, matrix, positions)
    path = export_mask(scan, tmp_path, format)
    mask = io.read_mask(path, on=scan)
    assert np.array_equal(scan.header.resample_to_slices(mask.data), CLASSES)
    assert (mask.names, mask.colors[1]) == ({1: "Läsion", 2: "left lung"}, (200, 30, 40))

    dataset = pydicom.dcmread(path)
    values = [str(element.value) for element in dataset.iterall() if element.VR != "SQ"]
    assert io.find_masks([path]).sources[0].referenced_series_uid == "1.2.3.4"
    assert (dataset.StudyInstanceUID, dataset.PatientID) == ("1.2.3", "HOSP8841")
    assert {scan.header.frames[2].instance_uid, "AUTOMATIC"} <= set(values)
    assert "research use" in dataset.SeriesDescription


@pytest.mark.parametrize("format", FORMATS)
def test_an_empty_mask_on_a_badly_anonymized_series(tmp_path, info_logs, format):
    with pytest.warns(UserWarning, match="VR DA"):
        scan = make_series_scan(
            tmp_path, SeriesInstanceUID="", FrameOfReferenceUID="", PatientBirthDate="REMOVED"
        )
    assert not io.read_mask(export_mask(scan, tmp_path, format, 0 * CLASSES), on=scan).data.any()
    assert "may not link" in info_logs.text


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("phases", [1, 2])
def test_outputs_for_a_multi_frame_source(tmp_path, format, phases):
    order = [(k, phase) for k in (3, 0, 6, 1, 5, 2, 4) for phase in range(1, phases + 1)]
    frames = [
        builders.make_functional_groups(
            OBLIQUE, k, FrameContentSequence=[builders.make_item(TemporalPositionIndex=phase)]
        )
        for k, phase in order
    ]
    path = builders.save_enhanced(tmp_path / "ct.dcm", CLASSES[..., [k for k, _ in order]], frames)
    scan = io.read_scan(io.find_scans([path]).sources[-1])
    assert np.array_equal(io.read_mask(export_mask(scan, tmp_path, format), on=scan).data, CLASSES)


@pytest.mark.parametrize("matrix", [make_affine(degrees=(0, 0, 180)), OBLIQUE], ids=["axial", "oblique"])
def test_dcmqi_reads_our_seg(tmp_path, matrix):
    scan = make_series_scan(tmp_path, matrix)
    path = export_mask(scan, tmp_path, io.MaskFormat.DICOM_SEG)
    run_program("segimage2itkimage", "--inputDICOM", path, "--outputDirectory", tmp_path, "--prefix", "read")
    for number in (1, 2):
        assert np.array_equal(
            io.read_mask(tmp_path / f"read-{number}.nrrd", on=scan).data > 0, number == CLASSES
        )
    assert "left lung" in (tmp_path / "read-meta.json").read_text()


@pytest.mark.parametrize("matrix", [make_affine(degrees=(0, 0, 180)), OBLIQUE], ids=["axial", "oblique"])
def test_plastimatch_reads_our_rtstruct(tmp_path, matrix):
    scan = make_series_scan(tmp_path, matrix)
    path = export_mask(scan, tmp_path, io.MaskFormat.RTSTRUCT)
    fixed = save_volume(tmp_path / "fixed.nrrd", CLASSES, matrix)
    options = ("--fixed", fixed, "--output-labelmap", tmp_path / "read.nrrd")
    run_program("plastimatch", "convert", "--input", path, *options)
    assert np.array_equal(io.read_mask(tmp_path / "read.nrrd", on=scan).data, CLASSES)


def test_structure_mostly_outside_the_series_is_an_error(tmp_path, info_logs):
    scan = make_series_scan(tmp_path)
    slightly_outside = save_rtstruct(
        tmp_path / "a.dcm", {"a": [make_box_contour(1, 8, 2, 9, z) for z in range(4, 8)]}
    )
    assert io.read_mask(slightly_outside, on=scan).data.sum() == 3 * 49
    assert '25% of "a"' in info_logs.text
    mostly_outside = save_rtstruct(
        tmp_path / "b.dcm", {"a": [make_box_contour(1, 8, 2, 9, z) for z in range(6, 13)]}
    )
    with pytest.raises(UserError, match=r'85.7% of "a" in .*b.dcm lies outside'):
        io.read_mask(mostly_outside, on=scan)
