"""A Label workspace that was stored in format 1 serves its round and trains another."""

from pathlib import Path

import numpy as np

from tests.format_1.stored_files import (
    MAX_DIFFERENT_VOXELS,
    find_changed_files,
    find_expected_mask,
    read_files,
    read_json,
    read_voxels,
)
from tests.label.serving import MODEL, start_semiseg_label, train_and_wait


def test_workspace_serves_its_round_and_trains_another(root):
    workspace_dir = root / "studies" / "semiseg"
    contents = read_files(workspace_dir / "round-1") | read_files(root / "studies" / "labels")
    state_file = {workspace_dir / "state.json": (workspace_dir / "state.json").read_bytes()}
    with start_semiseg_label(root) as (client, _):
        assert client.info()["models"][MODEL]["labels"] == {"shell": 1, "core": 2}
        mask_file, params = client.infer(MODEL, "study7", {})
        assert params["run"] == "round-1"
        expected = read_voxels(find_expected_mask(root, "round-1")) // 2  # The app serves class indices.
        assert np.count_nonzero(read_voxels(Path(mask_file)) != expected) <= MAX_DIFFERENT_VOXELS
        assert find_changed_files(state_file) == []

        train_and_wait(client, steps=2)
    [score] = read_json(workspace_dir / "round-2" / "run.json")["scores"]
    assert score["name"] == "study4"
    assert score["dice"] > 0.7  # Two steps reach this only from the weights of round 1.
    assert find_changed_files(contents) == []
