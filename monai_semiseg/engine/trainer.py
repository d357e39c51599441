"""The trainer of every method. The loss is the sum of what its handlers add."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from ignite.engine import Events
from monai.engines import SupervisedTrainer, Workflow
from torch import Tensor, nn

from monai_semiseg.engine import distributed
from monai_semiseg.engine.batches import PatchBatches
from monai_semiseg.engine.budget import Budget
from monai_semiseg.engine.precision import MixedPrecisionInferer
from monai_semiseg.engine.process_state import enable_cudnn_benchmark, preserve_rng_state, reuse_freed_memory
from monai_semiseg.engine.step import attach_step_context
from monai_semiseg.networks.blocks import protect_thin_convolutions


class SemiSupervisedTrainer(SupervisedTrainer):
    """Trains until ``budget`` is exhausted. Each step is seeded from ``seed``, the rank and the step number.

    The loss starts at zero, and each handler of ``LOSS_COMPLETED`` adds to it. Handlers of
    ``ITERATION_COMPLETED`` see the budget after the step. Handlers with a ``state_dict`` are checkpointed.

    Args:
        max_epochs: must be 1. MONAI's bundle properties require the argument.
    """

    inferer: MixedPrecisionInferer

    def __init__(
        self,
        device: torch.device | str,
        network: nn.Module,
        optimizer: torch.optim.Optimizer,
        batches: PatchBatches,
        budget: Budget,
        inferer: MixedPrecisionInferer,
        train_handlers: Sequence[Any] = (),
        seed: int = 0,
        max_epochs: int = 1,
    ) -> None:
        if max_epochs != 1:
            raise ValueError(
                f"max_epochs must be 1, not {max_epochs}. Set the length of a run with max_steps or minutes."
            )
        device = torch.device(device)
        if not type(network).__module__.startswith("monai_semiseg."):  # Our networks include the workaround.
            protect_thin_convolutions(network)
        super().__init__(
            device=device,
            max_epochs=max_epochs,
            train_data_loader=itertools.count(),
            network=network,
            optimizer=optimizer,
            loss_function=lambda *_: distributed.make_connected_zero(network),
            prepare_batch=lambda *_: self.sample_batch(),
            inferer=inferer,
            amp=inferer.get_dtype(device) == torch.float16,  # Only for MONAI's loss scaling:
            amp_kwargs={"enabled": False},  # the inferer enables autocast.
            decollate=False,
            optim_set_to_none=True,
        )
        self.batches, self.budget, self.seed = batches, budget, seed
        self.state.budget = budget
        self._checkpoint_objects: dict[str, Any] = {
            "network": network,
            "optimizer": optimizer,
            "budget": budget,
        }
        if self.amp:
            self.scaler = self._checkpoint_objects["scaler"] = torch.amp.GradScaler(device.type)  # type: ignore[assignment]
        self.stop_requested = False
        """May be set at any time, on any rank."""
        self.is_stopping = False
        """Set on every rank after the step in which any rank had ``stop_requested``."""
        self.logger.disabled = True  # Ignite would log each exception before raising it.
        attach_step_context(self)
        self.add_event_handler(Events.ITERATION_COMPLETED, self._complete_step)
        for handler in train_handlers:
            self.add_handler(handler)

    def add_handler(self, handler: Any) -> None:
        """Attach ``handler``, and include its ``state_dict`` in checkpoints if it has one."""
        handler.attach(self)
        if hasattr(handler, "state_dict"):
            self._checkpoint_objects[getattr(handler, "name", type(handler).__name__)] = handler

    def sample_batch(self) -> tuple[Tensor, Tensor]:
        """Seed torch for the current step, sample ``state.batch``, and return its image and label."""
        seed_sequence = np.random.SeedSequence([self.seed, distributed.get_rank(), self.budget.steps_done])
        step_seed = int(seed_sequence.generate_state(1)[0])
        torch.default_generator.manual_seed(step_seed)
        if self.state.device.type == "cuda":
            with torch.cuda.device(self.state.device):
                torch.cuda.manual_seed(step_seed)
        self.state.batch = self.batches(self.budget.progress, self.state.device)
        return self.state.batch["image"], self.state.batch["label"]

    def _complete_step(self) -> None:
        self.state.step_context.logged["loss"] = self.state.output["loss"].detach()
        self.budget.advance()
        # Every rank adopts the maximum progress, so that all follow one schedule and stop at the same step.
        self.budget.progress, stop = distributed.all_reduce_max(self.budget.progress, self.stop_requested)
        self.is_stopping = bool(stop)
        if self.budget.progress >= 1:
            self.terminate()

    def make_checkpoint(self) -> dict[str, Any]:
        """Return the state that is needed to resume training."""
        return {name: component.state_dict() for name, component in self._checkpoint_objects.items()}

    def load_checkpoint(self, checkpoint: Mapping[str, Any]) -> None:
        """Load the result of :meth:`make_checkpoint`."""
        for name, component in self._checkpoint_objects.items():
            if name in checkpoint:  # The scaler is absent if the run started on another device.
                component.load_state_dict(checkpoint[name])

    def run(self) -> None:  # type: ignore[override]
        """Train for the remainder of the budget."""
        if self.budget.progress >= 1:
            return
        device = self.state.device
        with preserve_rng_state(device), enable_cudnn_benchmark(), reuse_freed_memory():
            if device.type == "cuda":
                for dataset in (self.batches.labeled, self.batches.unlabeled):
                    if hasattr(dataset, "cache_on_device"):
                        dataset.cache_on_device(device)
            if distributed.get_world_size() > 1:
                self.network = nn.parallel.DistributedDataParallel(self.network)
            self.budget.start()
            Workflow.run(self)  # Trainer.run would replace the restored GradScaler.
