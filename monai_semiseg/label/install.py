"""Add MONAI Label to an environment that has the ``label`` extra: ``python -m monai_semiseg.label.install``.

Its release requires SAM 2, and ``pydicom-seg``, which needs NumPy 1 and pydicom 2. So it is installed
without its requirements. It also imports ``pydicom_seg`` at start-up, though only its DICOMweb store uses
that; an empty stub module replaces it.
"""

import subprocess
import sys
import sysconfig
from importlib.util import find_spec
from pathlib import Path

if __name__ == "__main__":
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "monailabel==0.8.5"], check=True
    )
    if not find_spec("pydicom_seg"):
        stub_path = Path(sysconfig.get_path("purelib")) / "pydicom_seg.py"
        stub_path.write_text('"""An empty stub, written by monai_semiseg.label.install."""\n')
