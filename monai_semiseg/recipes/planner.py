"""Plans a recipe: the rules of ``rules.py``, then the backbone's changes, then the method's."""

from collections.abc import Callable
from dataclasses import replace

from monai_semiseg.dataset import Dataset
from monai_semiseg.dataset.fingerprint import Fingerprint, compute_fingerprint, should_train_2d
from monai_semiseg.errors import UserError
from monai_semiseg.recipes.backbones import DEFAULT_BACKBONE, Backbone, get_backbone
from monai_semiseg.recipes.budget import Choice, ComputeBudget
from monai_semiseg.recipes.method_selection import AUTO, choose_method, describe_unlabeled_use
from monai_semiseg.recipes.methods import AUTO_METHODS, Method, get_method
from monai_semiseg.recipes.recipe import Recipe
from monai_semiseg.recipes.rules import RULES, choose_patch_size
from monai_semiseg.recipes.spacing_check import validate_case_spacings

_MIN_MEMORY_CHECKED_SCALE = 2.0
"""Up to this scale a step fits in any machine's memory."""
_MEMORY_REDUCTION_FACTOR = 0.75


def plan_recipe(
    dataset: Dataset,
    method: Method,
    core_minutes: float,
    fits_in_memory: Callable[[Recipe], bool] = lambda _: True,
    backbone: str | None = None,
) -> Recipe:
    """Plan ``method`` for ``dataset``, with the reason for each choice in the recipe's ``reasons``.

    Args:
        core_minutes: the budget, in minutes of one CPU core that supports bfloat16.
        fits_in_memory: whether a training step of a recipe fits in the device's memory.
        backbone: the name of the backbone; by default, the V-Net.
    """
    planned_backbone = method.validate_backbone(backbone) if backbone else get_backbone(DEFAULT_BACKBONE)
    spatial_dims = choose_spatial_dims(dataset, method, planned_backbone)
    fingerprint = compute_fingerprint(dataset, is_2d=spatial_dims.value == 2)
    cost = method.cost * planned_backbone.cost
    budget = ComputeBudget.from_core_minutes(spatial_dims.value, core_minutes, cost)
    recipe = build_recipe(fingerprint, budget, method, planned_backbone)
    memory_reason = ""
    while budget.scale > _MIN_MEMORY_CHECKED_SCALE and not fits_in_memory(recipe):
        budget = replace(budget, scale=budget.scale * _MEMORY_REDUCTION_FACTOR)
        recipe = build_recipe(fingerprint, budget, method, planned_backbone)
        memory_reason = " The device's memory limits that budget."
    validate_case_spacings(dataset, recipe)
    return recipe.with_reasons({"patch": f"{spatial_dims.reason} {recipe.reasons['patch']}{memory_reason}"})


def choose_spatial_dims(dataset: Dataset, method: Method, backbone: Backbone) -> Choice[int]:
    """Choose between a 2D and a 3D network, among those that ``method`` and ``backbone`` support."""
    supported = [dims for dims in method.spatial_dims if dims in backbone.spatial_dims]
    if dataset.has_2d_images:
        supported = [dims for dims in supported if dims == 2]
    if not supported:
        data_kind = "2D images" if dataset.has_2d_images else "volumes"
        raise UserError(
            f"The method {method.name} (spatial_dims {list(method.spatial_dims)}) cannot train the backbone "
            f"{backbone.name} (spatial_dims {list(backbone.spatial_dims)}) on the {data_kind} of "
            f"{dataset.root}.\nChoose another --backbone or --method."
        )
    if dataset.has_2d_images:
        return Choice(2, "2D, because the cases are 2D images.")
    if len(supported) == 1:
        owner = method if len(method.spatial_dims) == 1 else backbone
        return Choice(supported[0], f"{supported[0]}D, the only form of '{owner.name}'.")
    if should_train_2d(dataset):
        return Choice(2, "2D, because most scans are anisotropic or have fewer than 4 slices.")
    return Choice(3, "3D, because most scans are nearly isotropic.")


