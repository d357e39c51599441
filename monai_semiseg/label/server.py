"""``semiseg label``: start MONAI Label's server with this app."""

import os
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

from monai_semiseg.errors import UserError
from monai_semiseg.label.workspace import Workspace, parse_class_names

_LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "::1")


def serve(
    run_dir: Path | None,
    studies_dir: Path,
    classes: str,
    host: str,
    port: int,
    device: str,
    allow_custom_code: bool = False,
) -> None:
    """Replace this process with the server. A ``host`` other than loopback also admits remote clients."""
    if not find_spec("monailabel"):
        raise UserError("MONAI Label is not installed. In the project's directory, run `make label`.")
    if not studies_dir.is_dir():
        raise UserError(f"{studies_dir} is not a directory. Give --studies the directory of the scans.")
    workspace = Workspace(studies_dir)
    workspace.initialize(run_dir, parse_class_names(classes))
    app_dir = workspace.root / ".app"  # The server writes its logs into the app's directory.
    shutil.rmtree(app_dir, ignore_errors=True)  # It joins PYTHONPATH, so it may hold no one else's modules.
    app_dir.mkdir()
    shutil.copyfile(Path(__file__).parent / "app" / "main.py", app_dir / "main.py")
    command = [sys.executable, "-m", "monailabel.main", "start_server"]
    command += [f"--app={app_dir}", f"--studies={studies_dir}", f"--host={host}", f"--port={port}"]
    command += ["--conf", "device", device]
    command += ["--conf", "remote", str(host not in _LOOPBACK_HOSTS).lower()]
    command += ["--conf", "allow_custom_code", str(allow_custom_code).lower()]
    os.execv(sys.executable, command)
