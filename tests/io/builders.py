"""Small files made with the libraries themselves, never with the writers under test."""

import itertools

import nibabel as nib
import numpy as np
import pydicom
import SimpleITK as sitk
from pydicom import Dataset, uid
from scipy.spatial.transform import Rotation

from monai_semiseg.io import LabelClass

LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
ORIENTATIONS = list(itertools.product(itertools.permutations(range(3)), itertools.product((0, 1), repeat=3)))
CLASS_TABLE = [
    LabelClass(name="background", value=0),
    LabelClass(name="Läsion", value=1, color=(200, 30, 40)),
    LabelClass(name="left lung", value=4),
]


def make_affine(spacing=(0.8, 1.1, 2.5), origin=(30, -20, 55), degrees=(0, 0, 0)):
    result = np.eye(4)
    result[:3, :3] = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix() * spacing
    result[:3, 3] = origin
    return result


def make_label_map():
    """Return a label map of classes 0, 1 and 2 with a hole, an island, an empty slice and a corner voxel."""
    classes = np.zeros((13, 11, 7), dtype=np.uint8)
    classes[1:8, 2:9, 1:3] = 1
    classes[3:6, 4:7, 2] = 0
    classes[4, 5, 2] = 1
    classes[8:11, 1:4, 2] = 2
    classes[6:12, 3:5, 4:6] = 2
    classes[12, 10, 5] = 1
    return classes


def reorient_array(array, matrix, order, flips):
    """Return the array and the affine after flipping and permuting the axes."""
    matrix = matrix.copy()
    for axis in np.flatnonzero(flips):
        matrix[:3, 3] += matrix[:3, axis] * (array.shape[axis] - 1)
        matrix[:3, axis] *= -1
        array = np.flip(array, axis)
    return array.transpose(order), matrix[:, [*order, 3]]


def save_volume(path, array, matrix=None):
    """Save a NIfTI, NRRD or MetaImage file, or a DICOM series if ``path`` has no extension."""
    matrix = make_affine() if matrix is None else matrix
    path.parent.mkdir(parents=True, exist_ok=True)
    if ".nii" in path.name:
        nib.Nifti1Image(array, matrix, dtype=array.dtype).to_filename(path)
    elif path.suffix:
        sitk.WriteImage(make_itk_image(array, matrix), str(path))
    else:
        save_series(path, array, matrix)
    return path


def make_itk_image(array, matrix):
    image = sitk.GetImageFromArray(np.ascontiguousarray(array.T), isVector=array.ndim == 4)
    lps = LPS_TO_RAS @ matrix
    spacing = np.linalg.norm(lps[:3, :3], axis=0)
    image.SetSpacing(spacing.tolist())
    image.SetDirection((lps[:3, :3] / spacing).ravel().tolist())
    image.SetOrigin(lps[:3, 3].tolist())
    return image


def save_segments(path, layers, segments):
    """Save a Slicer file from ``(L, X, Y, Z)`` layers and (name, layer, value) rows."""
    image = make_itk_image(layers if len(layers) > 1 else layers[0], make_affine())
    for number, (name, layer, value) in enumerate(segments):
        fields = {"ID": f"S{number}", "Name": name, "Layer": layer, "LabelValue": value, "Color": "1 0 0.2"}
        for key, text in fields.items():
            image.SetMetaData(f"Segment{number}_{key}", str(text))
    sitk.WriteImage(image, str(path))
    return path


def make_item(**elements):
    dataset = Dataset()
    dataset.update(elements)
    return dataset


def format_decimals(values):
    return [f"{value:.6f}" for value in np.ravel(values)]


def make_dataset(**elements):
    common = {
        "SOPClassUID": uid.CTImageStorage,
        "SOPInstanceUID": uid.generate_uid(),
        "StudyInstanceUID": "1.2.3",
        "SeriesInstanceUID": "1.2.3.4",
        "FrameOfReferenceUID": "1.2.3.9",
        "SeriesNumber": 4,
        "Modality": "CT",
        "PatientName": "Quill^Marta",
        "PatientID": "HOSP8841",
        "PatientBirthDate": "19610203",
        "StudyDate": "20200101",
    }
    dataset = make_item(**common | elements)
    dataset.file_meta = pydicom.dataset.FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    return dataset


def make_image_dataset(planes, **elements):
    """Return a dataset with the int16 pixels ``(X, Y)`` or ``(X, Y, frames)``."""
    pixels = {
        **{"Columns": planes.shape[0], "Rows": planes.shape[1], "SamplesPerPixel": 1},
        **{"BitsAllocated": 16, "BitsStored": 16, "HighBit": 15, "PixelRepresentation": 1},
        "PhotometricInterpretation": "MONOCHROME2",
        "PixelData": planes.T.astype("<i2").tobytes(),
    }
    return make_dataset(**pixels | elements)


def make_plane_elements(matrix, position_index):
    """Return the orientation, spacing and position elements of the plane at index ``position_index``."""
    lps = LPS_TO_RAS @ matrix
    spacing = np.linalg.norm(lps[:3, :2], axis=0)
    return (
        {"ImageOrientationPatient": format_decimals((lps[:3, :2] / spacing).T)},
        {"PixelSpacing": format_decimals(spacing[::-1])},
        {"ImagePositionPatient": format_decimals(lps[:3, 3] + position_index * lps[:3, 2])},
    )


