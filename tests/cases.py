"""Synthetic cases, and networks small enough to learn them in a few seconds."""

import json
import logging
import shutil
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from monai.bundle import ConfigWorkflow

import monai_semiseg
from monai_semiseg.dataset import CaseData, NewCase, create_dataset
from monai_semiseg.errors import get_root_cause
from monai_semiseg.io import Grid
from monai_semiseg.recipes.methods import list_methods
from monai_semiseg.runs import Run

SHAPE, SPACING = (26, 22, 18), (1.0, 1.25, 1.5)
VALUE = 4
SPLITS = ("training",) * 3 + ("unlabeled",) * 3 + ("test",) * 2

every_method = pytest.mark.parametrize("method", list_methods())
every_form = pytest.mark.parametrize("form", ["volumes", "images_2d"])


def make_sphere_case(seed, shape=SHAPE, spacing=SPACING):
    """Return a bright off-center sphere in noise, with the label ``VALUE``."""
    rng = np.random.default_rng(seed)
    extent = np.multiply(shape, spacing)
    center = rng.uniform(0.35, 0.65, 3) * extent
    position = (np.moveaxis(np.indices(shape), 0, -1) + 0.5) * spacing
    inside = np.linalg.norm(position - center, axis=-1) < rng.uniform(0.22, 0.3) * extent[:2].min()
    image = (100 + 100 * inside + rng.normal(0, 10, shape)).astype(np.int16)
    return CaseData(image, Grid(shape, np.diag([*spacing, 1.0])), (VALUE * inside).astype(np.uint8))


def make_disc_case(seed):
    """Return a bright disc as a 2D RGB image."""
    case = make_sphere_case(seed, (48, 32, 1), (1.0, 1.0, 1.0))
    rgb_image = np.stack([case.image, case.image // 2, 255 - case.image]).clip(0, 255).astype(np.uint8)
    return CaseData(rgb_image, case.grid, case.label, is_2d_image=True)


def make_dataset(output_dir, splits=SPLITS, images_2d=False, make=None, **options):
    make = make or (make_disc_case if images_2d else make_sphere_case)
    cases = [NewCase(f"case{seed}", split, make(seed)) for seed, split in enumerate(splits)]
    return create_dataset(output_dir, "balls", cases, **options)


def get_small_settings(method, dims=3):
    """Return the settings of a tiny network for ``method``."""
    settings = {"optimizer.lr": 0.01, "patch": [16, 16, 16] if dims == 3 else [32, 32]}
    if method == "lrgcf":
        return settings | {
            "patch": [32, 32],
            "views.patch_size": 8,
            "network": {"pretrained": None, "encoder_width": 8, "widths": [32, 16], "heads": [2, 1]},
            "network.window": 4,
            "network.detail_width": 8,
        }
    settings["network"] = {"widths": [16, 32], "depths": [1, 1], "fold": 1}
    return settings | (
        {"network.context_width": 16, "network.context_stages": 1} if method == "scdseg" else {}
    )


def make_trainer(request, form, method, **options):
    dataset = request.getfixturevalue(form)
    settings = get_small_settings(method, 3 if form == "volumes" else 2) | options.pop("settings", {})
    return dataset, lambda output_dir, steps: monai_semiseg.train(
        dataset, output_dir, method=method, steps=steps, settings=settings, **options
    )


@contextmanager
def load_workflow(config_file, **overrides):
    """Yield an initialized workflow.

    An error that would end the process under ``python -m monai.bundle`` is raised as its original type.
    """
    monai_logger = logging.getLogger("monai.bundle.workflows")
    was_disabled, monai_logger.disabled = monai_logger.disabled, True
    try:
        workflow = ConfigWorkflow(str(config_file), logging_file=False, **overrides)
        workflow.initialize()
        yield workflow
    except SystemExit as system_exit:
        raise (system_exit.__cause__ or system_exit) from None
    except RuntimeError as error:
        raise get_root_cause(error) from None
    finally:
        monai_logger.disabled = was_disabled


def train_bundle(config_file, output_dir, **overrides):
    """Run a ``train.json`` as ``python -m monai.bundle run`` does, in this process."""
    with load_workflow(config_file, output_dir=str(output_dir), **overrides) as workflow:
        workflow.run()
    return Run(output_dir)


def copy_run(run, output_dir):
    return Run(shutil.copytree(run.root, output_dir))


@contextmanager
def edit_json(path):
    """Yield the content of a JSON file, and write it back."""
    content = json.loads(path.read_text(encoding="utf-8"))
    yield content
    path.write_text(json.dumps(content), encoding="utf-8")


def compute_dice(a, b):
    a, b = np.asarray(a) > 0, np.asarray(b) > 0
    return 2 * (a & b).sum() / (a.sum() + b.sum())


def have_equal_weights(a, b):
    first, second = (torch.load(run / "models" / "model.pt", weights_only=True) for run in (a, b))
    return first.keys() == second.keys() and all(torch.equal(first[key], second[key]) for key in first)


def run_module(*arguments, **options):
    """Run a module in a process of its own."""
    command = [sys.executable, "-m", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)
