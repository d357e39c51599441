"""Two processes over gloo, as ``torchrun`` starts them."""

import csv
import json
import socket
import subprocess
import sys
import time

import psutil

from monai_semiseg import train
from monai_semiseg.runs import Run
from tests.cases import get_small_settings, have_equal_weights

SETTINGS = [f"--set={key}={json.dumps(value)}" for key, value in get_small_settings("scdseg").items()]


def start_torchrun(*arguments):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launcher = [
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
    ]
    command = [sys.executable, "-m", *launcher, "-m", "monai_semiseg.cli.main", *map(str, arguments)]
    return psutil.Popen([*command, "--device=cpu"], stderr=subprocess.STDOUT)


def test_a_killed_rank_resumes_to_the_same_weights_and_prediction_is_shared(volumes, tmp_path):
    def start_training(name):
        return start_torchrun(
            "train", volumes, "--out", tmp_path / name, "--method=scdseg", "--steps=30", *SETTINGS
        )

    assert start_training("uninterrupted").wait() == 0
    interrupted, launcher = Run(tmp_path / "interrupted"), start_training("interrupted")
    while not interrupted.checkpoint.exists() and launcher.poll() is None:
        time.sleep(0.005)
    next(child for child in launcher.children() if child.environ().get("RANK") == "1").kill()
    assert launcher.wait() != 0
    assert start_training("interrupted").wait() == 0
    assert have_equal_weights(tmp_path / "uninterrupted", interrupted.root)
    assert (interrupted.root / "train.log").read_text().count("Resuming from step") == 1

    # Had both ranks drawn the same patches, their mean gradient would be that of a single process.
    train(volumes, tmp_path / "alone", method="scdseg", steps=30, settings=get_small_settings("scdseg"))
    assert not have_equal_weights(tmp_path / "uninterrupted", tmp_path / "alone")

    assert (
        start_torchrun("predict", interrupted.root, volumes / "imagesUn", "--out", tmp_path / "masks").wait()
        == 0
    )
    with (tmp_path / "masks" / "volumes.csv").open(encoding="utf-8-sig") as file:
        assert [row["case"] for row in csv.DictReader(file)] == ["case3", "case4", "case5"]


def test_a_run_in_minutes_stops_every_rank(volumes, tmp_path):
    assert (
        start_torchrun(
            "train", volumes, "--out", tmp_path, "--method=scdseg", "--minutes=0.3", *SETTINGS
        ).wait()
        == 0
    )
    assert Run(tmp_path).read_finished_record().finished
