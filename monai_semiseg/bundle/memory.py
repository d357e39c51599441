"""Estimates whether a recipe's training step fits in a device's memory, without running a step."""

import psutil
import torch
from monai.bundle import ConfigParser
from torch import Tensor

from monai_semiseg.engine.precision import get_autocast_dtype
from monai_semiseg.recipes.methods import get_method
from monai_semiseg.recipes.recipe import Recipe

_PARAMETER_COPIES = 5
"""The parameters, their gradients, their EMA and the optimizer's state."""
_LOGIT_COPIES = 6
_USABLE_MEMORY_FRACTION = 0.5
"""The remainder is for the backward pass's temporary tensors, library workspaces and the system."""


def estimate_step_bytes(recipe: Recipe, channels: int, classes: int, dtype: torch.dtype) -> int:
    """Return the bytes that the largest step holds for its backward pass, counted on the ``meta`` device."""
    method = get_method(recipe.method)
    recipe = method.apply_ablation(recipe)
    components = method.build_components(recipe)
    parser = ConfigParser(
        {
            "patch": list(recipe.patch),
            "network": {"in_channels": channels, "out_channels": classes} | components.network,
            "batch_transform": components.batch_transform,
        }
    )
    batch_size, labeled_count = max(
        (phase.labeled + (phase.unlabeled if components.uses_unlabeled else 0), phase.labeled)
        for phase in recipe.phases
    )
    storage_bytes: dict[int, int] = {}

    def record_storage(tensor: Tensor) -> Tensor:
        storage = tensor.untyped_storage()
        autocast_ratio = dtype.itemsize / torch.float32.itemsize if tensor.is_floating_point() else 1
        storage_bytes[storage._cdata] = int(storage.nbytes() * autocast_ratio)
        return tensor

    # Some constructors, such as SwinUNETR's, read tensor values, so they cannot run on the meta device.
    with torch.random.fork_rng(devices=[]):
        network = parser.get_parsed_content("network").to("meta")
    with torch.device("meta"):
        batch = {
            "image": torch.empty(batch_size, channels, *recipe.patch),
            "label": torch.empty(labeled_count, 1, *recipe.patch, dtype=torch.uint8),
        }
    if batch_transform := parser.get_parsed_content("batch_transform"):
        batch = batch_transform(batch)
    with torch.autograd.graph.saved_tensors_hooks(record_storage, lambda tensor: tensor):
        network(batch["image"])
    parameter_count = sum(parameter.numel() for parameter in network.parameters())
    logit_count = batch["image"][:, 0].numel() * classes
    float32_count = _PARAMETER_COPIES * parameter_count + _LOGIT_COPIES * logit_count
    return sum(storage_bytes.values()) + torch.float32.itemsize * float32_count


def fits_in_memory(recipe: Recipe, channels: int, classes: int, device: torch.device) -> bool:
    """Compare with the device's total memory, so that a plan does not depend on other processes."""
    if device.type == "cuda":
        total_bytes = torch.cuda.get_device_properties(device).total_memory
    else:
        total_bytes = psutil.virtual_memory().total
    step_bytes = estimate_step_bytes(recipe, channels, classes, get_autocast_dtype(device))
    return step_bytes <= _USABLE_MEMORY_FRACTION * total_bytes
