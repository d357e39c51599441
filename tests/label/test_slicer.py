"""The requests of 3D Slicer's MONAI Label plug-in, sent to the real server."""

import shutil
from pathlib import Path

import nibabel
import numpy as np
import pytest
import requests
from monailabel.client.client import MONAILabelClientException

from monai_semiseg.io import read_mask
from tests.cases import VALUE, compute_dice, make_sphere_case
from tests.io.builders import make_affine, save_segments, save_volume
from tests.label.serving import MODEL, start_semiseg_label

SERIES_NAME = "2: T1 AX w/o"


def save_image(path, seed, origin=0.0):
    return str(save_volume(path, make_sphere_case(seed).image, get_affine(origin)))


def save_label(path, seed, origin=0.0):
    return str(save_volume(path, make_sphere_case(seed).label // VALUE, get_affine(origin)))


def get_affine(origin):
    matrix = make_sphere_case(0).grid.affine
    matrix[0, 3] = origin
    return matrix


def train_synchronously(client, **options):
    response = requests.post(f"{client.get_server_url()}/train/{MODEL}?run_sync=true", json=options)
    assert response.status_code == 200, response.text
    return response.json()


@pytest.fixture(scope="module")
def session(volume_run, tmp_path_factory):
    """A client of one server, and its studies directory. Each test adds its own studies."""
    directory = tmp_path_factory.mktemp("slicer")
    (directory / "studies").mkdir()
    with start_semiseg_label(directory, volume_run.root) as (client, _):
        yield client, directory / "studies"


def read_final_label(studies_dir, study_id):
    [path] = (studies_dir / "labels" / "final").glob(f"{study_id}.*")
    return np.asarray(nibabel.load(path).dataobj) * VALUE


def test_a_series_name_denotes_the_scan_last_uploaded_under_it(session, tmp_path):
    client, studies_dir = session
    study_ids = {}
    for seed in (30, 31):  # Two patients whose series have the same number and description.
        study_ids[seed] = client.upload_image(save_image(tmp_path / "up.nii.gz", seed), SERIES_NAME)["image"]
        mask_file, _ = client.infer(MODEL, SERIES_NAME, {})
        assert compute_dice(read_mask(mask_file).data, make_sphere_case(seed).label) > 0.9
        client.save_label(SERIES_NAME, save_label(tmp_path / "label.nii.gz", seed))
    for seed, study_id in study_ids.items():
        case = make_sphere_case(seed)
        assert np.array_equal(nibabel.load(studies_dir / f"{study_id}.nii.gz").dataobj, case.image)
        assert np.array_equal(read_final_label(studies_dir, study_id), case.label)

    assert client.upload_image(save_image(tmp_path / "up.nrrd", 30), SERIES_NAME)["image"] == study_ids[30]
    assert client.save_label(SERIES_NAME, save_label(tmp_path / "label.nii.gz", 30))["label"] == study_ids[30]


def test_a_label_goes_to_the_series_on_its_grid(session, tmp_path):
    client, _ = session
    first_id = client.upload_image(save_image(tmp_path / "up.nii.gz", 32, origin=3), "3: T2")["image"]
    client.upload_image(save_image(tmp_path / "up.nii.gz", 33, origin=5), "3: T2")
    assert (
        client.save_label("3: T2", save_label(tmp_path / "label.nii.gz", 32, origin=3))["label"] == first_id
    )


def test_a_labeled_study_can_be_uploaded_again_but_not_replaced(session, tmp_path):
    client, studies_dir = session
    study_path = Path(save_image(studies_dir / "s34.nii.gz", 34))
    stored_bytes = study_path.read_bytes()
    client.save_label("s34", save_label(tmp_path / "label.nii.gz", 35))
    flipped_path = tmp_path / "flipped.nii.gz"
    nibabel.load(study_path).as_reoriented([[0, 1], [1, 1], [2, -1]]).to_filename(flipped_path)
    for upload_path in (study_path, save_image(tmp_path / "up.nrrd", 34), flipped_path):
        assert client.upload_image(str(upload_path), "s34")["image"] == "s34"
    assert "final" in client.datastore()["objects"]["s34"]["labels"]
    client.save_label("s34", save_label(tmp_path / "label.nii.gz", 34))
    assert np.array_equal(read_final_label(studies_dir, "s34"), make_sphere_case(34).label)

    for seed, origin in ((35, 0), (34, 10)):
        with pytest.raises(MONAILabelClientException, match="holds a different scan"):
            client.upload_image(save_image(tmp_path / "up.nii.gz", seed, origin), "s34")
    assert [path.read_bytes() for path in studies_dir.glob("s34*")] == [stored_bytes]


def test_a_worse_round_is_reported_and_a_copied_prediction_is_no_label(session, volume_run, tmp_path):
    client, studies_dir = session
    for seed in range(40, 46):
        save_image(studies_dir / f"s{seed}.nii.gz", seed)
    for seed in range(40, 45):
        client.save_label(f"s{seed}", save_label(tmp_path / "label.nii.gz", seed))
    shutil.copyfile(client.infer(MODEL, "s45", {})[0], studies_dir / "labels" / "final" / "s45.nii.gz")

    train_synchronously(client, steps=1, fine_tune=False)
    assert (studies_dir / "semiseg" / ".dataset" / "imagesUn" / "s45.nii").is_file()
    assert client.infer(MODEL, "s45", {})[1]["run"] == volume_run.root.name
    info = client.info()
    assert info["train_stats"][MODEL]["best_metric"] > 0.9
    assert "round-1 is not served" in info["train_stats"][MODEL]["message"]
    assert "round-1 is not served" in info["models"][MODEL]["description"]


def test_the_header_of_a_seg_nrrd_overrides_label_info(tmp_path):
    label = np.zeros((16, 16, 16), np.uint8)
    label[2:10, 2:10, 2:10], label[11:14, 11:14, 11:14] = 1, 2
    save_volume(tmp_path / "studies" / "s0.nii.gz", 100 * label.astype(np.int16), make_affine())
    # Moving a segment up in Slicer changes its position in label_info, but not its value.
    label_path = save_segments(tmp_path / "label.seg.nrrd", label[None], [("tumor", 0, 2), ("liver", 0, 1)])
    label_info = [{"name": "tumor", "idx": 1}, {"name": "liver", "idx": 2}]
    with start_semiseg_label(tmp_path, "--classes=liver,tumor") as (client, _):
        client.save_label("s0", str(label_path), params={"label_info": label_info})
        train_synchronously(client, steps=1)
    trained_label = nibabel.load(tmp_path / "studies" / "semiseg" / ".dataset" / "labelsTr" / "s0.nii.gz")
    assert np.array_equal(trained_label.dataobj, label)
