import json
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from typer.testing import CliRunner

from monai_semiseg import io, load_predictor
from monai_semiseg.cli.main import _parse_setting, app
from monai_semiseg.demo import run_demo
from monai_semiseg.demo.phantoms import make_phantom
from monai_semiseg.recipes.backbones import list_backbones
from monai_semiseg.recipes.methods import list_methods
from tests.cases import compute_dice, copy_run, get_small_settings, make_sphere_case, run_module
from tests.io.builders import save_volume

PREP = Path(sys.executable).with_name("semiseg-prep")


def run_semiseg(*arguments):
    return run_module("monai_semiseg.cli.main", *arguments)


@pytest.mark.parametrize("module", ["monai_semiseg.cli.main", "data_prep.cli"])
def test_the_commands_start_without_torch(module):
    code = f"import sys, {module}; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize(
    ("text", "value"),
    [("1e-3", 0.001), ("8,8", [8, 8]), ("[8, 8]", [8, 8]), ("False", False), ("null", None), ("kl", "kl")],
)
def test_values_of_settings(text, value):
    assert _parse_setting(f"key={text}") == ("key", value)


def test_a_bad_input_gives_one_message_and_a_failing_status(volume_run, tmp_path):
    save_volume(tmp_path / "good.nii", make_sphere_case(50).image, make_sphere_case(50).grid.affine)
    (tmp_path / "bad.nii").write_text("not a scan")
    result = run_semiseg("predict", volume_run.root, tmp_path, "--out", tmp_path / "masks")
    assert result.returncode == 1
    assert result.stderr.count("bad.nii") == 1
    assert "Traceback" not in result.stderr
    assert result.stderr.splitlines()[-1].startswith("Error: 1 of the inputs failed")
    assert (tmp_path / "masks" / "good.nii.gz").is_file()


def test_a_series_and_an_rtstruct_become_a_model_and_a_dicom_seg(real_data, tmp_path):
    [series] = io.find_scans([real_data / "formats" / "mr_rtstruct" / "dicom" / "image"]).sources
    [label_source] = io.find_masks([real_data / "formats" / "mr_rtstruct" / "dicom" / "mask"]).sources
    data, run, masks = (tmp_path / name for name in ("data", "run", "masks"))
    settings = [
        f"--set={key}={json.dumps(value)}" for key, value in get_small_settings("supervised", 2).items()
    ]
    for result in (
        subprocess.run(
            [PREP, "scan", series.location, "--labels", label_source.paths[0], "--out", data],
            capture_output=True,
            text=True,
        ),
        run_semiseg("train", data, "--out", run, "--steps", 150, *settings),
        run_semiseg("predict", run, series.location, "--out", masks, "--format", "dicom-seg"),
    ):
        assert result.returncode == 0, result.stderr
    [written], scan = io.find_masks([masks]).sources, io.read_scan(series)
    assert written.referenced_series_uid == series.series_uid
    assert compute_dice(io.read_mask(written, on=scan).data, io.read_mask(label_source, on=scan).data) > 0.3


def test_no_threshold_finds_a_phantoms_organ():
    for case in map(make_phantom, range(3)):
        levels = np.percentile(case.image, range(50, 100))
        assert max(compute_dice(case.image > level, case.label) for level in levels) < 0.65


def test_the_demo_scores_six_phantoms_and_reports(tmp_path):
    report, scores = run_demo(tmp_path, minutes=0.1)
    assert (scores.summary.case_count, scores.problems) == (6, [])
    assert "<polyline" in report.read_text()
    assert "data:image/jpeg" in report.read_text()


def test_predict_passes_no_cleanup_and_consent_to_the_library(volume_run, volumes, tmp_path):
    run = copy_run(volume_run, tmp_path / "run")
    record = run.read_record()
    recipe = record.recipe.with_bundle_overrides({"network_def::fold": "$2 - 1"})
    run.save_record(record.model_copy(update={"recipe": recipe}))
    arguments = ["predict", str(run.root), str(volumes / "imagesTs"), "--out", str(tmp_path / "masks")]
    assert "--allow-custom-code" in str(CliRunner().invoke(app, arguments).exception)
    with patch("monai_semiseg.prediction.load_predictor", wraps=load_predictor) as spy:
        result = CliRunner().invoke(app, [*arguments, "--allow-custom-code", "--no-cleanup"])
    assert result.stdout.startswith("Wrote 2 masks")
    assert spy.call_args.kwargs["cleanup"] is False


def test_the_help_lists_the_registered_methods_and_backbones():
    help_text = "".join(CliRunner().invoke(app, ["train", "--help"]).stdout.split())
    assert [name for name in (*list_methods(), *list_backbones()) if name not in help_text] == []
