"""The rule that selects a pretrained transformer for 2D images when no ``--backbone`` is named."""

from collections.abc import Iterable

from monai_semiseg.dataset import Dataset
from monai_semiseg.dataset.fingerprint import compute_fingerprint
from monai_semiseg.errors import UserError
from monai_semiseg.pretrained import fetch_weights
from monai_semiseg.recipes.backbones.pretrained import DINOV2_IMAGE_SIZE, DINOv2Backbone
from monai_semiseg.recipes.budget import Choice
from monai_semiseg.recipes.method_selection import AUTO
from monai_semiseg.recipes.methods import LRGCF

_MIN_CORE_MINUTES = 4.0
_MAX_ASPECT_RATIO = 2.0
_MIN_STRUCTURE_PIXELS = 6.0
"""The size of the thinnest class and of small components, in pixels of the transformer's input."""
_NETWORK_SETTINGS = ("network", "patch", "grid")
"""Settings whose values suit only the network that they were written for."""
_METHOD_SETTINGS = ("views", "terms", "phases", "optimizer")


def choose_backbone(
    dataset: Dataset, method_name: str, core_minutes: float, setting_keys: Iterable[str] = ()
) -> Choice[str | None] | None:
    """Return whether DINOv2 replaces the default network, or ``None`` where it is no candidate.

    Args:
        method_name: the ``--method`` option, which may be ``auto``.
        setting_keys: the keys of the ``--set`` options.
    """
    if not dataset.has_2d_images or method_name not in (AUTO, LRGCF.name):
        return None
    name = DINOv2Backbone.name
    if obstacle := _find_transformer_obstacle(dataset, method_name, core_minutes, setting_keys):
        return Choice(None, f"Not '{name}', because {obstacle}. Pass --backbone {name} to require it.")
    return Choice(name, f"'{name}', because a pretrained transformer learns 2D images from fewer labels.")


def _find_transformer_obstacle(
    dataset: Dataset, method_name: str, core_minutes: float, setting_keys: Iterable[str]
) -> str | None:
    """Return why the transformer is not used, or ``None`` if it is. The download is checked last."""
    specific_settings = _NETWORK_SETTINGS + (_METHOD_SETTINGS if method_name == AUTO else ())
    for key in setting_keys:
        if key.startswith(specific_settings):
            return f"--set {key} applies to the default network"
    if method_name == AUTO and core_minutes < _MIN_CORE_MINUTES:
        return f"the budget is {core_minutes:.3g} core-minutes, and it needs {_MIN_CORE_MINUTES:g}"
    if dataset.channels not in (1, 3):
        return f"the images have {dataset.channels} channels, and it was pretrained on 1 or 3"

    fingerprint = compute_fingerprint(dataset, is_2d=True)
    short_side, long_side = sorted(fingerprint.extent[:2])
    if long_side > _MAX_ASPECT_RATIO * short_side:
        return f"the images' aspect ratio is {long_side / short_side:.2g} (maximum {_MAX_ASPECT_RATIO:g})"
    scale_factor = DINOV2_IMAGE_SIZE / (short_side * long_side) ** 0.5
    structure_pixels = scale_factor * min(fingerprint.thickness, fingerprint.component_diameter)
    if structure_pixels < _MIN_STRUCTURE_PIXELS:
        return (
            f"the smallest structures would span {structure_pixels:.2g} pixels of its input "
            f"(minimum {_MIN_STRUCTURE_PIXELS:g})"
        )
    try:
        fetch_weights(DINOv2Backbone.pretrained)
    except UserError:
        return f"its weights, {DINOv2Backbone.pretrained}, could not be downloaded from huggingface.co"
    return None
