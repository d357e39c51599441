"""Write ``fixtures.tar.xz``. This script imports the package at commit 51e1bed: see README.md."""

import os
import signal
import subprocess
import sys
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import nibabel
import numpy as np
from monai.bundle import run as run_bundle
from PIL import Image

import monai_semiseg
from monai_semiseg.engine import Budget
from monai_semiseg.label.application import SemisegApp

ARCHIVE = Path(__file__).with_name("fixtures.tar.xz")
ROOT_PLACEHOLDER = b"{FIXTURE_ROOT}"
EXCLUDED_PATTERNS = ("report.html", "*.log", "tensorboard", ".lock")

METHODS = ("supervised", "self-training", "mean-teacher", "ua-mt", "cps", "bcp", "scdseg", "lrgcf")
STEP_COUNT, INTERRUPTED_STEP = 100, 70
LABELED_INDICES = range(5)
VOLUME_SHAPE, VOLUME_SPACING = (22, 20, 14), (1.0, 1.25, 1.5)
AFFINE = np.array([[-1.0, 0, 0, 11], [0, 1.25, 0, -7], [0, 0, 1.5, 30], [0, 0, 0, 1]])
VNET = {"widths": [8, 8], "depths": [1, 1], "fold": 1}


def make_phantom(seed, shape, spacing):
    """Return a noisy image of two concentric spheres, and its class indices: 1 is the shell, 2 the core."""
    rng = np.random.default_rng(seed)
    extent = np.multiply(shape, spacing)
    coordinates = (np.moveaxis(np.indices(shape), 0, -1) + 0.5) * spacing
    distance = np.linalg.norm(coordinates - rng.uniform(0.42, 0.58, len(shape)) * extent, axis=-1)
    radius = rng.uniform(0.33, 0.4) * extent.min()
    label = (distance < radius).astype(np.uint8) + (distance < 0.6 * radius)
    return (50 + 70.0 * label + rng.normal(0, 6, shape)).clip(0, 255).astype(np.uint8), label


def write_volume(path, array):
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(nibabel.Nifti1Image(array, AFFINE), path)


def write_2d_image(path, array):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(array).save(path)


