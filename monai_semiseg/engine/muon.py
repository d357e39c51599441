"""The Muon optimizer, which converges faster than AdamW in runs of a few thousand steps."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from monai_semiseg.engine.precision import get_autocast_dtype
from monai_semiseg.recipes.recipe import Optimizer

_DEFAULTS = Optimizer()
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
_STEPS_BETWEEN_RESTARTS = {torch.bfloat16: (2, 3), torch.float32: (5,)}
"""Rounding errors in the Gram matrix grow at each step, so in bfloat16 it is recomputed once."""
_ADAM_UPDATE_RMS = 0.2
_MIN_CHANNELS = 16


def orthogonalize_matrices(matrices: Tensor) -> Tensor:
    """Return ``(B, M, N)`` matrices with the singular vectors of ``matrices`` and singular values near 1.

    Newton-Schulz iterations only multiply by polynomials of the Gram matrix, so they are computed on that
    matrix, which is much smaller than a convolution's weights.
    """
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize_matrices(matrices.mT).mT
    a, b, c = _NEWTON_SCHULZ_COEFFICIENTS
    matrices = matrices / torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True).clamp_min(1e-12)
    if get_autocast_dtype(matrices.device) == torch.bfloat16:
        matrices = matrices.bfloat16()
    for step_count in _STEPS_BETWEEN_RESTARTS[matrices.dtype]:
        gram, product = matrices @ matrices.mT, None
        for remaining_steps in reversed(range(step_count)):
            factor = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
            factor.diagonal(0, 1, 2).add_(a)
            product = factor if product is None else factor @ product
            if remaining_steps:
                gram = factor @ gram @ factor
        matrices = product @ matrices  # type: ignore[operator]
    return matrices


class Muon(torch.optim.AdamW):
    """Orthogonalized Nesterov momentum for hidden weights, and AdamW for all other parameters.

    Updates are scaled to the RMS of AdamW's, so one ``lr`` applies to both. ``torch.optim.Muon`` accepts
    neither convolution weights nor biases. A parameter group with ``orthogonalize=False`` uses only AdamW.
    """

    def __init__(
        self, params: Iterable[nn.Parameter], momentum: float = _DEFAULTS.momentum, **kwargs: Any
    ) -> None:
        super().__init__(params, **kwargs)
        self.momentum = momentum
        self._step_supports_amp_scaling = False  # GradScaler must check and unscale the gradients itself.

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            if not group.get("orthogonalize", True):
                continue
            weights_by_shape = defaultdict(list)
            for weight in group["params"]:
                if weight.grad is not None and weight.ndim > 1 and min(weight.shape[:2]) >= _MIN_CHANNELS:
                    weights_by_shape[weight.shape].append(weight)
            for weights in weights_by_shape.values():
                self._update_weights(weights, group["lr"], group["weight_decay"])
        super().step()

    def _update_weights(self, weights: list[Any], learning_rate: float, weight_decay: float) -> None:
        """Apply one batched Muon update to ``weights``, which all have the same shape."""
        for weight in weights:
            if not self.state[weight]:
                self.state[weight].update(step=torch.zeros(()), velocity=torch.zeros_like(weight))
        velocities = [self.state[weight]["velocity"] for weight in weights]
        gradients = [weight.grad for weight in weights]
        torch._foreach_lerp_(velocities, gradients, 1 - self.momentum)
        torch._foreach_lerp_(gradients, velocities, self.momentum)  # The Nesterov look-ahead.
        stacked = torch.stack([gradient.movedim(1, -1) for gradient in gradients]).contiguous()
        updates = orthogonalize_matrices(stacked.flatten(2))
        step_size = learning_rate * _ADAM_UPDATE_RMS * max(updates.shape[1:]) ** 0.5
        stacked.flatten(2).copy_(updates)
        torch._foreach_mul_(weights, 1 - learning_rate * weight_decay)
        torch._foreach_sub_(weights, stacked.movedim(-1, 2).unbind(), alpha=step_size)
        for weight in weights:
            weight.grad = None  # AdamW skips parameters without a gradient.
