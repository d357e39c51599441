"""Four published semi-supervised baselines: mean teacher, UA-MT, CPS and BCP."""

from dataclasses import replace
from typing import ClassVar

from monai_semiseg.errors import UserError
from monai_semiseg.recipes import defaults
from monai_semiseg.recipes.backbones.vnet import VNetBackbone
from monai_semiseg.recipes.components import MethodComponents, make_component
from monai_semiseg.recipes.method import SemiSupervisedMethod
from monai_semiseg.recipes.recipe import Recipe

_CONSISTENCY_SETTINGS = {"weight": 1.0, "ramp": [0.3, 0.7]}


class _TeacherMethod(SemiSupervisedMethod):
    """A method whose teacher is the exponential moving average (EMA) of the network."""

    loss_dependencies: ClassVar = {"teacher": "@average"}
    overrides: ClassVar = {"optimizer.ema": 0.99}


class MeanTeacher(_TeacherMethod):
    name = "mean-teacher"
    loss_name = "teacher"
    loss_handler = "handlers.MeanTeacherLoss"
    loss_settings: ClassVar = _CONSISTENCY_SETTINGS | {"noise": defaults.TEACHER_NOISE}


class UAMT(_TeacherMethod):
    name = "ua-mt"
    cost = 3.0
    requires_dropout = True
    loss_name = "teacher"
    loss_handler = "handlers.UncertainTeacherLoss"
    loss_settings: ClassVar = MeanTeacher.loss_settings | {"passes": defaults.DROPOUT_PASSES}
    overrides: ClassVar = {**_TeacherMethod.overrides, "network": {"dropout": 0.2}}


class CPS(SemiSupervisedMethod):
    name = "cps"
    cost = 3.0
    backbones = (VNetBackbone.name,)
    supervised_heads = ("first", "second")
    loss_name = "cps"
    loss_handler = "handlers.CPSLoss"
    loss_settings: ClassVar = _CONSISTENCY_SETTINGS

    def build_components(self, recipe: Recipe) -> MethodComponents:
        components = super().build_components(recipe)
        return replace(components, network=components.network | make_component("networks.TwinVNets"))


class BCP(_TeacherMethod):
    name = "bcp"
    loss_name = "paste"
    loss_handler = "handlers.CopyPasteLoss"
    loss_settings: ClassVar = {"weight": 1.0, "trust": defaults.PSEUDO_LABEL_WEIGHT}
    batch_transform = "transforms.CopyPasteViews"
    batch_transform_settings: ClassVar = {"side": defaults.COPY_PASTE_BOX_FRACTION}

    def build_components(self, recipe: Recipe) -> MethodComponents:
        for index, phase in enumerate(recipe.phases):
            if phase.unlabeled > phase.labeled:
                raise UserError(
                    f"bcp pairs each unlabeled patch with a labeled one, so phases.{index}.unlabeled "
                    f"({phase.unlabeled}) must not exceed phases.{index}.labeled ({phase.labeled})."
                )
        return super().build_components(recipe)