def save_dataset(dataset, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def save_series(
    directory, array, matrix=None, positions=None, prefix="IM", get_slice_elements=None, **elements
):
    """Save one file per slice, with no extension, and names and instance numbers in no order."""
    matrix = make_affine() if matrix is None else matrix
    paths = []
    for k, number in enumerate(np.random.default_rng(0).permutation(array.shape[2]).tolist()):
        orientation, spacing, position = make_plane_elements(matrix, k if positions is None else positions[k])
        own_elements = {"InstanceNumber": number, **orientation, **spacing, **position, **elements}
        paths.append(
            save_dataset(
                make_image_dataset(
                    array[..., k], **own_elements | (get_slice_elements(k) if get_slice_elements else {})
                ),
                directory / f"{prefix}{number}",
            )
        )
    return paths


def make_functional_groups(matrix, position_index, **extra_groups):
    orientation, spacing, position = make_plane_elements(matrix, position_index)
    return make_item(
        PlaneOrientationSequence=[make_item(**orientation)],
        PixelMeasuresSequence=[make_item(**spacing, SliceThickness=f"{np.linalg.norm(matrix[:3, 2]):.6f}")],
        PlanePositionSequence=[make_item(**position)],
        **extra_groups,
    )


def save_enhanced(path, planes, frames):
    """Save an enhanced CT with the given per-frame functional groups."""
    elements = {"NumberOfFrames": len(frames), "PerFrameFunctionalGroupsSequence": frames}
    return save_dataset(make_image_dataset(planes, SOPClassUID=uid.EnhancedCTImageStorage, **elements), path)


def save_seg(path, segments, matrix=None, positions=None, **elements):
    """Save a binary SEG of {name: (X, Y, Z) array}, with frames in reverse order and empty ones left out."""
    matrix = make_affine() if matrix is None else matrix
    frames, planes = [], []
    for number, mask in enumerate(segments.values(), start=1):
        for k in np.flatnonzero(mask.any(axis=(0, 1)))[::-1]:
            segment_identification = [make_item(ReferencedSegmentNumber=number)]
            frames.append(
                make_functional_groups(
                    matrix,
                    k if positions is None else positions[k],
                    SegmentIdentificationSequence=segment_identification,
                )
            )
            planes.append(mask[..., k])
    stacked = np.stack(planes, axis=-1)
    own_elements = {
        **{"SOPClassUID": uid.SegmentationStorage, "Modality": "SEG", "SeriesInstanceUID": "1.2.3.5"},
        **{"BitsAllocated": 1, "BitsStored": 1, "HighBit": 0, "PixelRepresentation": 0},
        "SegmentationType": "BINARY",
        "PixelData": pydicom.pixels.pack_bits(stacked.T.astype(np.uint8)),
        "NumberOfFrames": len(frames),
        "PerFrameFunctionalGroupsSequence": frames,
        "SegmentSequence": [
            make_item(SegmentNumber=n, SegmentLabel=name) for n, name in enumerate(segments, 1)
        ],
        "ReferencedSeriesSequence": [make_item(SeriesInstanceUID="1.2.3.4")],
    }
    return save_dataset(make_image_dataset(stacked, **own_elements | elements), path)


def make_box_contour(x0, x1, y0, y1, z):
    """Return the contour, in indices, around ``[x0:x1, y0:y1, z]``."""
    return np.array([(x0, y0, z), (x1, y0, z), (x1, y1, z), (x0, y1, z)]) - (0.5, 0.5, 0)


def save_rtstruct(path, structures, matrix=None, series="1.2.3.4", frame_of_reference_uid="1.2.3.9"):
    """Save an RTSTRUCT of {name: contours in indices}. A contour of one point is a POINT."""
    lps = LPS_TO_RAS @ (make_affine() if matrix is None else matrix)
    roi_contours = [
        make_item(
            ReferencedROINumber=number,
            ROIDisplayColor=[10, 20, number],
            ContourSequence=[
                make_item(
                    ContourGeometricType="CLOSED_PLANAR" if len(points) > 1 else "POINT",
                    ContourData=format_decimals(nib.affines.apply_affine(lps, points)),
                )
                for points in contours
            ],
        )
        for number, contours in enumerate(structures.values(), start=1)
    ]
    study = make_item(RTReferencedSeriesSequence=[make_item(SeriesInstanceUID=series)])
    dataset = make_dataset(
        SOPClassUID=uid.RTStructureSetStorage,
        Modality="RTSTRUCT",
        SeriesInstanceUID="1.2.3.6",
        FrameOfReferenceUID=frame_of_reference_uid,
        ReferencedFrameOfReferenceSequence=[
            make_item(FrameOfReferenceUID=frame_of_reference_uid, RTReferencedStudySequence=[study])
        ],
        StructureSetROISequence=[
            make_item(ROINumber=n, ROIName=name) for n, name in enumerate(structures, start=1)
        ],
        ROIContourSequence=roi_contours[::-1],
    )
    return save_dataset(dataset, path)
