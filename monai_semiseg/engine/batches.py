"""Sampling of training batches that mix labeled and unlabeled patches."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from monai.transforms import Randomizable
from monai.utils import MAX_SEED
from torch import Tensor

from monai_semiseg.recipes.recipe import Phase
from monai_semiseg.transforms.randomizable import TorchRandomizable

Batch = dict[str, Tensor]


class PatchBatches:
    """Samples batches, labeled patches first. All randomness derives from torch's global generators.

    Args:
        labeled, unlabeled: datasets of preprocessed cases.
        phases: the batch composition over the course of training; see :class:`Phase`.
        spatial: crops one patch from a case.
        intensity: augments the intensities of a batch of images.
        views: a method-specific transform of the whole batch, applied last.
    """

    def __init__(
        self,
        labeled: Any,
        unlabeled: Any,
        phases: Sequence[Phase | dict[str, Any]],
        spatial: Callable[[dict[str, Any]], Batch],
        intensity: Callable[[Tensor], Tensor],
        views: Callable[[Batch], Batch] | None = None,
    ) -> None:
        self.labeled, self.unlabeled = labeled, unlabeled
        self.phases = sorted(map(Phase.model_validate, phases), key=lambda phase: phase.start)
        self.spatial, self.intensity, self.batch_transform = spatial, intensity, views
        self.add_pseudo_labels: Callable[[Any, int], Any] | None = None
        """Maps the unlabeled cases and the batch's voxel count to cases whose ``label`` is a pseudo-label."""

    def __call__(self, progress: float, device: torch.device) -> Batch:
        phase = next((phase for phase in reversed(self.phases) if phase.start <= progress), self.phases[0])
        self._seed_monai_transforms()
        labeled_patches = self._sample_patches(self.labeled, phase.labeled, phase, device)
        unlabeled_cases = self.unlabeled
        if self.add_pseudo_labels is not None and phase.unlabeled and len(self.unlabeled):
            voxel_count = (phase.labeled + phase.unlabeled) * labeled_patches[0]["label"].numel()
            unlabeled_cases = self.add_pseudo_labels(self.unlabeled, voxel_count)
        unlabeled_patches = self._sample_patches(unlabeled_cases, phase.unlabeled, phase, device)

        images = torch.stack([patch["image"] for patch in labeled_patches + unlabeled_patches])
        batch = {
            "image": self.intensity(images),
            "label": torch.stack([patch["label"] for patch in labeled_patches]),
        }
        if unlabeled_cases is not self.unlabeled:
            batch["pseudo_label"] = torch.stack([patch["label"] for patch in unlabeled_patches])
        return self.batch_transform(batch) if self.batch_transform else batch

    def _sample_patches(self, cases: Any, count: int, phase: Phase, device: torch.device) -> list[Batch]:
        options = {"device": device, "downsample_factor": phase.coarsen}
        return [self.spatial({**cases[index], **options}) for index in _sample_indices(len(cases), count)]

    def _seed_monai_transforms(self) -> None:
        """Seed the transforms that have their own NumPy random state, such as a ``Compose``."""
        for transform in (self.spatial, self.intensity, self.batch_transform):
            if isinstance(transform, Randomizable) and not isinstance(transform, TorchRandomizable):
                transform.set_random_state(int(torch.randint(MAX_SEED, (), device="cpu")))


def _sample_indices(case_count: int, sample_count: int) -> list[int]:
    """Sample case indices without replacement, and repeat them if ``sample_count`` exceeds ``case_count``."""
    indices = torch.randperm(case_count, device="cpu")[:sample_count].tolist()
    return (indices * sample_count)[:sample_count]
