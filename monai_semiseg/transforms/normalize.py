"""Intensity normalization."""

from collections.abc import Hashable, Mapping
from typing import Any

import torch
from monai.data import MetaTensor
from monai.transforms import MapTransform
from pydantic import SkipValidation, validate_call

_CLIPPED_FRACTION = 1e-3
_MAX_SAMPLES = 2_000_000


class ZScored(MapTransform):
    """Clip each channel at its 99.9th percentile, then normalize it to zero mean and unit variance.

    The result is invariant to the scan's intensity scale and offset.

    Args:
        skip_background: compute the statistics only from voxels above the minimum, which is the background
            of a masked scan. The result is then also invariant to how tightly the scan was cropped.
    """

    @validate_call
    def __init__(
        self, keys: SkipValidation[Any], skip_background: bool = False, allow_missing_keys: bool = False
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        self.skip_background = skip_background

    def _normalize_in_place(self, channel: torch.Tensor) -> None:
        stride = channel.numel() // _MAX_SAMPLES | 1  # An odd stride does not alias with even row lengths.
        samples = channel.flatten()[::stride]
        minimum = samples.min()
        if self.skip_background:
            is_foreground = samples > minimum + 1e-4 * (samples.mean() - minimum)
            samples = samples[is_foreground] if is_foreground.any() else samples
        percentile = samples.topk(int(_CLIPPED_FRACTION * len(samples)) + 1).values[-1]
        maximum = percentile if percentile > minimum else samples.max()
        std, mean = torch.std_mean(samples.clamp_max(maximum), correction=0)
        channel.clamp_max_(maximum).sub_(mean).div_(std if std > 0 else 1)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        item = dict(data)
        for key in self.key_iterator(item):
            image = item[key]
            normalized = torch.as_tensor(image).as_subclass(torch.Tensor).to(torch.float32, copy=True)
            for channel in normalized:
                self._normalize_in_place(channel)
            item[key] = MetaTensor(normalized)
            if isinstance(image, MetaTensor):
                item[key].copy_meta_from(image)
        return item
