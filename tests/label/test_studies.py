import shutil

import numpy as np
import pytest

import monai_semiseg
from monai_semiseg import UserError
from monai_semiseg.io import LabelClass
from monai_semiseg.label.studies import Study, exclude_predictions, load_study
from tests.cases import make_sphere_case
from tests.io.builders import save_volume

CLASSES = [LabelClass(name=name, value=value) for name, value in (("background", 0), ("a", 2), ("b", 4))]


def load_label_values(directory, values, **attributes):
    """Return the dataset's values for a label file that holds ``values``."""
    label = np.tile(np.array(values, np.uint8).reshape(-1, 1, 1), (1, 2, 2))
    image_path = save_volume(
        directory / "image.nii", np.arange(label.size, dtype=np.int16).reshape(label.shape)
    )
    study = Study("study", image_path, save_volume(directory / "label.nii", label), **attributes)
    return load_study(study, CLASSES).label[:, 0, 0].tolist()


@pytest.mark.parametrize(
    ("values", "attributes", "expected"),
    [
        ([0, 1, 2], {}, [0, 2, 4]),
        ([0, 2, 4], {}, [0, 2, 4]),
        ([0, 2], {"is_submitted": True}, [0, 4]),
        ([1, 2, 3], {"segment_names": {1: "B", 2: "background", 3: "a"}}, [4, 0, 2]),
        ([0, 2, 3], {"segment_names": {2: "b", 3: "a"}}, [0, 4, 2]),
        ([0, 1, 2], {"segment_names": {2: "b", 3: "a"}}, [0, 4, 2]),
    ],
    ids=["indices", "values", "submitted", "names", "idx with a gap", "consecutive despite a gap"],
)
def test_label_values_map_to_classes(tmp_path, values, attributes, expected):
    assert load_label_values(tmp_path, values, **attributes) == expected


@pytest.mark.parametrize(
    ("values", "attributes"),
    [
        ([0, 2], {}),
        ([0, 7], {}),
        ([0, 1], {"segment_names": {1: "Segment_1"}}),
        ([0, 2], {"segment_names": {2: "b", 3: "a"}}),
    ],
)
def test_ambiguous_label_values_are_rejected(tmp_path, values, attributes):
    with pytest.raises(UserError, match=r"label\.nii"):
        load_label_values(tmp_path, values, **attributes)


def test_unedited_prediction_is_a_label_only_if_submitted(volume_run, tmp_path, caplog):
    case = make_sphere_case(30)
    image_path = save_volume(tmp_path / "scan.nii.gz", case.image, case.grid.affine)
    true_label_path = save_volume(tmp_path / "label.nii.gz", case.label, case.grid.affine)
    [mask_path] = monai_semiseg.predict(volume_run, image_path, tmp_path / "masks").masks
    copy_path = shutil.copyfile(mask_path, tmp_path / "copy.nii.gz")
    studies = [
        Study("copied", image_path, copy_path),
        Study("submitted", image_path, copy_path, is_submitted=True),
        Study("annotated", image_path, true_label_path),
        Study("mask", copy_path),
    ]
    assert exclude_predictions(studies) == [Study("copied", image_path), studies[1], studies[2]]
    assert f"{copy_path} is an unedited prediction" in caplog.text
