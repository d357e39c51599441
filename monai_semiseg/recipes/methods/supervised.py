"""Supervised training on the labeled cases only: the baseline of every other method."""

from monai_semiseg.recipes.method import SingleNetworkMethod


class Supervised(SingleNetworkMethod):
    name = "supervised"
    uses_unlabeled = False
