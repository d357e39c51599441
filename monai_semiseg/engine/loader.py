"""Semi-supervised batches from two ordinary data loaders."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import torch
from monai.utils import convert_to_tensor
from torch.utils.data import DataLoader

from monai_semiseg.engine.batches import Batch


class SemiSupervisedLoader:
    """Concatenates a batch from each loader into the layout that the loss handlers expect.

    ``image`` has the labeled items first, and ``label`` has only theirs. Both are plain tensors. An epoch is
    one pass over ``labeled``; ``unlabeled`` continues across epochs and restarts when it is exhausted.

    Args:
        labeled: yields dictionaries with ``image`` and ``label``.
        unlabeled: yields dictionaries with ``image``.
        batch_transform: applied to each combined batch, for example ``JigsawViews``.
    """

    def __init__(
        self,
        labeled: DataLoader,
        unlabeled: Iterable[Mapping[str, Any]],
        batch_transform: Callable[[Batch], Batch] | None = None,
    ) -> None:
        self.labeled, self.unlabeled, self.batch_transform = labeled, unlabeled, batch_transform
        self._unlabeled_iterator: Iterator[Mapping[str, Any]] = iter(())

    def __len__(self) -> int:
        return len(self.labeled)

    def __iter__(self) -> Iterator[Batch]:
        for labeled in self.labeled:
            images = [labeled["image"], self._get_next_unlabeled_batch()["image"]]
            batch = {
                "image": torch.cat(convert_to_tensor(images, track_meta=False)),
                "label": convert_to_tensor(labeled["label"], track_meta=False),
            }
            yield self.batch_transform(batch) if self.batch_transform else batch

    def _get_next_unlabeled_batch(self) -> Mapping[str, Any]:
        batch = next(self._unlabeled_iterator, None)
        if batch is None:
            self._unlabeled_iterator = iter(self.unlabeled)
            batch = next(self._unlabeled_iterator, None)
        if batch is None:
            raise ValueError("The unlabeled loader yields no batches. Check its dataset and drop_last.")
        return batch
