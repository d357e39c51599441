"""Handlers for a MONAI ``SupervisedTrainer``: the losses, the learning-rate schedule and the EMA."""

from monai_semiseg.handlers.baselines import CopyPasteLoss, CPSLoss, MeanTeacherLoss, UncertainTeacherLoss
from monai_semiseg.handlers.lrgcf import AttentionConsistencyLoss, CrossViewCPSLoss, RotationLoss
from monai_semiseg.handlers.scdseg import AFILoss, CCSLoss, UGPRLoss
from monai_semiseg.handlers.schedule import RateSchedule, WeightAverage
from monai_semiseg.handlers.self_training import SelfTrainingLoss
from monai_semiseg.handlers.teacher import TeacherLoss
from monai_semiseg.handlers.term import LossTerm, SupervisedLoss, zero_loss

__all__ = [
    "AFILoss",
    "AttentionConsistencyLoss",
    "CCSLoss",
    "CPSLoss",
    "CopyPasteLoss",
    "CrossViewCPSLoss",
    "LossTerm",
    "MeanTeacherLoss",
    "RateSchedule",
    "RotationLoss",
    "SelfTrainingLoss",
    "SupervisedLoss",
    "TeacherLoss",
    "UGPRLoss",
    "UncertainTeacherLoss",
    "WeightAverage",
    "zero_loss",
]
