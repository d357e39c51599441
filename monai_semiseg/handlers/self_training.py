"""Self-training: the network is trained on a teacher's pseudo-labels for the unlabeled data."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from monai.engines import SupervisedTrainer
from pydantic import PositiveFloat, PositiveInt, SkipValidation, validate_call
from torch import Tensor

from monai_semiseg.dataset import IGNORE
from monai_semiseg.dataset.class_statistics import ClassStatistics
from monai_semiseg.engine.step import StepContext
from monai_semiseg.engine.trainer import SemiSupervisedTrainer
from monai_semiseg.handlers.pseudo_label_cache import PseudoLabelCache
from monai_semiseg.handlers.pseudo_labels import PseudoLabelGenerator, PseudoLabelRule
from monai_semiseg.handlers.teacher import TeacherLoss
from monai_semiseg.losses.segmentation import compute_log_probabilities, dice_ce
from monai_semiseg.recipes import defaults
from monai_semiseg.recipes.recipe import Fraction


class SelfTrainingLoss(TeacherLoss):
    """Dice + cross-entropy of the unlabeled items against pseudo-labels.

    With an ``inferer``, the teacher labels whole scans, and a :class:`SemiSupervisedTrainer` samples patches
    from them. Without one, any trainer works: the target is the batch's ``pseudo_label`` if it has one, and
    otherwise the teacher labels the unlabeled items of each batch.

    Args:
        teacher: see :class:`TeacherLoss`.
        inferer: a ``WorkingGridInferer`` that predicts a whole scan.
        class_statistics: those of the training labels. For a class that is a single organ in them, the
            pseudo-label of a whole scan keeps only the largest connected component.
        job: an object that provides ``class_statistics`` on demand, such as a bundle's ``TrainingJob``.
        effort: the cost of labeling whole scans, as a fraction of the cost of training.
        latest: the number of whole-scan pseudo-labels that are kept. Older ones come from a weaker teacher.
        confidence: voxels whose highest probability is below this threshold are excluded from the loss.
        caution: the minimum odds of a foreground class against the background. A value above 1 stops objects
            from growing at each iteration. It is not applied where it would remove 10% of the foreground.
        heads: the network outputs that are trained on the pseudo-labels.
    """

    @validate_call
    def __init__(
        self,
        teacher: Any,
        inferer: Any = None,
        class_statistics: SkipValidation[Mapping[int, ClassStatistics] | None] = None,
        job: Any = None,
        effort: PositiveFloat = defaults.PSEUDO_LABEL_EFFORT,
        latest: PositiveInt = defaults.PSEUDO_LABEL_CACHE_SIZE,
        confidence: Fraction = defaults.CONFIDENCE_THRESHOLD,
        caution: PositiveFloat = defaults.MIN_FOREGROUND_ODDS,
        heads: Sequence[str] = ("logits",),
        name: str = "drafts",
        **kwargs: Any,
    ) -> None:
        super().__init__(teacher, name, **kwargs)
        self.inferer, self.class_statistics, self.job, self.heads = inferer, class_statistics, job, heads
        self.rule = PseudoLabelRule(confidence_threshold=confidence, min_foreground_odds=caution)
        self.cache = PseudoLabelCache(budget_fraction=effort, max_size=latest)

    def attach(self, engine: SupervisedTrainer) -> None:
        super().attach(engine)
        if self.inferer is None:
            return
        if not isinstance(engine, SemiSupervisedTrainer):
            raise ValueError(
                f"SelfTrainingLoss labels whole scans only for a SemiSupervisedTrainer, not for a "
                f"{type(engine).__name__}. Omit inferer to label the unlabeled items of each batch."
            )
        self.cache.device = engine.state.device
        engine.batches.add_pseudo_labels = self.add_pseudo_labels

    def add_pseudo_labels(self, cases: Any, batch_voxel_count: int) -> PseudoLabelCache:
        """Update the cache for one training step, and return it as a dataset of pseudo-labeled ``cases``."""
        statistics = self.class_statistics or (self.job.class_statistics if self.job else {})
        generate = PseudoLabelGenerator(self.teacher, self.inferer, self.rule, statistics, self.cache.device)
        self.cache.update(cases, batch_voxel_count, generate)
        return self.cache

    def compute(self, step: StepContext) -> Tensor:
        pseudo_label = step.batch["pseudo_label"] if "pseudo_label" in step.batch else self._label_batch(step)
        losses = [dice_ce(step.get_output(head)[step.unlabeled], pseudo_label) for head in self.heads]
        return torch.stack(losses).mean()

    @torch.no_grad()
    def _label_batch(self, step: StepContext) -> Tensor:
        """Return the teacher's ``(U, 1, *spatial)`` pseudo-labels for the unlabeled items."""
        logits = step.infer(step.batch["image"][step.unlabeled], self.teacher)["logits"]
        labels = []
        for probabilities in compute_log_probabilities(logits).exp():
            label, low_confidence = self.rule.classify_voxels(probabilities)
            label[low_confidence] = IGNORE
            labels.append(label[None])
        return torch.from_numpy(np.stack(labels)).to(logits.device)

    def state_dict(self) -> dict[str, Any]:
        return self.cache.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.cache.load_state_dict(state)
