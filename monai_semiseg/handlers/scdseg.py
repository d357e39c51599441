"""SCD-Seg's loss handlers. The equations are in ``losses.scdseg``."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

import torch
from pydantic import Field, NonNegativeFloat, validate_call
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.dropout import _DropoutNd

from monai_semiseg.engine.step import StepContext
from monai_semiseg.errors import UserError
from monai_semiseg.handlers.term import LossTerm
from monai_semiseg.losses import scdseg
from monai_semiseg.losses.segmentation import compute_log_probabilities
from monai_semiseg.networks.blocks import set_layer_mode

_MAX_SHIFT = 3
_MAX_CONTRAST_CHANGE = 0.2
_NOISE_STD = 0.1


def _get_unlabeled_logits(step: StepContext) -> tuple[Tensor, Tensor]:
    return step.get_output("structural")[step.unlabeled], step.get_output("contextual")[step.unlabeled]


class CCSLoss(LossTerm):
    """Cross-Consistency Supervision (CCS) between the two streams, on the unlabeled items (Eq. 3).

    Args:
        form: the squared L2 distance between the probabilities, or the symmetric KL divergence.
    """

    needs_unlabeled = True

    @validate_call
    def __init__(
        self, form: Literal["l2", "kl"] = "l2", name: str = "ccs", weight: float = 0.5, **kwargs: Any
    ) -> None:
        super().__init__(name, weight, **kwargs)
        self.form = form

    def compute(self, step: StepContext) -> Tensor:
        return scdseg.cross_consistency(*_get_unlabeled_logits(step), self.form)


class UGPRLoss(LossTerm):
    """Uncertainty-Guided Pseudo-label Refinement (UGPR; Eq. 4 and Eq. 5).

    The structural stream is trained on the contextual stream's pseudo-labels where their uncertainty is low.

    Args:
        estimator: the uncertainty U is the variance over augmented passes (``ensemble``), the variance over
            dropout passes (``mc_dropout``), or derived from the highest probability (``confidence``).
        use: weight each voxel by ``exp(-alpha U)``, or keep those with ``U < threshold``.
        views: the number of passes, including the training step's own.
        mirror_axes: the spatial axes that an augmented pass may flip.
    """

    needs_unlabeled = True

    @validate_call
    def __init__(
        self,
        estimator: Literal["ensemble", "mc_dropout", "confidence"] = "ensemble",
        use: Literal["weight", "threshold"] = "weight",
        views: Annotated[int, Field(ge=2)] = 4,
        alpha: NonNegativeFloat = 5.0,
        threshold: NonNegativeFloat = 0.1,
        mirror_axes: Sequence[int] = (),
        name: str = "ugpr",
        **kwargs: Any,
    ) -> None:
        super().__init__(name, **kwargs)
        self.estimator, self.use, self.num_passes = estimator, use, views
        self.alpha, self.threshold, self.mirror_axes = alpha, threshold, mirror_axes

    def compute(self, step: StepContext) -> Tensor:
        structural, contextual = _get_unlabeled_logits(step)
        voxel_weights = self.compute_voxel_weights(self.estimate_uncertainty(step))
        return scdseg.refined_pseudo_label_loss(structural, contextual, voxel_weights)

    def compute_voxel_weights(self, uncertainty: Tensor) -> Tensor:
        """Return the weight of each voxel's pseudo-label (Eq. 4)."""
        return (-self.alpha * uncertainty).exp() if self.use == "weight" else uncertainty < self.threshold

    @torch.no_grad()
    def estimate_uncertainty(self, step: StepContext) -> Tensor:
        """Return U in 0..1 for the unlabeled items, as ``(U, 1, *spatial)``, without updating batch norm."""
        probabilities = compute_log_probabilities(step.get_output("contextual")[step.unlabeled]).exp()
        if self.estimator == "confidence":
            return scdseg.compute_confidence_uncertainty(probabilities)
        image = step.batch["image"][step.unlabeled]
        if self.estimator == "ensemble":
            with set_layer_mode(step.network, (_BatchNorm, _DropoutNd), training=False):
                samples = [self._predict_augmented(step, image) for _ in range(self.num_passes - 1)]
        else:
            if not any(isinstance(layer, _DropoutNd) and layer.p for layer in step.network.modules()):
                raise UserError("The mc_dropout estimator needs dropout. Set network.dropout to 0.1.")
            with set_layer_mode(step.network, (_BatchNorm,), training=False):
                samples = [self._predict_contextual(step, image) for _ in range(self.num_passes - 1)]
        return scdseg.compute_variance_uncertainty(torch.stack([probabilities, *samples]))

    @staticmethod
    def _predict_contextual(step: StepContext, image: Tensor) -> Tensor:
        return compute_log_probabilities(step.infer(image, step.network)["contextual"]).exp()

    def _predict_augmented(self, step: StepContext, image: Tensor) -> Tensor:
        """Predict a shifted, flipped and noisy copy of ``image``, and invert the shift and the flip."""
        axes = list(range(2, image.ndim))
        shifts = torch.randint(-_MAX_SHIFT, _MAX_SHIFT + 1, (len(axes),), device="cpu")
        flipped_axes = [2 + axis for axis in self.mirror_axes if torch.rand((), device="cpu") < 0.5]
        contrast = 1 + _MAX_CONTRAST_CHANGE * (2 * torch.rand((), device=image.device) - 1)
        augmented = image.roll(shifts.tolist(), axes).flip(flipped_axes) * contrast
        augmented = augmented + _NOISE_STD * torch.randn_like(augmented)
        return self._predict_contextual(step, augmented).flip(flipped_axes).roll((-shifts).tolist(), axes)


class AFILoss(LossTerm):
    """Supervises the features of Adaptive Feature Integration (AFI; Eq. 10).

    Args:
        form: deep supervision of the auxiliary heads on the labeled items (``aux_head``), or the distance to
            the structural stream's features (``feature_matching``).
    """

    @validate_call
    def __init__(
        self,
        form: Literal["aux_head", "feature_matching"] = "aux_head",
        name: str = "afi",
        weight: float = 0.2,
        **kwargs: Any,
    ) -> None:
        super().__init__(name, weight, **kwargs)
        self.form = form

    def compute(self, step: StepContext) -> Tensor:
        scales = step.get_output("aux" if self.form == "aux_head" else "fused")
        if not scales:
            raise UserError(
                "The AFI loss needs a network with fusion and aux_heads. Enable them, or disable the loss."
            )
        if self.form == "feature_matching":
            return scdseg.feature_matching_loss(scales, step.get_output("projected"))
        return scdseg.auxiliary_loss([logits[step.labeled] for logits in scales], step.batch["label"])
