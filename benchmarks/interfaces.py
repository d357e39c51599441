"""One job through each interface: ``python -m benchmarks.interfaces RUN SCAN [LABEL]``.

The job is to predict the scan or, given its label, to fine-tune on it for a few steps. The CLI and the
bundle start a process each; the Python API and the Label server have their imports loaded.
"""

import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from monailabel.client import MONAILabelClient

from benchmarks.timing import SEMISEG, run_python, time_alternately
from monai_semiseg import predict, train
from monai_semiseg.label.workspace import Workspace

STEP_COUNT = 10
BUNDLE_RUN = ("-m", "monai.bundle", "run")


@contextmanager
def start_server(run_dir: str, studies_dir: Path) -> Iterator[MONAILabelClient]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = probe.getsockname()
    command = [sys.executable, *SEMISEG, "label", run_dir, f"--studies={studies_dir}", f"--port={address[1]}"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with socket.socket() as connection:
                    if connection.connect_ex(address) == 0:
                        break
                time.sleep(0.2)
            yield MONAILabelClient("http://{}:{}".format(*address), str(studies_dir.parent))
        finally:
            server.terminate()


def time_fine_tuning(studies_dir: Path, run_dir: str, label_path: str) -> dict[str, float]:
    def run_round() -> None:
        client.train_start("semiseg", {"steps": STEP_COUNT})
        while (status := client.train_status())["status"] in ("SUBMITTED", "RUNNING"):
            time.sleep(0.1)
        if status["status"] != "DONE":
            raise SystemExit("\n".join(status["details"]))

    dataset_dir = Workspace(studies_dir).dataset_dir  # The Label round writes it, so that job runs first.
    output_dir = studies_dir.parent
    cli_options = ("--init", run_dir, "--steps", STEP_COUNT, "--out", output_dir / "cli")
    bundle_options = (
        *("--config_file", Path(run_dir, "configs", "train.json"), "--init", run_dir),
        *("--max_steps", STEP_COUNT, "--dataset_dir", dataset_dir, "--output_dir", output_dir / "bundle"),
    )
    with start_server(run_dir, studies_dir) as client:
        [name] = client.datastore()["objects"]
        client.save_label(name, label_path)
        return time_alternately(
            1,
            Label=run_round,
            CLI=lambda: run_python(*SEMISEG, "train", dataset_dir, *cli_options),
            bundle=lambda: run_python(*BUNDLE_RUN, *bundle_options),
            Python=lambda: train(dataset_dir, output_dir / "python", init=run_dir, steps=STEP_COUNT),
        )


def time_prediction(studies_dir: Path, run_dir: str, scan_path: str) -> dict[str, float]:
    output_dir = studies_dir.with_name("masks")
    config_file = Path(run_dir, "configs", "inference.json")
    bundle_options = ("--config_file", config_file, "--dataset_dir", scan_path, "--output_dir", output_dir)
    with start_server(run_dir, studies_dir) as client:
        [name] = client.datastore()["objects"]
        return time_alternately(
            3,
            CLI=lambda: run_python(*SEMISEG, "predict", run_dir, scan_path, "--out", output_dir),
            bundle=lambda: run_python(*BUNDLE_RUN, *bundle_options),
            Python=lambda: predict(run_dir, scan_path, output_dir),
            Label=lambda: client.infer("semiseg", name, {}),
        )


if __name__ == "__main__":
    run_dir, scan_path, *label_paths = sys.argv[1:]
    with TemporaryDirectory() as directory:
        studies_dir = Path(directory, "studies")
        studies_dir.mkdir()
        shutil.copy(scan_path, studies_dir)
        if label_paths:
            seconds = time_fine_tuning(studies_dir, run_dir, label_paths[0])
        else:
            seconds = time_prediction(studies_dir, run_dir, scan_path)
    print(", ".join(f"{interface} {value:.2f} s" for interface, value in seconds.items()))
