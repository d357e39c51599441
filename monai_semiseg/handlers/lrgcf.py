"""LR-GCF's loss handlers. They need a batch from ``JigsawViews`` and the outputs of ``LRGCF``."""

from typing import Any, Literal

import torch
from pydantic import PositiveFloat, validate_call
from torch import Tensor
from torch.nn import functional as F

from monai_semiseg.engine.step import StepContext
from monai_semiseg.errors import UserError
from monai_semiseg.handlers.term import LossTerm
from monai_semiseg.losses.attention import ScorePairs, attention_consistency, match_tokens, pair_scores
from monai_semiseg.losses.cross_view import cross_view_cps
from monai_semiseg.losses.segmentation import compute_hard_label
from monai_semiseg.recipes.recipe import Fraction
from monai_semiseg.transforms.jigsaw import split_views


def _get_optional_output(step: StepContext, name: str, network_argument: str) -> Any:
    if name not in step.outputs:
        raise UserError(
            f"The {name} loss needs a network with {network_argument}=true. Set it, or disable the loss."
        )
    return step.outputs[name]


def _get_rotation_maps(step: StepContext) -> Tensor:
    return step.get_batch_entry("turns", "JigsawViews")


class CrossViewCPSLoss(LossTerm):
    """On unlabeled images, each decoder is trained on the other decoder's argmax for the other view.

    Args:
        dice: whether to add the Dice loss to the cross-entropy.
    """

    needs_unlabeled = True

    @validate_call
    def __init__(
        self,
        name: str = "cps",
        weight: float = 1.0,
        ramp: tuple[float, float] = (0.0, 1.0),
        ramp_shape: Literal["gaussian", "linear"] = "linear",
        dice: bool = True,
    ) -> None:
        super().__init__(name, weight, ramp, ramp_shape)
        self.dice = dice

    def compute(self, step: StepContext) -> Tensor:
        first, second = (step.get_output(head)[step.unlabeled] for head in ("decoder1", "decoder2"))
        return cross_view_cps(first, second, _get_rotation_maps(step)[step.unlabeled], self.dice)


class RotationLoss(LossTerm):
    """Cross-entropy between the rotation head and the rotation maps, over all patches of both views.

    The accuracy is logged separately for rotated and unrotated patches, because most are unrotated. It is
    NaN in a step without such patches.
    """

    def __init__(self, name: str = "rotation", weight: float = 0.5, **kwargs: Any) -> None:
        super().__init__(name, weight, **kwargs)

    def compute(self, step: StepContext) -> Tensor:
        logits, turns = _get_optional_output(step, "rotation", "rotation_head"), _get_rotation_maps(step)
        if logits.shape[2:] != turns.shape[1:]:
            raise UserError(
                f"The rotation head predicts a grid of {tuple(logits.shape[2:])} patches, but the views "
                f"have {tuple(turns.shape[1:])}. Give the network and the views the same patch_size."
            )
        is_correct = compute_hard_label(logits)[:, 0] == turns
        for suffix, mask in (("turned", turns != 0), ("unturned", turns == 0)):
            step.logged[f"{self.name}_accuracy_{suffix}"] = (is_correct & mask).sum() / mask.sum()
        return F.cross_entropy(logits.float(), turns)


class AttentionConsistencyLoss(LossTerm):
    """Penalizes differences between the two views' attention maps, in every block of both decoders.

    Args:
        temperature: τ, which divides the scores before the softmax.
        ratio: ρ, the fraction of each image's queries that count: the most discrepant, and at least one.
        aligned: compare the tokens that show the same image content, not those at the same position.
    """

    @validate_call
    def __init__(
        self,
        temperature: PositiveFloat = 0.01,
        ratio: Fraction = 0.1,
        aligned: bool = True,
        name: str = "attention",
        weight: float = 3.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(name, weight, **kwargs)
        self.temperature, self.ratio, self.aligned = temperature, ratio, aligned

    def compute(self, step: StepContext) -> Tensor:
        turns = _get_rotation_maps(step)
        view_indices = torch.stack(
            split_views(torch.arange(len(turns), device=turns.device), step.labeled.stop)
        )
        turns1, turns2 = (turns if self.aligned else torch.zeros_like(turns))[view_indices]
        pairs_by_windows: dict[int, ScorePairs] = {}
        losses = []
        for record in _get_optional_output(step, "attention", "record_attention"):
            windows = record.windows
            if id(windows) not in pairs_by_windows:
                matches = match_tokens(turns1, turns2, record.grid)
                pairs_by_windows[id(windows)] = pair_scores(
                    view_indices, matches, windows.tokens, windows.slots, windows.groups
                )
            pairs = pairs_by_windows[id(windows)]
            losses.append(attention_consistency(record.scores, pairs, self.temperature, self.ratio))
        # The decoders have the same number of blocks, so this is the mean over blocks, then over decoders.
        return torch.stack(losses).mean()
