"""Run-length encoded masks, so that all masks of an evaluation fit in memory while classes are matched."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from monai_semiseg.io import Grid, Mask
from monai_semiseg.io.types import Color


@dataclass(frozen=True, eq=False)
class RunLengthMask:
    """A mask whose voxels are stored as runs of equal values, in C order."""

    path: Path
    grid: Grid
    is_2d_image: bool
    name_by_value: dict[int, str | None]
    """The segment name, or None, of each foreground value that occurs."""
    color_by_value: dict[int, Color]
    run_values: np.ndarray
    run_lengths: np.ndarray

    @classmethod
    def from_mask(cls, mask: Mask, path: Path) -> Self:
        voxels = mask.data.ravel()
        run_starts = np.flatnonzero(np.r_[True, voxels[1:] != voxels[:-1]])
        run_values, run_lengths = voxels[run_starts], np.diff(run_starts, append=voxels.size)
        name_by_value = {value: mask.names.get(value) for value in np.unique(run_values).tolist() if value}
        return cls(path, mask.grid, mask.is_2d_image, name_by_value, mask.colors, run_values, run_lengths)

    def decode_indices(self, index_by_value: Mapping[int, int]) -> np.ndarray:
        """Return the voxel array with each value replaced by its class index, or by 0 if it has none."""
        values, inverse = np.unique(self.run_values, return_inverse=True)
        indices = np.array([index_by_value.get(value, 0) for value in values.tolist()], np.uint8)
        return np.repeat(indices[inverse], self.run_lengths).reshape(self.grid.shape)
