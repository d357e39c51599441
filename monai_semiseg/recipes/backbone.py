"""The base class of backbones: the segmentation networks that single-network methods train."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from monai_semiseg.errors import UserError
from monai_semiseg.recipes.budget import Choice, ComputeBudget
from monai_semiseg.recipes.components import Target, make_component
from monai_semiseg.recipes.recipe import Arguments, Recipe

if TYPE_CHECKING:
    from monai_semiseg.dataset.fingerprint import Fingerprint


class FeatureMap(NamedTuple):
    """A feature map of a network: the output of the submodule named ``module``."""

    module: str
    channels: int
    stride: int
    """The input size divided by the feature map's size, along each axis."""


class Backbone(ABC):
    """Describes a network to the planner and to the methods, without importing it.

    To add a backbone, subclass this, and decorate the class with ``register_backbone`` or list it in the
    entry point group ``monai_semiseg.backbones``.
    """

    name: ClassVar[str]
    network_class: ClassVar[Target]
    """Takes ``spatial_dims``, ``in_channels``, ``out_channels`` and the recipe's ``network`` as keyword
    arguments, and maps ``(B, in_channels, *spatial)`` to logits ``(B, out_channels, *spatial)``."""
    cost: ClassVar[float] = 1.0
    """The time of a planned training step, relative to the V-Net's on the same patch."""
    spatial_dims: ClassVar[tuple[int, ...]] = (2, 3)
    supports_dropout: ClassVar[bool] = False
    """Whether the network takes a ``dropout`` probability."""
    supports_any_size: ClassVar[bool] = True
    """Whether the network predicts well on inputs larger than the patch. If not, a sliding window is used."""

    @abstractmethod
    def plan_network(self, fingerprint: Fingerprint, budget: ComputeBudget) -> Choice[Arguments]:
        """Return the recipe's ``network`` arguments. ``--set network.KEY=VALUE`` accepts these keys."""

    @abstractmethod
    def get_size_divisor(self, network: Arguments) -> int:
        """Return the number that must divide the input size along each axis."""

    @abstractmethod
    def list_feature_maps(self, network: Arguments) -> list[FeatureMap]:
        """Return the decoder's feature maps, finest first, and then the bottleneck."""

    def adapt_recipe(self, recipe: Recipe, fingerprint: Fingerprint, budget: ComputeBudget) -> Recipe:
        """Return the planned supervised ``recipe`` with this backbone's changes, such as a learning rate."""
        return recipe

    def build_component(self, recipe: Recipe) -> Arguments:
        """Return the config entry of the network that ``recipe`` describes."""
        self.validate_patch(recipe)
        return make_component(self.network_class, **{"spatial_dims": recipe.spatial_dims} | recipe.network)

    def validate_patch(self, recipe: Recipe) -> None:
        """Raise ``UserError`` unless the network takes inputs of the recipe's patch size."""
        patch = list(recipe.patch)
        if recipe.spatial_dims not in self.spatial_dims:
            raise UserError(f"The backbone {self.name} does not take {len(patch)}D patches, such as {patch}.")
        size_divisor = self.get_size_divisor(recipe.network)
        if any(size % size_divisor for size in patch):
            raise UserError(
                f"Each size in the patch {patch} must be a multiple of {size_divisor}, "
                f"the size divisor of this {self.name}."
            )


def get_level_values(network: Arguments, key: str, min_length: int = 2) -> list[int]:
    """Return ``network[key]``, after validating that it is a list with one integer per resolution level."""
    values = network.get(key)
    is_valid = isinstance(values, list | tuple) and all(isinstance(value, int) for value in values)
    if not is_valid or len(values or ()) < min_length:
        raise UserError(f"network.{key} must be a list of at least {min_length} integers, not {values!r}.")
    return list(values or ())
