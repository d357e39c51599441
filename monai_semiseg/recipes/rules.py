"""The planner's rules. Each maps the fingerprint and the budget to a value and the reason for it.

A rule depends on the data and the budget only, never on timing or on a dataset's name.
"""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from monai_semiseg.dataset.fingerprint import Fingerprint
from monai_semiseg.recipes.budget import Choice, ComputeBudget
from monai_semiseg.recipes.recipe import Arguments, Intensity, Optimizer, TargetGrid

Rule = Callable[[Fingerprint, ComputeBudget], Choice[Any]]

_FIELD_OF_VIEW_FRACTION = 0.7
"""The fraction of a volume's extent that a patch should cover along each axis."""
_MIN_VOXELS_ACROSS = 3.0
"""The minimum number of voxels across the thinnest class, and across the small components."""
_SPACING_SEARCH_FACTOR = 1.01


def _format_sizes(sizes: Iterable[float]) -> str:
    return "×".join(f"{size:.4g}" for size in sizes)


def compute_target_spacing(fingerprint: Fingerprint, budget: ComputeBudget) -> Choice[np.ndarray]:
    """Return the finest spacing at which a patch covers the field of view, and the limit that decided it.

    It is never finer than the scans, and never so coarse that a thin class or a small component is lost.
    """
    original_spacing = fingerprint.spacing[: budget.spatial_dims]
    fraction = 1.0 if fingerprint.is_2d_image else _FIELD_OF_VIEW_FRACTION
    field_of_view = fingerprint.extent[: budget.spatial_dims] * fraction
    if fingerprint.component_diameter < fingerprint.thickness:
        smallest_size, smallest_name = fingerprint.component_diameter, "small connected components"
    else:
        smallest_size, smallest_name = fingerprint.thickness, "thinnest class"

    spacing, candidate = original_spacing, original_spacing.min()
    while np.prod(field_of_view / spacing) > budget.patch_voxels:
        if candidate >= smallest_size / _MIN_VOXELS_ACROSS:
            unit = "pixels" if fingerprint.is_2d_image else "mm"
            return Choice(
                spacing,
                f"any coarser leaves fewer than {_MIN_VOXELS_ACROSS:g} voxels across the {smallest_name} "
                f"({smallest_size:.3g} {unit})",
            )
        candidate *= _SPACING_SEARCH_FACTOR
        spacing = np.maximum(original_spacing, candidate)
    if spacing is original_spacing:
        return Choice(
            spacing, f"the scans' median, at which a patch covers at least {fraction:.0%} of a scan"
        )
    return Choice(spacing, f"the finest at which a patch covers {fraction:.0%} of a scan")


def choose_target_spacing(fingerprint: Fingerprint, budget: ComputeBudget) -> Choice[TargetGrid]:
    """Choose the target spacing of volumes, or the target size of 2D images, which have no spacing."""
    spacing = compute_target_spacing(fingerprint, budget)
    if fingerprint.is_2d_image:
        size = np.maximum(np.rint(fingerprint.extent[:2] / spacing.value), 1).tolist()
        return Choice(TargetGrid(size=size), f"Target size {_format_sizes(size)}: {spacing.reason}.")
    rounded = [float(f"{value:.4g}") for value in spacing.value]
    grid = TargetGrid.model_validate({"spacing": rounded if len(rounded) == 3 else [*rounded, None]})
    return Choice(grid, f"Target spacing {_format_sizes(rounded)} mm: {spacing.reason}.")


def choose_patch_size(fingerprint: Fingerprint, budget: ComputeBudget) -> Choice[tuple[int, ...]]:
    """Grow the axis that is shortest in mm, until the patch has the budget's voxels or covers a scan."""
    spacing = compute_target_spacing(fingerprint, budget).value
    scan_shape = fingerprint.extent[: budget.spatial_dims] / spacing
    divisor = budget.size_divisor
    patch = np.full(budget.spatial_dims, 2 * divisor if budget.spatial_dims == 2 else divisor)
    limit = "covers the median scan"
    while (growable_axes := np.flatnonzero(patch + divisor / 2 < scan_shape)).size:
        axis = growable_axes[np.argmin((patch * spacing)[growable_axes])]
        if patch.prod() * (1 + divisor / 2 / patch[axis]) > budget.patch_voxels:
            limit = f"is closest to the budget of {budget.patch_voxels:,.0f} voxels"
            break
        patch[axis] += divisor
    return Choice(tuple(patch.tolist()), f"Of the multiples of {divisor}, {_format_sizes(patch)} {limit}.")


