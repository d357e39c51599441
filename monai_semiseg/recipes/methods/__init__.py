"""The registry of training methods. Importing it does not import torch.

To add a method, subclass :class:`SemiSupervisedMethod` or :class:`Method`, and either pass the class to
:func:`register_method` or list it in the entry point group ``monai_semiseg.methods`` of another package.
"""

from monai_semiseg.recipes.components import MethodComponents, make_component
from monai_semiseg.recipes.method import Method, SemiSupervisedMethod, SingleNetworkMethod
from monai_semiseg.recipes.methods.baselines import BCP, CPS, UAMT, MeanTeacher
from monai_semiseg.recipes.methods.lrgcf import LRGCF
from monai_semiseg.recipes.methods.scdseg import SCDSeg
from monai_semiseg.recipes.methods.self_training import SelfTraining
from monai_semiseg.recipes.methods.supervised import Supervised
from monai_semiseg.recipes.registry import Registry

__all__ = [
    "AUTO_METHODS",
    "Method",
    "MethodComponents",
    "SemiSupervisedMethod",
    "SingleNetworkMethod",
    "get_method",
    "list_methods",
    "make_component",
    "register_method",
]

AUTO_METHODS = (Supervised.name, SelfTraining.name)
"""What ``auto`` selects from. Both train only the backbone, so their runs can initialize other methods."""

_registry = Registry[Method](Method, "method", "monai_semiseg.methods")


def register_method[C: type[Method]](method_class: C) -> C:
    """Register a method under its ``name``. This works as a class decorator."""
    return _registry.register_class(method_class)


def get_method(name: str) -> Method:
    """Return the method called ``name``, importing its plug-in if necessary."""
    return _registry.get_instance(name)


def list_methods() -> list[str]:
    """Return the sorted names of all methods, without importing any plug-in."""
    return _registry.list_names()


for _method_class in (Supervised, SelfTraining, SCDSeg, LRGCF, MeanTeacher, UAMT, CPS, BCP):
    register_method(_method_class)
