"""The one prediction path: a MONAI evaluator that processes one scan at a time."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from ignite.engine import Events
from monai.data import Dataset, MetaTensor
from monai.engines import SupervisedEvaluator
from monai.inferers import Inferer
from torch import Tensor

from monai_semiseg.console import log, show_progress
from monai_semiseg.errors import UserError, get_root_cause
from monai_semiseg.inference.model import TrainedModel


class ScanEvaluator(SupervisedEvaluator):
    """Load, predict and post-process each item of ``dataset``, and continue after a ``UserError``.

    ``state.output`` is the item with its ``pred``, or ``None`` after an error, which ``problems`` then lists.

    Args:
        problems: errors that occurred while searching for the inputs.
        keep_voxels: whether the item's ``scan`` keeps its voxels, which writing a mask does not need.
    """

    def __init__(
        self,
        model: TrainedModel,
        dataset: Dataset,
        inferer: Inferer,
        postprocessing: Callable[[dict[str, Any]], Any],
        val_handlers: Sequence[Any] = (),
        problems: Sequence[str] = (),
        keep_voxels: bool = True,
    ) -> None:
        super().__init__(
            device=model.device,
            val_data_loader=range(len(dataset)),
            network=model.network,
            inferer=inferer,
            val_handlers=val_handlers,
            decollate=False,
        )
        self.logger.disabled = True  # Ignite would log each error before raising it.
        self.model, self.dataset, self.postprocessing = model, dataset, postprocessing
        self.problems, self.keep_voxels = list(problems), keep_voxels

    def predict(self, data: dict[str, Any]) -> dict[str, Any]:
        """Return the item ``data``, which need not be in the dataset, with ``pred`` and ``probabilities``."""
        item = self.dataset.transform(data)
        self.model.validate_scan(item["scan"])
        if not self.keep_voxels:
            item["scan"] = replace(item["scan"], data=item["scan"].data[:, :0].copy())
        with torch.no_grad():
            [output] = self.inferer(item["image"].as_tensor().to(self.state.device)[None], self.network)
        item["pred"] = item["probabilities"] = output.cpu() if isinstance(output, Tensor) else output
        # Post-processing needs only the image's metadata.
        item["image"] = MetaTensor(torch.empty(0)).copy_meta_from(item["image"])
        return self.postprocessing(item)

    def _iteration(self, engine: SupervisedEvaluator, batchdata: Any) -> Any:
        try:
            return self.predict(self.dataset.data[batchdata])
        except (RuntimeError, UserError) as error:
            if not isinstance(cause := get_root_cause(error), UserError):
                raise
            self.problems.append(str(cause))
            log.error("%s", cause)
            return None
        finally:
            done_count, case_count = batchdata + 1, len(self.dataset)
            self._update_progress(done_count / case_count, f"{done_count} of {case_count}")

    def run(self, global_epoch: int = 1) -> None:  # type: ignore[override]
        for problem in self.problems:
            log.error("%s", problem)
        with show_progress("Predicting") as self._update_progress:
            if len(self.dataset):
                super().run(global_epoch)
            else:  # A rank without scans must still join the final collective operations.
                self.fire_event(Events.COMPLETED)