def write_datasets(root):
    """Write eight cases in 3D and in 2D, and convert them: 3 training, 2 test and 3 unlabeled."""
    for index in range(8):
        volume, volume_label = make_phantom(index, VOLUME_SHAPE, VOLUME_SPACING)
        image, image_label = make_phantom(index, (32, 40), (1.0, 1.0))
        write_volume(root / f"sources/3d/images/case{index}.nii.gz", volume.astype(np.int16))
        write_2d_image(root / f"sources/2d/images/case{index}.png", np.dstack([image, image // 2, ~image]))
        if index in LABELED_INDICES:
            write_volume(root / f"sources/3d/labels/case{index}.nii.gz", 2 * volume_label)
            write_2d_image(root / f"sources/2d/labels/case{index}.png", 2 * image_label)
    for name in ("3d", "2d"):
        sources = root / "sources" / name
        command = [sys.executable, "-c", "from data_prep.cli import main; main()", "scan", sources / "images"]
        command += [f"--labels={sources / 'labels'}", f"--out={root / 'datasets' / name}", "--workers=1"]
        subprocess.run([*command, "--classes=2=shell,4=core", "--test=case3,case4"], check=True)


def get_settings(method, spatial_dims):
    """Return the ``--set`` options of the smallest network of ``method`` that learns the phantoms."""
    settings = {"precision": "float32", "optimizer.lr": 0.02}
    settings["patch"] = [16, 16, 12] if spatial_dims == 3 else [32, 32]
    if method == "lrgcf":
        network = {"pretrained": None, "encoder_width": 4, "widths": [8, 8], "heads": [1, 1]}
        return settings | {"views.patch_size": 8, "network": network | {"window": 4, "detail_width": 8}}
    context = {"context_width": 16, "context_stages": 1} if method == "scdseg" else {}
    return settings | {"network": VNET | context}


def train_run(root, name, method, dataset):
    settings = get_settings(method, spatial_dims=int(dataset[0]))
    dataset_dir, run_dir = root / "datasets" / dataset, root / "runs" / name
    monai_semiseg.train(dataset_dir, run_dir, method=method, steps=STEP_COUNT, settings=settings)


def train_unfinished_run(root):
    """Repeat the self-training run, and interrupt it while it trains on pseudo-labels."""
    advance = Budget.advance

    def advance_and_interrupt(budget):
        advance(budget)
        if budget.steps_done == INTERRUPTED_STEP:
            signal.raise_signal(signal.SIGINT)

    with patch.object(Budget, "advance", advance_and_interrupt), suppress(KeyboardInterrupt):
        train_run(root, "unfinished", "self-training", "3d")


def train_bundle_run(root):
    """Train a shipped bundle with overrides, which format 1 stores in the configs but not in the recipe."""
    network = VNET | {"out_channels": 3, "context_width": 16, "context_stages": 1, "window": 4}
    overrides = {f"network_def::{key}": value for key, value in network.items()}
    run_bundle(
        config_file="bundles/scdseg_la/configs/train.json",
        dataset_dir=str(root / "datasets/3d"),
        output_dir=str(root / "runs/bundle"),
        max_steps=STEP_COUNT,
        patch=[16, 16, 12],
        precision="float32",
        **overrides | {"optimizer::lr": 0.05, "predict::inferer::stride": [8, 8, 6]},
    )


def write_workspace(root, app_dir):
    """Submit five labels to the Label app, and train one round from the supervised run."""
    studies_dir = root / "studies"
    for index in range(8):
        volume, label = make_phantom(20 + index, VOLUME_SHAPE, VOLUME_SPACING)
        write_volume(studies_dir / f"study{index}.nii.gz", volume.astype(np.int16))
        write_volume(app_dir / f"study{index}.nii.gz", label)
    app = SemisegApp(str(app_dir), str(studies_dir), {"run": str(root / "runs/supervised")})
    label_info = [{"name": "shell", "idx": 1}, {"name": "core", "idx": 2}]
    for index in LABELED_INDICES:
        label_file = str(app_dir / f"study{index}.nii.gz")
        app.datastore().save_label(f"study{index}", label_file, "final", {"label_info": label_info})
    app.train({"model": "semiseg", "steps": 60})


def write_masks(root):
    """Predict one test case with each finished run, and one study with the Label round."""
    for run_dir in sorted((root / "runs").iterdir()):
        if run_dir.name != "unfinished":
            is_2d = run_dir.name in ("lrgcf", "supervised-2d")
            image = root / "sources" / ("2d/images/case3.png" if is_2d else "3d/images/case3.nii.gz")
            monai_semiseg.predict(run_dir, image, root / "masks" / run_dir.name)
    studies_dir = root / "studies"
    monai_semiseg.predict(
        studies_dir / "semiseg/round-1", studies_dir / "study7.nii.gz", root / "masks/round-1"
    )


def write_archive(root):
    def filter_member(member):
        if any(Path(member.name).match(pattern) for pattern in EXCLUDED_PATTERNS):
            return None
        return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)

    for path in (*root.rglob("*.json"), *root.rglob("*.csv")):
        path.write_bytes(path.read_bytes().replace(bytes(root), ROOT_PLACEHOLDER))
    with tarfile.open(ARCHIVE, "w:xz") as archive:
        for path in sorted(root.iterdir()):
            archive.add(path, path.name, filter=filter_member)


def main():
    with tempfile.TemporaryDirectory() as directory:
        temporary_dir = Path(directory).resolve()
        os.environ["SEMISEG_CACHE"] = str(temporary_dir / "cache")
        os.environ["SEMISEG_KEY_FILE"] = str(temporary_dir / "key")
        root = temporary_dir / "fixtures"
        write_datasets(root)
        train_run(root, "supervised-2d", "supervised", "2d")
        for method in METHODS:
            train_run(root, method, method, "2d" if method == "lrgcf" else "3d")
        train_unfinished_run(root)
        train_bundle_run(root)
        write_workspace(root, temporary_dir / "app")
        write_masks(root)
        write_archive(root)


if __name__ == "__main__":
    main()
