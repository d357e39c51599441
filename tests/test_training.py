"""Resuming, reproducibility and the validation of a training command."""

import html
import json
import resource
import signal
import subprocess
import sys
import time

import pytest
import torch
from filelock import FileLock

from monai_semiseg import UserError, train
from monai_semiseg.dataset import NewCase, create_dataset
from monai_semiseg.handlers import SupervisedLoss
from tests.cases import get_small_settings, have_equal_weights, make_dataset, make_sphere_case, run_module

SETTINGS = get_small_settings("supervised")


def build_command(dataset, output_dir, steps=80):
    settings = [f"--set={key}={json.dumps(value)}" for key, value in SETTINGS.items()]
    return [
        "monai_semiseg.cli.main",
        "train",
        str(dataset),
        f"--out={output_dir}",
        f"--steps={steps}",
        *settings,
    ]


def test_ctrl_c_then_kill_then_a_full_disk_end_with_the_same_weights(volumes, volume_run, tmp_path):
    checkpoint = tmp_path / "models" / "checkpoint.pt"

    def get_checkpoint_mtime():
        return checkpoint.stat().st_mtime_ns if checkpoint.exists() else 0

    for signal_number, exit_status in ((signal.SIGINT, 130), (signal.SIGKILL, -9)):
        previous_mtime = get_checkpoint_mtime()
        with subprocess.Popen([sys.executable, "-m", *build_command(volumes, tmp_path)]) as process:
            while get_checkpoint_mtime() == previous_mtime and process.poll() is None:
                time.sleep(0.005)
            process.send_signal(signal_number)
        assert process.returncode == exit_status

    checkpoint_bytes = checkpoint.read_bytes()
    limit = (len(checkpoint_bytes) // 2,) * 2
    result = run_module(
        *build_command(volumes, tmp_path), preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limit)
    )
    assert result.returncode == 1
    assert "run the same command again" in result.stderr
    assert "Traceback" not in result.stderr
    assert checkpoint.read_bytes() == checkpoint_bytes

    train(volumes, tmp_path, steps=80, settings=SETTINGS)
    assert have_equal_weights(tmp_path, volume_run.root)


def test_ctrl_c_saves_the_step_that_it_interrupts(unfinished_run):
    _, run = unfinished_run
    saved = torch.load(run.checkpoint, weights_only=True)
    assert saved["budget"]["steps_done"] == 3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"steps": 60}, "steps was 50 and is now 60"),
        ({"seed": 1}, "seed was 0 and is now 1"),
        ({"settings": SETTINGS | {"optimizer.lr": 0.5}}, "optimizer.lr was 0.01 and is now 0.5"),
    ],
)
def test_a_resume_with_other_settings_is_rejected(unfinished_run, change, message):
    dataset_dir, run = unfinished_run
    with pytest.raises(UserError, match=message):
        train(dataset_dir, run.root, **{"steps": 50, "settings": SETTINGS} | change)


def test_a_resume_with_other_data_is_rejected(unfinished_run, tmp_path):
    _, run = unfinished_run
    other = make_dataset(tmp_path / "other", make=lambda seed: make_sphere_case(99 if seed == 1 else seed))
    with pytest.raises(UserError, match="the labeled case case1 has changed"):
        train(other.root, run.root, steps=50, settings=SETTINGS)


def test_two_processes_cannot_share_a_run(unfinished_run):
    dataset_dir, run = unfinished_run
    with FileLock(run.root / ".lock"), pytest.raises(UserError, match="Another process"):
        train(dataset_dir, run.root, steps=50, settings=SETTINGS)


def test_a_loss_that_is_not_finite_keeps_the_last_good_checkpoint(unfinished_run, monkeypatch):
    dataset_dir, run = unfinished_run
    checkpoint = run.checkpoint
    checkpoint_bytes, compute = checkpoint.read_bytes(), SupervisedLoss.compute
    monkeypatch.setattr(SupervisedLoss, "compute", lambda loss, step: compute(loss, step) * torch.nan)
    with pytest.raises(UserError, match="no longer finite"):
        train(dataset_dir, run.root, steps=50, settings=SETTINGS)
    assert checkpoint.read_bytes() == checkpoint_bytes


