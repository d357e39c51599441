from pathlib import Path

import pytest

from monai_semiseg import UserError
from monai_semiseg.label.workspace import Workspace


def test_restart_keeps_the_served_round_and_the_classes(volume_run, tmp_path):
    workspace = Workspace(tmp_path)
    workspace.initialize(volume_run.root, [])
    workspace.save_state(workspace.read_state().model_copy(update={"served": Path("round-1")}))
    for run_dir in (volume_run.root, None):
        workspace.initialize(run_dir, [])
        assert workspace.get_served_run().root == tmp_path / "semiseg" / "round-1"
    with pytest.raises(UserError, match="Keep the same classes"):
        workspace.initialize(None, ["liver"])
