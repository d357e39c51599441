"""Compressed class probabilities, for scans whose dense probabilities would not fit in memory."""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

_TOP_K = 3
_QUANTIZATION_LEVELS = 255
_CHUNK_VOXELS = 1_000_000


class TopKProbabilities:
    """Each voxel's three most probable classes, quantized to 1/255, in at most six bytes.

    The remaining probability is divided equally among the other classes. Like a ``(K, X, Y, Z)`` tensor, it
    is indexed with slices, which must cover all classes.
    """

    def __init__(self, num_classes: int, shape: Sequence[int]) -> None:
        self.shape = torch.Size((num_classes, *shape))
        self._class_indices = torch.empty((min(num_classes - 1, _TOP_K), *shape), dtype=torch.uint8)
        self._levels = torch.empty_like(self._class_indices)

    def __setitem__(self, box: tuple[slice, ...], probabilities: Tensor) -> None:
        remaining = probabilities.clone()
        for class_indices, levels in zip(self._class_indices[box], self._levels[box], strict=True):
            maxima, argmax = remaining.max(0)
            class_indices.copy_(argmax)
            levels.copy_(maxima.mul_(_QUANTIZATION_LEVELS).round_())
            remaining.scatter_(0, argmax[None], -1)

    def __getitem__(self, box: tuple[slice, ...]) -> Tensor:
        top_k = self._levels[box] / _QUANTIZATION_LEVELS
        remainder = (1 - top_k.sum(0)).div_(self.shape[0] - len(top_k)).clamp_min_(0)
        remainder = torch.minimum(remainder, top_k[-1])
        return remainder.repeat(self.shape[0], 1, 1, 1).scatter_(0, self._class_indices[box].long(), top_k)


Voxels = Tensor | TopKProbabilities


def iter_chunks(shape: Sequence[float]) -> Iterator[slice]:
    """Split the first axis of ``shape`` into slices of about ``_CHUNK_VOXELS`` voxels."""
    size = int(shape[0])
    chunk_size = max(1, int(_CHUNK_VOXELS / math.prod(shape[1:])))
    return (slice(start, min(start + chunk_size, size)) for start in range(0, size, chunk_size))
