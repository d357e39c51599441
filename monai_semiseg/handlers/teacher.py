"""The base class of the loss handlers that learn from a teacher network."""

from typing import Any

from ignite.engine import Events
from monai.engines import SupervisedTrainer
from torch import nn

from monai_semiseg.handlers.schedule import WeightAverage
from monai_semiseg.handlers.term import LossTerm


class TeacherLoss(LossTerm):
    """A loss on the unlabeled items whose target comes from the network ``self.teacher``.

    Args:
        teacher: a :class:`WeightAverage` that is attached to the same trainer, or any network in eval mode.
    """

    needs_unlabeled = True

    def __init__(self, teacher: WeightAverage | nn.Module, name: str, **kwargs: Any) -> None:
        super().__init__(name, **kwargs)
        self._ema = teacher if isinstance(teacher, WeightAverage) else None
        self.teacher: nn.Module = teacher.average if isinstance(teacher, WeightAverage) else teacher

    def attach(self, engine: SupervisedTrainer) -> None:
        super().attach(engine)
        engine.add_event_handler(Events.STARTED, self._validate_teacher)

    def _validate_teacher(self, engine: SupervisedTrainer) -> None:
        if self._ema is not None and not engine.has_event_handler(self._ema):
            raise ValueError(
                f"The teacher of {type(self).__name__} is not attached to the trainer, so it would never be "
                "updated. Add the WeightAverage to train_handlers."
            )
