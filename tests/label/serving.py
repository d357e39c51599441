"""Start MONAI Label's server on a loopback port, and drive it with its own client."""

import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import psutil
import requests
from monailabel.client import MONAILabelClient

MODEL = "semiseg"
ACTIVE_STATUSES = ("SUBMITTED", "RUNNING")


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until_listening(url, server, log_path):
    while True:
        assert server.poll() is None, log_path.read_text()
        with suppress(requests.ConnectionError):
            requests.get(f"{url}/info/").raise_for_status()
            return
        time.sleep(0.2)


@contextmanager
def start_server(directory, module, *arguments):
    """Run ``module`` on ``directory/studies``. Yield a client and the server's process."""
    port = find_free_port()
    url, log_path = f"http://127.0.0.1:{port}", directory / "server.log"
    command = [sys.executable, "-m", module, *map(str, arguments)]
    command += [f"--studies={directory / 'studies'}", f"--port={port}"]
    with log_path.open("w") as log, psutil.Popen(command, stdout=log, stderr=subprocess.STDOUT) as server:
        try:
            wait_until_listening(url, server, log_path)
            yield MONAILabelClient(url, str(directory)), server
        finally:
            with suppress(psutil.NoSuchProcess):
                for process in (*server.children(recursive=True), server):
                    process.kill()


def start_semiseg_label(directory, *arguments):
    return start_server(directory, "monai_semiseg.cli.main", "label", *arguments)


def train_and_wait(client, **options):
    client.train_start(MODEL, options)
    while (status := client.train_status())["status"] in ACTIVE_STATUSES:
        time.sleep(0.3)
    assert status["status"] == "DONE", "\n".join(status["details"])
