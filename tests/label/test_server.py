"""MONAI Label's real server, driven over HTTP by its own client."""

import json
import shutil
import time
from pathlib import Path

import numpy as np
import pytest
import requests
from PIL import Image

import monai_semiseg
from monai_semiseg import io
from monai_semiseg.runs import Run
from tests.cases import VALUE, compute_dice, get_small_settings, make_disc_case, make_sphere_case
from tests.io.builders import save_volume
from tests.label.serving import ACTIVE_STATUSES, MODEL, start_semiseg_label, start_server, train_and_wait


def make_case(seed, is_2d):
    return make_disc_case(seed) if is_2d else make_sphere_case(seed)


def write_study(directory, seed, is_2d=False, is_label=False):
    case = make_case(seed, is_2d)
    array = case.label // VALUE if is_label else case.image
    if not is_2d:
        return save_volume(directory / f"s{seed}.nii.gz", array, case.grid.affine)
    directory.mkdir(exist_ok=True)
    Image.fromarray(array[..., 0].T).save(directory / f"s{seed}.png")
    return directory / f"s{seed}.png"


def infer_mask(client, study_id):
    """Return the predicted class indices, and the name of the run that predicted them."""
    mask_file, params = client.infer(MODEL, study_id, {})
    return io.read_mask(mask_file).data, params["run"]


def get_train_stats(client):
    return client.info()["train_stats"][MODEL]


@pytest.mark.parametrize("is_2d", [False, True], ids=["3D", "2D"])
def test_suggest_infer_submit_and_train(request, tmp_path, is_2d):
    if is_2d:
        dataset_dir, settings = request.getfixturevalue("images_2d"), get_small_settings("lrgcf", 2)
        run = monai_semiseg.train(dataset_dir, tmp_path / "run", method="lrgcf", steps=40, settings=settings)
    else:
        run = request.getfixturevalue("volume_run")
    studies_dir = tmp_path / "studies"
    image_paths = [write_study(studies_dir, seed, is_2d) for seed in range(20, 28)]
    with start_semiseg_label(tmp_path, run.root) as (client, _):
        info = client.info()
        assert {"labels", "models", "trainers", "strategies", "datastore", "train_stats"} <= info.keys()
        assert "config" not in info
        assert info["models"][MODEL]["labels"] == {"foreground": 1}

        first, second = (client.next_sample("suggest", {}) for _ in range(2))
        assert first["id"] != second["id"]
        assert "Dice" in first["reason"]

        [mask_path] = monai_semiseg.predict(run, image_paths[-1], tmp_path / "masks").masks
        mask, _ = infer_mask(client, "s27")
        assert mask.any()
        assert np.array_equal(mask * VALUE, io.read_mask(mask_path).data)

        client.infer(MODEL, "s26", {"save_label": True, "label_tag": "final"})
        for seed in range(20, 25):
            client.save_label(f"s{seed}", str(write_study(tmp_path / "labels", seed, is_2d, is_label=True)))
        previous_dice = compute_dice(infer_mask(client, "s24")[0], make_case(24, is_2d).label)
        train_and_wait(client, steps=20, method="auto" if is_2d else "self-training")

        record = Run(studies_dir / "semiseg" / "round-1").read_finished_record()
        assert list(record.cases["labelled"]) == ["s20", "s21", "s22", "s23"]
        assert list(record.cases["unlabelled"]) == ["s25", "s26", "s27"]
        [score] = record.scores
        assert score.name == "s24"
        assert score.dice > 0.8
        mask, run_name = infer_mask(client, "s24")
        best_dice = pytest.approx(max(score.dice, previous_dice))
        assert run_name == ("round-1" if score.dice >= previous_dice else run.root.name)
        assert compute_dice(mask, make_case(24, is_2d).label) == best_dice
        assert get_train_stats(client)["best_metric"] == best_dice


