"""Synthetic scans of any size, for benchmarks whose result does not depend on the image content."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from monai_semiseg.dataset import CaseData, NewCase, create_dataset
from monai_semiseg.io import Grid

_MAX_SERIAL_CASE_COUNT = 20


class CaseSpec(NamedTuple):
    shape: tuple[int, int, int]
    spacing: tuple[float, float, float]
    num_classes: int


LA = CaseSpec((176, 144, 88), (0.625, 0.625, 0.625), num_classes=2)
ACDC = CaseSpec((232, 256, 10), (1.5, 1.5, 10.0), num_classes=4)


def make_shell_case(seed: int, shape: Sequence[int], spacing: Sequence[float], num_classes: int) -> CaseData:
    """Return nested ellipsoids in noise, each a class with its own intensity."""
    rng = np.random.default_rng(seed)
    axes = (np.linspace(-1, 1, size, dtype=np.float32) + np.float32(rng.uniform(-0.1, 0.1)) for size in shape)
    x, y, z = np.meshgrid(*axes, indexing="ij", sparse=True)
    squared_radius = x**2 + y**2 + z**2
    label = np.ceil((1 - squared_radius / 0.6).clip(0, 1) * (num_classes - 1)).astype(np.uint8)
    image = rng.integers(0, 16, shape, np.int16) + np.int16(30) * label
    return CaseData(image, Grid(label.shape, np.diag([*spacing, 1.0])), label)


def make_dataset(dataset_dir: Path, spec: CaseSpec, labeled_count: int = 4, unlabeled_count: int = 4) -> Path:
    cases = [
        NewCase(
            f"case{seed}",
            "training" if seed < labeled_count else "unlabeled",
            partial(make_shell_case, seed, *spec),
        )
        for seed in range(labeled_count + unlabeled_count)
    ]
    worker_count = (os.cpu_count() or 1) if len(cases) > _MAX_SERIAL_CASE_COUNT else 1
    return create_dataset(dataset_dir, "shells", cases, workers=worker_count).root
