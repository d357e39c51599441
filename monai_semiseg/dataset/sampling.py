"""Deterministic samples of cases and of voxels, which bound the cost of dataset statistics."""

from collections.abc import Sequence

import numpy as np

from monai_semiseg.dataset.manifest import Case

MAX_SAMPLED_CASES = 16
_SAMPLED_VOXELS = 50_000


def sample_cases(cases: Sequence[Case]) -> list[Case]:
    """Return at most ``MAX_SAMPLED_CASES`` evenly spaced ``cases``, with one case per patient."""
    first_cases = list({case.patient: case for case in reversed(cases)}.values())[::-1]
    return first_cases[:: len(first_cases) // (MAX_SAMPLED_CASES + 1) + 1]


def sample_voxels(values: np.ndarray) -> np.ndarray:
    """Return a flat, evenly strided sample of about 50,000 or more ``values``; all of a smaller array."""
    axis_count = max(sum(size > 1 for size in values.shape), 1)
    stride = max(1, int((values.size / _SAMPLED_VOXELS) ** (1 / axis_count)))
    return values[(slice(None, None, stride),) * values.ndim].ravel()