def test_a_finished_run_is_left_as_it_is(volumes, volume_run):
    mtime = volume_run.weights.stat().st_mtime_ns
    train(volumes, volume_run.root, steps=80, settings=SETTINGS)
    assert volume_run.weights.stat().st_mtime_ns == mtime


def test_a_directory_that_is_not_a_run_is_not_overwritten(volumes, tmp_path):
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(UserError, match="is not a run"):
        train(volumes, tmp_path, steps=1, settings=SETTINGS)
    assert (tmp_path / "report.html").read_text() == "mine"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"settings": {"optimiser.lr": 1}}, "Did you mean optimizer.lr"),
        ({"settings": {"lr": 1}}, "Did you mean optimizer.lr"),
        ({"settings": {"optimizer.lr": "fast"}}, "optimizer.lr"),
        ({"settings": {"network": {"widht": 3}}}, "widht"),
        ({"settings": {"augment.prob": 7}}, "prob"),
        ({"settings": {"patch": [15, 16, 16]}}, "multiple of"),
        ({"method": "scdseg", "settings": {"terms.ugpr.estimator": "guess"}}, "estimator"),
        ({"method": "scdseg", "settings": {"ablation": "no_css"}}, "no_ccs"),
        ({"method": "magic"}, "Choose from"),
        ({"minutes": 1}, "not both"),
        ({"device": "cuda:99"}, "no device"),
    ],
    ids=str,
)
def test_a_mistake_is_rejected_before_anything_is_written(volumes, tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        train(volumes, tmp_path / "run", steps=1, **options)
    assert not (tmp_path / "run").exists()


def test_the_seed_decides_the_weights(volumes, tmp_path):
    for name, seed in (("a", 0), ("b", 0), ("c", 1)):
        train(volumes, tmp_path / name, steps=2, seed=seed, settings=SETTINGS)
    assert have_equal_weights(tmp_path / "a", tmp_path / "b")
    assert not have_equal_weights(tmp_path / "a", tmp_path / "c")


def test_two_labeled_cases_and_no_others_train_supervised(tmp_path, info_logs):
    data = make_dataset(tmp_path / "data", ["training"] * 2)
    run = train(data.root, tmp_path / "run", method="scdseg", steps=5, settings=get_small_settings("scdseg"))
    assert "supervised only" in info_logs.text
    assert "This run has no score" in run.report.read_text()


def test_no_labeled_case_is_an_error(tmp_path):
    data = make_dataset(tmp_path / "data", ["unlabeled"] * 2)
    with pytest.raises(UserError, match="no labeled"):
        train(data.root, tmp_path / "run", steps=1)


@pytest.mark.parametrize(("seed", "patient"), [(0, "b"), (1, "a")], ids=["one scan", "one patient"])
def test_a_leak_into_the_test_cases_is_an_error(tmp_path, seed, patient):
    cases = [
        NewCase("first", "training", make_sphere_case(0), "a"),
        NewCase("second", "test", make_sphere_case(seed), patient),
    ]
    with pytest.raises(UserError, match="second"):
        train(create_dataset(tmp_path / "data", "leaky", cases).root, tmp_path / "run", steps=1)


def test_the_planners_reasons_are_logged_stored_and_reported(volume_run):
    reason = json.loads(volume_run.record_file.read_text())["recipe"]["reasons"]["grid"]
    assert reason.startswith("Target spacing 1×1.25×1.5 mm")
    assert reason in (volume_run.root / "train.log").read_text(encoding="utf-8")
    assert reason in html.unescape(volume_run.report.read_text(encoding="utf-8"))


def test_the_baseline_and_the_folds_use_the_backbone(volumes, tmp_path):
    options = {"steps": 1, "baseline": True, "folds": 2, "settings": {"patch": [16, 16, 16]}}
    run = train(volumes, tmp_path, backbone="segresnet", **options)
    records = [model.read_record() for model in (run, run.fold(1), run.baseline, run.baseline.fold(2))]
    assert {record.recipe.backbone for record in records} == {"segresnet"}
    with pytest.raises(UserError, match="backbone was segresnet and is now dynunet"):
        train(volumes, tmp_path, backbone="dynunet", **options)
