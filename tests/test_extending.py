"""Runs the examples of docs/extending.md, as extracted from the page."""

import csv
import json
import os
import re
import shlex
import tomllib
from pathlib import Path

import pytest
import torch
from monai.engines import SupervisedTrainer
from monai.utils import set_determinism

from monai_semiseg.handlers import zero_loss
from tests.cases import compute_dice, get_small_settings, run_module

PAGE = (Path(__file__).parents[1] / "docs" / "extending.md").read_text(encoding="utf-8")


def get_code_block(heading, language="python"):
    section = PAGE.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return re.search(f"```{language}\n(.*?)```", section, re.DOTALL)[1]


def run_example(heading):
    namespace = {"__name__": "example"}
    exec(get_code_block(heading), namespace)
    return namespace


def test_the_plain_monai_script_learns_the_task(request):
    request.addfinalizer(lambda: set_determinism(None))
    example = run_example("A plain MONAI script")
    assert type(example["trainer"]) is SupervisedTrainer
    assert set(example["trainer"].state.step_context.logged) == {"supervised", "ccs", "ugpr", "afi"}
    case = example["make_case"]()
    prediction = example["model"](torch.tensor(case["image"])[None]).argmax(1)
    assert compute_dice(prediction, case["label"]) > 0.9


def test_the_custom_handler_adds_the_weighted_entropy():
    torch.manual_seed(0)
    network, image = torch.nn.Conv2d(1, 3, 1), torch.randn(3, 1, 4, 4)
    entropy = torch.distributions.Categorical(logits=network(image[1:]).movedim(1, -1)).entropy().mean()
    trainer = SupervisedTrainer(
        device="cpu",
        max_epochs=4,
        train_data_loader=[{"image": image, "label": torch.zeros(1, 1, 4, 4)}],
        network=network,
        optimizer=torch.optim.SGD(network.parameters(), lr=0),
        loss_function=zero_loss,
        train_handlers=[run_example("A custom loss handler")["handler"]],
    )
    trainer.run()
    assert trainer.state.output[0]["loss"] == pytest.approx(0.1 * entropy.item())


def install_plugin(site_dir):
    """Write the plug-in's module and its distribution metadata, as pip would."""
    source = get_code_block("A plug-in method")
    assert len(source.splitlines()) < 60
    project = tomllib.loads(get_code_block("A plug-in method", "toml"))["project"]
    [(group, entry_points)] = project["entry-points"].items()
    [(name, target)] = entry_points.items()
    metadata_dir = site_dir / "fixmatch_plugin-1.0.dist-info"
    metadata_dir.mkdir(parents=True)
    (metadata_dir / "METADATA").write_text("Metadata-Version: 2.1\nName: fixmatch-plugin\nVersion: 1.0\n")
    (metadata_dir / "entry_points.txt").write_text(f"[{group}]\n{name} = {target}\n")
    (site_dir / "fixmatch_plugin.py").write_text(source)


def test_the_plugin_trains_through_the_cli(volumes, tmp_path):
    install_plugin(tmp_path / "site")
    run_dir = tmp_path / "run"
    paths = {"data/mine": volumes, "runs/fixmatch": run_dir}
    _, *arguments = (paths.get(word, word) for word in shlex.split(get_code_block("A plug-in method", "sh")))
    settings = [f"--set={key}={json.dumps(value)}" for key, value in get_small_settings("supervised").items()]
    python_path = os.pathsep.join([str(tmp_path / "site"), os.environ.get("PYTHONPATH", "")])
    environment = os.environ | {"PYTHONPATH": python_path}
    result = run_module("monai_semiseg.cli.main", *arguments, "--steps=60", *settings, env=environment)
    assert result.returncode == 0, result.stderr

    record = json.loads((run_dir / "run.json").read_text())
    assert record["recipe"]["terms"]["fixmatch"]["threshold"] == 0.8
    assert min(score["dice"] for score in record["scores"]) > 0.85
    with (run_dir / "curves.csv").open() as file:
        assert "fixmatch" in {row["term"] for row in csv.DictReader(file)}
