import pytest

import monai_semiseg
from monai_semiseg.label.model_loader import ModelLoader
from monai_semiseg.label.rounds import RoundOptions, train_round
from monai_semiseg.label.studies import Study
from monai_semiseg.label.workspace import Workspace
from tests.cases import get_small_settings, make_sphere_case
from tests.io.builders import save_volume


def test_a_round_is_served_only_if_it_scores_no_worse(volumes, tmp_path, caplog):
    studies = []
    for seed in range(20, 25):
        case = make_sphere_case(seed)
        image_path = save_volume(tmp_path / f"s{seed}.nii", case.image, case.grid.affine)
        label_path = save_volume(tmp_path / "labels" / f"s{seed}.nii", case.label, case.grid.affine)
        studies.append(Study(f"s{seed}", image_path, label_path))
    untrained_run = monai_semiseg.train(
        volumes, tmp_path / "run", steps=1, settings=get_small_settings("supervised")
    )
    workspace = Workspace(tmp_path)
    workspace.initialize(untrained_run.root, [])

    better = train_round(workspace, studies, RoundOptions(steps=40), ModelLoader())
    served_run = workspace.get_served_run()
    assert served_run.root.name == "round-1"
    assert better.dice == pytest.approx(served_run.read_finished_record().scores[0].dice)

    worse = train_round(workspace, studies, RoundOptions(steps=1, fine_tune=False), ModelLoader())
    assert workspace.get_served_run() == served_run
    assert worse.dice < worse.previous_dice == better.dice
    assert "round-2 is not served" in caplog.text
    assert workspace.find_next_round().root.name == "round-3"

    workspace.initialize(workspace.root / "round-2", [])
    assert workspace.get_served_run().root.name == "round-2"
