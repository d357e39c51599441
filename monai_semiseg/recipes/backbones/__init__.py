"""The registry of backbones. Importing it does not import torch.

To add a backbone, subclass :class:`Backbone`, and either pass the class to :func:`register_backbone` or list
it in the entry point group ``monai_semiseg.backbones`` of another package.
"""

from monai_semiseg.recipes.backbone import Backbone, FeatureMap
from monai_semiseg.recipes.backbones.monai_networks import (
    DynUNetBackbone,
    SegResNetBackbone,
    SwinUNETRBackbone,
)
from monai_semiseg.recipes.backbones.pretrained import DINOv2Backbone, ResNet18Backbone, ResNet50Backbone
from monai_semiseg.recipes.backbones.vnet import VNetBackbone
from monai_semiseg.recipes.registry import Registry

__all__ = [
    "DEFAULT_BACKBONE",
    "Backbone",
    "FeatureMap",
    "get_backbone",
    "list_backbones",
    "register_backbone",
]

DEFAULT_BACKBONE = VNetBackbone.name

_registry = Registry[Backbone](Backbone, "backbone", "monai_semiseg.backbones")


def register_backbone[C: type[Backbone]](backbone_class: C) -> C:
    """Register a backbone under its ``name``. This works as a class decorator."""
    return _registry.register_class(backbone_class)


def get_backbone(name: str) -> Backbone:
    """Return the backbone called ``name``, importing its plug-in if necessary."""
    return _registry.get_instance(name)


def list_backbones() -> list[str]:
    """Return the sorted names of all backbones, without importing any plug-in."""
    return _registry.list_names()


for _backbone_class in (
    VNetBackbone,
    SegResNetBackbone,
    DynUNetBackbone,
    SwinUNETRBackbone,
    DINOv2Backbone,
    ResNet18Backbone,
    ResNet50Backbone,
):
    register_backbone(_backbone_class)