def build_recipe(
    fingerprint: Fingerprint, budget: ComputeBudget, method: Method, backbone: Backbone
) -> Recipe:
    """Apply each rule, and let ``backbone`` and then ``method`` adapt the result."""
    network = backbone.plan_network(fingerprint, budget)
    budget = replace(budget, size_divisor=backbone.get_size_divisor(network.value))
    recipe = Recipe(method=method.name, backbone=None, patch=choose_patch_size(fingerprint, budget).value)
    for key, rule in RULES.items():
        choice = rule(fingerprint, budget)
        recipe = recipe.with_overrides({key: choice.value}, choice.reason)
    if method.supports_backbone(backbone.name):  # Otherwise its own network uses only the size divisor.
        recipe = recipe.model_copy(update={"backbone": backbone.name})
        recipe = recipe.with_overrides({"network": network.value}, network.reason)
        recipe = backbone.adapt_recipe(recipe, fingerprint, budget)
    return method.adapt_recipe(recipe, fingerprint, budget)


def can_fine_tune(earlier: Recipe, method_name: str) -> bool:
    """Return whether a run of ``earlier`` can initialize ``method_name``, which may be ``auto``."""
    if method_name in (AUTO, earlier.method):
        return True
    method = get_method(method_name)
    return (
        earlier.method in AUTO_METHODS
        and earlier.backbone is not None
        and earlier.spatial_dims in method.spatial_dims
        and method.contains_backbone
        and method.supports_backbone(earlier.backbone)
        and (not method.requires_dropout or get_backbone(earlier.backbone).supports_dropout)
    )


def plan_fine_tuning(
    dataset: Dataset, earlier: Recipe, method_name: str, core_minutes: float, backbone: str | None = None
) -> Recipe:
    """Return the recipe of a run that ``--init`` starts from a run of the ``earlier`` recipe.

    It keeps the backbone, the target spacing, the augmentation and the optimizer.
    """
    earlier_network = f"the backbone {earlier.backbone}" if earlier.backbone else "its own network"
    if backbone not in (None, earlier.backbone):
        raise UserError(
            f"--init keeps the network of its run, which has {earlier_network}, not --backbone {backbone}.\n"
            "Omit --backbone or --init."
        )
    if not can_fine_tune(earlier, method_name):
        raise UserError(
            f"--init names a run of {earlier.method} with {earlier_network}, whose weights cannot initialize "
            f"--method {method_name}.\nOmit --method."
        )
    validate_case_spacings(dataset, earlier)
    if method_name == AUTO and earlier.method not in AUTO_METHODS:
        unlabeled_use = describe_unlabeled_use(dataset, get_method(earlier.method))
        reason = f"auto kept '{earlier.method}', the method of the --init run. {unlabeled_use}"
        return earlier.with_reasons({"method": reason})
    method = choose_method(dataset, method_name, core_minutes)
    recipe = earlier if method.value.name == earlier.method else replan_recipe(dataset, method.value, earlier)
    return recipe.with_reasons({"method": method.reason})


def replan_recipe(dataset: Dataset, method: Method, earlier: Recipe) -> Recipe:
    """Return ``earlier``, which has one of the ``AUTO_METHODS``, adapted to ``method``."""
    supervised = earlier.model_copy(
        update={
            "method": method.name,
            "terms": {},
            "views": {},
            "phases": earlier.phases[:1],
            "reasons": _drop_keys(earlier.reasons, ("method", "terms", "views", "phases")),
            "bundle_overrides": _drop_keys(earlier.bundle_overrides, ("terms", "train::batches")),
        }
    )
    fingerprint = compute_fingerprint(dataset, is_2d=earlier.spatial_dims == 2)
    return method.adapt_recipe(supervised, fingerprint, ComputeBudget(earlier.spatial_dims))


def _drop_keys(texts: dict[str, str], prefixes: tuple[str, ...]) -> dict[str, str]:
    return {key: text for key, text in texts.items() if not key.startswith(prefixes)}