def choose_normalization(fingerprint: Fingerprint, budget: ComputeBudget) -> Choice[Intensity]:
    """Choose the intensity normalization: a CT window or a z-score."""
    if window := fingerprint.ct_window:
        reason = f"CT window {window[0]:g} to {window[1]:g} HU: the labeled voxels' range, with a margin."
        return Choice(Intensity(window=window), reason)
    if fingerprint.is_masked:
        reason = "Z-score without the background, because over a quarter of each scan is masked out."
        return Choice(Intensity(skip_background=True), reason)
    return Choice(Intensity(), "Z-score per scan and channel, because the scans are not single-channel CT.")


def choose_batch_size(fingerprint: Fingerprint, budget: ComputeBudget) -> Choice[int]:
    """Choose the number of patches in a supervised batch."""
    batch_size = 8 if budget.spatial_dims == 2 else 2
    if budget.is_large:
        return Choice(2 * batch_size, f"Batch size {2 * batch_size}, doubled for the large budget.")
    return Choice(batch_size, f"Batch size {batch_size}, which leaves time for many steps.")


def choose_augmentation_strength(fingerprint: Fingerprint, budget: ComputeBudget) -> Choice[Arguments]:
    """Choose the strength of the affine and the intensity augmentation."""
    shared = {"prob": 0.85, "rotate": 0.15, "overhang": 0.1}
    if fingerprint.is_2d_image:
        reason = "Strong scale and intensity changes, because 2D images have no fixed scale or lighting."
        return Choice(shared | {"scale": 0.4, "intensity": 1.5}, reason)
    reason = "Moderate scale and intensity changes, because volumes have a physical scale."
    return Choice(shared | {"scale": 0.2, "intensity": 1.0}, reason)


def choose_foreground_prob(fingerprint: Fingerprint, budget: ComputeBudget) -> Choice[float]:
    """Choose the probability of foreground oversampling."""
    if budget.spatial_dims == 2 and budget.is_short:
        return Choice(0.75, "Foreground oversampling of 75%, because a short 2D run has small patches.")
    return Choice(0.5, "Foreground oversampling of 50%, so that small classes appear in most batches.")


def choose_rotation_range(fingerprint: Fingerprint, budget: ComputeBudget) -> Choice[float]:
    """Choose the probability of an in-plane rotation by any angle."""
    if fingerprint.is_rotation_invariant:
        return Choice(0.5, "Rotation by any angle, because the slices have no common orientation.")
    return Choice(0.0, "Rotation by small angles only, because the scans have a common orientation.")


def choose_mirror_axes(fingerprint: Fingerprint, budget: ComputeBudget) -> Choice[tuple[int, ...]]:
    """Choose the axes along which a mirrored case is plausible."""
    if fingerprint.has_lateral_names:
        return Choice((), "No mirroring, because a class name contains left or right.")
    if axes := fingerprint.mirror_axes:
        return Choice(axes, f"Mirroring along axes {list(axes)}, where mirrored cases resemble the others.")
    return Choice((), "No mirroring, because mirrored scans or labels differ from the others on every axis.")


def choose_elastic_deformation(fingerprint: Fingerprint, budget: ComputeBudget) -> Choice[float]:
    """Choose the magnitude of the elastic deformation, in voxels."""
    patch_voxels = math.prod(choose_patch_size(fingerprint, budget).value)
    if budget.spatial_dims == 3 and not budget.is_large and budget.has_spare_time(patch_voxels):
        return Choice(1.5, "Elastic deformation of 1.5 voxels, because the small scans leave time for it.")
    return Choice(0.0, "No elastic deformation, which is planned only for small 3D scans.")


def choose_optimizer(fingerprint: Fingerprint, budget: ComputeBudget) -> Choice[Optimizer]:
    """Choose the optimizer. A backbone may change its learning rate."""
    return Choice(Optimizer(), "Muon, which converges in fewer steps than AdamW.")


def choose_test_time_augmentation(fingerprint: Fingerprint, budget: ComputeBudget) -> Choice[Arguments]:
    """Choose the transforms that predictions are averaged over."""
    if fingerprint.is_rotation_invariant:
        reason = "Test-time augmentation by 90° rotations, because training rotates by any angle."
        return Choice({"turns": True, "zooms": not fingerprint.is_2d_image}, reason)
    return Choice({"shifts": True}, "Test-time augmentation by four shifts, which keep the orientation.")


RULES: dict[str, Rule] = {
    "patch": choose_patch_size,
    "grid": choose_target_spacing,
    "intensity": choose_normalization,
    "phases.0.labeled": choose_batch_size,
    "augment": choose_augmentation_strength,
    "augment.foreground": choose_foreground_prob,
    "augment.spin": choose_rotation_range,
    "augment.mirror_axes": choose_mirror_axes,
    "augment.elastic": choose_elastic_deformation,
    "optimizer": choose_optimizer,
    "inference": choose_test_time_augmentation,
}
"""The rule of each setting, by dotted key, in the order of application."""
