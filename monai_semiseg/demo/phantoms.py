"""Synthetic scans in which no threshold segments the organ: distractors have its intensity."""

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from monai_semiseg.dataset import CaseData
from monai_semiseg.io import Grid, LabelClass

CLASSES = (LabelClass(name="background", value=0), LabelClass(name="organ", value=1))
_TUBE_COUNT = 4


def make_phantom(seed: int, size: int = 48) -> CaseData:
    """Return a lobed organ among equally bright tubes, with a bias field and noise, at 1 mm spacing."""
    rng = np.random.default_rng(seed)
    shape = (size, size, size * 5 // 6)
    position = (np.moveaxis(np.indices(shape), 0, -1) - np.array(shape) / 2) / size

    def sample_smooth_noise(scale: float) -> np.ndarray:
        field = ndimage.gaussian_filter(rng.normal(size=shape), scale * size, mode="wrap")
        return field / field.std()

    def sample_coordinates(max_offset: float) -> np.ndarray:
        rotation = Rotation.from_rotvec(rng.normal(0, 1.5, 3)).as_matrix()
        return (position - rng.uniform(-max_offset, max_offset, 3)) @ rotation

    organ = (
        np.linalg.norm(sample_coordinates(0.12) / rng.uniform(0.17, 0.28, 3), axis=-1)
        + 0.12 * sample_smooth_noise(0.07)
        < 1
    )
    bright = organ.copy()
    for _ in range(_TUBE_COUNT):
        bright |= np.linalg.norm(sample_coordinates(0.4)[..., :2], axis=-1) < rng.uniform(0.05, 0.08)
    tissue = ndimage.gaussian_filter(bright.astype(float), 0.7) + 0.2 * sample_smooth_noise(0.04)
    image = (1.5 + tissue) * np.exp(0.12 * sample_smooth_noise(0.15)) + rng.normal(0, 0.3, shape)
    scale = rng.uniform(100, 300)
    return CaseData((scale * image).astype(np.float32), Grid(shape, np.eye(4)), organ.astype(np.uint8))
