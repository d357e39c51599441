"""The input and the result of a planner rule, apart from the fingerprint."""

from dataclasses import dataclass
from typing import Self

_REFERENCE_CORE_MINUTES = 10.0
"""The budget of a few thousand supervised steps on the reference patch."""
_REFERENCE_PATCH_VOXELS = {2: 96**2, 3: 125_000}
_PATCH_GROWTH_EXPONENT = 1 / 3
"""The patch grows with this power of the budget. The remainder of the budget goes to more steps."""
_SCALE_LIMITS = {2: (0.45, 16.0), 3: (0.3, 12.0)}
_MAX_SHORT_SCALE = {2: 2.0, 3: 1.0}
_MIN_LARGE_SCALE = 4.0
_MAX_SPARE_FRACTION = 0.6


@dataclass(frozen=True)
class Choice[T]:
    """A planned value, and a sentence that gives the reason for it."""

    value: T
    reason: str


@dataclass(frozen=True)
class ComputeBudget:
    """The size of the patches that a run has time for."""

    spatial_dims: int
    scale: float = 1.0
    """The voxels per patch, relative to the reference patch of 96² or 50³."""
    size_divisor: int = 1
    """The backbone's size divisor. It is set once the backbone has planned its network."""

    @classmethod
    def from_core_minutes(cls, spatial_dims: int, core_minutes: float, cost: float) -> Self:
        """Return the budget of ``core_minutes``, for steps that take ``cost`` times a supervised V-Net's."""
        scale = (core_minutes / cost / _REFERENCE_CORE_MINUTES) ** _PATCH_GROWTH_EXPONENT
        min_scale, max_scale = _SCALE_LIMITS[spatial_dims]
        return cls(spatial_dims, min(max(scale, min_scale), max_scale))

    @property
    def patch_voxels(self) -> float:
        return self.scale * _REFERENCE_PATCH_VOXELS[self.spatial_dims]

    @property
    def is_short(self) -> bool:
        """Whether more steps improve the result more than a wider network does."""
        return self.scale < _MAX_SHORT_SCALE[self.spatial_dims]

    @property
    def is_large(self) -> bool:
        """Whether there is time for a full-size network and a doubled batch."""
        return self.scale > _MIN_LARGE_SCALE

    def has_spare_time(self, patch_voxels: int) -> bool:
        """Return whether a patch of ``patch_voxels``, which covers a small scan, is well below the budget."""
        return patch_voxels <= _MAX_SPARE_FRACTION * self.patch_voxels

    def describe_size(self) -> str:
        """Return a phrase for a reason, such as ``a short budget``."""
        return f"a {'large' if self.is_large else 'short' if self.is_short else 'medium'} budget"
