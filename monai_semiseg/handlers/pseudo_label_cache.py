"""The most recent pseudo-labels, and the schedule on which they are regenerated."""

from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from monai_semiseg.handlers.pseudo_labels import PseudoLabel

_MAX_CACHED_VOXELS = 200_000_000
"""Bounds the size of the cache in memory and in checkpoints."""
_TRAINING_COST_PER_VOXEL = 3
"""The cost of training on a voxel, relative to predicting it."""


class PseudoLabelCache:
    """A dataset of the most recently pseudo-labeled cases. Cases are pseudo-labeled in round-robin order.

    Args:
        budget_fraction: the cost of generating pseudo-labels, as a fraction of the cost of training.
        max_size: the maximum number of entries. The oldest is evicted first.
    """

    def __init__(self, budget_fraction: float, max_size: int) -> None:
        self.budget_fraction, self.max_size = budget_fraction, max_size
        self.device = torch.device("cpu")
        """The device on which the labels are stored."""
        self._cases: Any = ()
        self._entries: OrderedDict[int, dict[str, Any]] = OrderedDict()
        self._generated_count = 0
        self._remaining_voxel_budget = 0.0

    def update(
        self, cases: Any, batch_voxel_count: int, generate: Callable[[dict[str, Any]], PseudoLabel]
    ) -> None:
        """Add the budget of one training step, and ``generate`` pseudo-labels until it is spent."""
        self._cases = cases
        self._remaining_voxel_budget += self.budget_fraction * _TRAINING_COST_PER_VOXEL * batch_voxel_count
        for case_index in [index for index in self._entries if index >= len(cases)]:
            del self._entries[case_index]  # A resumed run may have preprocessed fewer cases in time.
        while self._remaining_voxel_budget > 0 or not self._entries:
            case_index = self._generated_count % len(cases)
            label, locations, cost = generate(cases[case_index])
            self._add_entry(case_index, torch.from_numpy(label[None]), locations)
            self._generated_count += 1
            self._remaining_voxel_budget -= cost

    def _add_entry(self, case_index: int, label: Tensor, locations: np.ndarray) -> None:
        self._entries[case_index] = {"label": label.to(self.device), "foreground_locations": locations}
        self._entries.move_to_end(case_index)
        while len(self) > self.max_size or (len(self) > 1 and self._count_voxels() > _MAX_CACHED_VOXELS):
            self._entries.popitem(last=False)

    def _count_voxels(self) -> int:
        return sum(entry["label"].numel() for entry in self._entries.values())

    def __len__(self) -> int:
        return len(self._entries)

    def __getitem__(self, index: int) -> dict[str, Any]:
        case_index = list(self._entries)[index]
        return self._cases[case_index] | self._entries[case_index]

    def state_dict(self) -> dict[str, Any]:
        entries = [
            (case_index, entry["label"], torch.from_numpy(entry["foreground_locations"]))
            for case_index, entry in self._entries.items()
        ]
        # The keys are part of the checkpoint format.
        return {"made": entries, "turn": self._generated_count, "credit": self._remaining_voxel_budget}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._generated_count, self._remaining_voxel_budget = state["turn"], state["credit"]
        for case_index, label, locations in state["made"]:
            self._add_entry(case_index, label, locations.cpu().numpy())
