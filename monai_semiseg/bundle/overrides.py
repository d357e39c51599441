"""From an overridden ``train.json`` back to the recipe that generates it. Nothing in it is evaluated."""

from collections.abc import Iterator
from typing import Any

from monai_semiseg.bundle.config_tree import (
    MISSING,
    apply_overrides,
    get_entry,
    is_component,
    is_config_syntax,
    is_plain_data,
    join_id,
)
from monai_semiseg.bundle.configs import (
    LOCATION_IMPORTS,
    OPTIMIZER_TARGETS,
    RUNTIME_KEYS,
    build_template_config,
)
from monai_semiseg.bundle.prediction_configs import Config
from monai_semiseg.errors import UserError
from monai_semiseg.recipes.recipe import Recipe

_REASON = "Set by a bundle override."
_GENERATED_IMPORTS = (
    "$from monai_semiseg.bundle import build",
    "$from monai_semiseg.bundle import bundle_root",
    "$from monai_semiseg.engine import place",
    *LOCATION_IMPORTS,
)
_STRIDE_ID = "predict::inferer::stride"
_SIZE_DIVISOR_ID = "predict::inferer::multiple"
_RECIPE_KEYS = {
    "patch": "patch",
    "precision": "precision",
    "optimizer::params::encoder_lr": "optimizer.encoder_lr",
    "predict::inferer::mirror_axes": "inference.mirror_axes",
    "average::decay": "optimizer.ema",
    "predict::cleanup": "inference.cleanup",
    "train::batches::phases": "phases",
    "train::batches::intensity::strength": "augment.intensity",
    **{f"optimizer::{key}": f"optimizer.{key}" for key in ("lr", "momentum", "weight_decay")},
    **{f"train::schedule::{key}": f"optimizer.{key}" for key in ("warmup", "warmup_shape", "power")},
    **{f"predict::inferer::{key}": f"inference.{key}" for key in ("stride", "turns", "shifts", "zooms")},
}
"""The recipe key of each config id that does not depend on the method."""
_PREPROCESSING_KEYS = {
    "spacing": "grid.spacing",
    "size": "grid.size",
    "skip_background": "intensity.skip_background",
    "a_min": "intensity.window.0",
    "a_max": "intensity.window.1",
}


def derive_recipe(config: Config, base: Recipe, in_channels: int, num_classes: int) -> Recipe:
    """Return the recipe that generates ``config``, which is ``base``'s config with overrides.

    An override changes its recipe key where it has one. The others become ``bundle_overrides``.
    """
    base = base.model_copy(update={"bundle_overrides": {}})
    base_template = build_template_config(base, in_channels, num_classes)
    config = _clamp_stride(config)
    changed_ids, settings = [], {}
    for config_id, recipe_key in _iter_recipe_keys(base, base_template, config):
        value = get_entry(config, config_id)
        if value is not MISSING and value != get_entry(base_template, config_id) and is_plain_data(value):
            changed_ids.append(config_id)
            settings[recipe_key] = value
    for name, target in OPTIMIZER_TARGETS.items():
        if name != base.optimizer.name and get_entry(config, "optimizer::_target_") == target:
            settings["optimizer.name"] = name
    recipe = base.with_overrides(settings, reason=_REASON)

    template = build_template_config(recipe, in_channels, num_classes)
    overrides: dict[str, Any] = {}
    for key, entry in config.items():
        if key not in RUNTIME_KEYS:
            overrides.update(_iter_differences(template.get(key, MISSING), entry, key))
    for config_id in changed_ids:
        if config_id in _RECIPE_KEYS and isinstance(overrides.get(config_id), str):
            del overrides[config_id]  # The command line passes "false" as a string, which the recipe parsed.
    imports = config.get("imports", [])
    if not (isinstance(imports, list) and all(line in _GENERATED_IMPORTS for line in imports)):
        overrides["imports"] = imports
    return recipe.with_bundle_overrides(overrides | _correct_size_divisor(config, base_template, template))


def _correct_size_divisor(config: Config, base_template: Config, template: Config) -> dict[str, Any]:
    """Return an override of the inferer's size divisor, if an override of the network left it stale."""
    divisor, required_divisor = (get_entry(source, _SIZE_DIVISOR_ID) for source in (config, template))
    if not isinstance(divisor, int) or divisor != get_entry(base_template, _SIZE_DIVISOR_ID):
        return {}
    if _is_replaced(template, config, "network_def"):
        return {_SIZE_DIVISOR_ID: None}  # Sliding windows of the patch size suit any network.
    return {_SIZE_DIVISOR_ID: required_divisor} if required_divisor and divisor % required_divisor else {}


def _is_replaced(template: Config, config: Config, component_id: str) -> bool:
    target_id = join_id(component_id, "_target_")
    return get_entry(template, target_id) != get_entry(config, target_id)


def _clamp_stride(config: Config) -> Config:
    """Limit the stride to an overridden patch. Both strides give sliding windows without overlap."""
    patch, stride = config.get("patch"), get_entry(config, _STRIDE_ID)
    if not all(isinstance(sizes, list) and all(type(n) is int for n in sizes) for sizes in (patch, stride)):
        return config
    assert isinstance(patch, list)
    if len(patch) != len(stride):
        raise UserError(f"The patch {patch} and {_STRIDE_ID} {stride} must have the same number of axes.")
    return apply_overrides(config, {_STRIDE_ID: list(map(min, stride, patch, strict=True))})


def _iter_recipe_keys(recipe: Recipe, template: Config, config: Config) -> Iterator[tuple[str, str]]:
    """Yield each config id that has a key in ``recipe``, with that key."""
    yield from _RECIPE_KEYS.items()
    augment_keys = recipe.augment.model_dump().keys() - {"intensity"}
    arguments = {
        "network_def": {key: f"network.{key}" for key in recipe.network},
        "train::batches::views": {key: f"views.{key}" for key in recipe.views},
        "train::batches::spatial": {key: f"augment.{key}" for key in sorted(augment_keys)},
    }
    for name, settings in recipe.terms.items():
        arguments[f"terms::{name}"] = {key: f"terms.{name}.{key}" for key in settings}
    for index in range(len(template["preprocessing"]["transforms"])):
        arguments[f"preprocessing::transforms::{index}"] = _PREPROCESSING_KEYS
    for component_id, recipe_keys in arguments.items():
        component = get_entry(template, component_id)
        if is_component(component) and not _is_replaced(template, config, component_id):
            for argument, recipe_key in recipe_keys.items():
                if argument in component:
                    yield join_id(component_id, argument), recipe_key


def _iter_differences(expected: Any, actual: Any, config_id: str) -> Iterator[tuple[str, Any]]:
    """Yield the smallest overrides that turn the template's ``expected`` entry into ``actual``."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        # How a component refers to others is the template's choice, and differs between formats.
        has_every_setting = all(key in actual or is_config_syntax(value) for key, value in expected.items())
        if has_every_setting and expected.get("_target_") == actual.get("_target_"):
            for key, value in actual.items():
                if key in expected or value != "@job":
                    yield from _iter_differences(expected.get(key, MISSING), value, join_id(config_id, key))
            return
    is_component_list = isinstance(expected, list) and any(map(is_component, expected))
    if is_component_list and isinstance(actual, list) and len(expected) == len(actual):
        for index, component in enumerate(actual):
            yield from _iter_differences(expected[index], component, join_id(config_id, index))
        return
    if expected != actual:
        yield config_id, actual