def test_start_server_trains_from_class_names_reports_progress_and_stops(tmp_path):
    for seed in range(3):
        write_study(tmp_path / "studies", seed)
    app_dir = shutil.copytree(Path(monai_semiseg.__file__).parent / "label" / "app", tmp_path / "app")
    arguments = ("start_server", f"--app={app_dir}", "--host=127.0.0.1", "--conf", "classes", "sphere")
    with start_server(tmp_path, "monailabel.main", *arguments) as (client, _):
        assert (client.info()["labels"], client.info()["models"]) == (["sphere"], {})
        response = requests.get(client.get_server_url(), headers={"Origin": "http://localhost:1"})
        assert response.status_code == 403
        study_id = client.next_sample("suggest", {})["id"]
        client.save_label(study_id, str(write_study(tmp_path / "labels", int(study_id[1:]), is_label=True)))
        train_and_wait(client, steps=2)
        assert infer_mask(client, "s0")[1] == "round-1"

        started_at = time.monotonic()
        client.train_start(MODEL, {"minutes": 5})
        while not (stats := get_train_stats(client))["epoch"]:
            assert client.train_status()["status"] in ACTIVE_STATUSES
            time.sleep(0.3)
        assert stats["epoch"] / stats["total_epochs"] <= (time.monotonic() - started_at) / 300 + 0.01
        assert "total_time" not in stats  # 3D Slicer ignores the epoch if this is set.
        client.train_stop()
        assert client.train_status()["status"] == "STOPPED"
        assert infer_mask(client, "s0")[1] == "round-1"
        deadline = time.monotonic() + 30
        while get_train_stats(client)["epoch"]:  # The server reaps the killed process asynchronously.
            assert time.monotonic() < deadline
            time.sleep(0.1)


def test_server_answers_only_loopback_and_reads_only_the_studies(volume_run, tmp_path):
    study_path, private_path = write_study(tmp_path / "studies", 0), write_study(tmp_path / "private", 1)
    with start_semiseg_label(tmp_path, volume_run.root) as (client, server):
        url, scan_bytes = client.get_server_url(), private_path.read_bytes()
        listeners = [connection for connection in server.net_connections() if connection.status == "LISTEN"]
        assert {listener.laddr.ip for listener in listeners} == {"127.0.0.1"}
        for headers in (
            {"Origin": "http://localhost:1"},
            {"Sec-Fetch-Site": "cross-site"},
            {"Host": "a.test"},
        ):
            response = requests.get(f"{url}/info/", headers=headers)
            assert (response.status_code, response.headers.get("access-control-allow-origin")) == (403, None)

        def post_infer(image, **body):
            return requests.post(f"{url}/infer/{MODEL}", params={"image": image}, **body).status_code

        assert [
            post_infer("s0"),
            post_infer(study_path),
            post_infer("new", files={"file": ("a.nii.gz", scan_bytes)}),
        ] == [200] * 3
        assert [post_infer(private_path), post_infer("../private/s1.nii.gz"), post_infer("s9")] == [
            403,
            403,
            404,
        ]
        assert post_infer("s0", data={"params": json.dumps({"image": str(private_path)})}) == 403
        assert post_infer("new", files={"file": ("a.nii.gz", scan_bytes[:500])}) == 400
        session = client.create_session(str(private_path))["session_id"]
        assert client.infer(MODEL, "new", {}, session_id=session)[0]

        def put_file(route, key, file=("a.nii.gz", scan_bytes), **query):
            return requests.put(f"{url}/datastore/{route}", params=query, files={key: file})

        assert put_file("image", "file", image="../private/new").status_code == 400
        assert put_file("label", "label", image="s0", tag="../../private").status_code == 400
        assert put_file("image", "file", image="s0").status_code == 409
        nrrd_fields = "NRRD0004\ntype: int8\ndimension: 2\nsizes: 4 4\nencoding: raw\n"
        mha_fields = "NDims = 3\nDimSize = 4 4 4\nElementType = MET_UCHAR\n"
        for name, header in {
            "a.nrrd": f"{nrrd_fields}datafile: {private_path}\n",
            "a.mha": f"{mha_fields}ElementDataFile = {private_path}\n",
            "a.h5": "",
        }.items():
            assert post_infer("new", files={"file": (name, header)}) == 403
            assert put_file("image", "file", (name, header), image="new").status_code == 403
            assert put_file("label", "label", (name, header), image="s0").status_code == 403
        embedded_header = f"{mha_fields}ElementDataFile = LOCAL\n".encode()
        assert post_infer("new", files={"file": ("a.mha", embedded_header + bytes(range(64)))}) == 200
        assert list(private_path.parent.iterdir()) == [private_path]
