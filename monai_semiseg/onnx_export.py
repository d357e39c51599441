"""``semiseg export``: a run's network as ONNX, and a JSON description of its inputs and outputs."""

import logging
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from monai_semiseg.bundle.run_loader import LoadedRun, load_run
from monai_semiseg.errors import UserError
from monai_semiseg.files import write_atomically, write_json
from monai_semiseg.runs import Run

_TRANSFORM_DESCRIPTIONS = {
    "ScaleIntensityRanged": "Clip to a_min..a_max and map that range linearly to b_min..b_max.",
    "ToWorkingGridd": (
        "Reorder and flip the axes to lie nearest RAS (a 2D image is width, height); with slices, put the "
        "axis across the slices last. Resize the same box, linearly with anti-aliasing, to this spacing in "
        "mm (null keeps the scan's own), or the first two axes to this size."
    ),
    "ZScored": (
        "For each channel of the whole scan: clip at the 99.9th percentile, subtract the mean and divide by "
        "the standard deviation. With skip_background, measure only the voxels above the lowest value."
    ),
}


class _SoftmaxNetwork(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, image: Tensor) -> Tensor:
        return self.network(image).softmax(1)


def _build_description(loaded: LoadedRun, shape: list[int]) -> dict[str, Any]:
    steps = []
    for entry in loaded.config["preprocessing"]["transforms"][1:]:
        name = entry["_target_"].rpartition(".")[2]
        internal_keys = ("_target_", "keys", "allow_missing_keys", "label_detail")
        settings = {key: value for key, value in entry.items() if key not in internal_keys}
        steps.append(
            {"transform": entry["_target_"], **settings, "meaning": _TRANSFORM_DESCRIPTIONS.get(name)}
        )
    classes = loaded.record.classes
    return {
        "intended_use": "Research only. Not for diagnosis or treatment.",
        "preprocessing": steps,
        "input": {"name": "image", "type": "float32", "shape": ["batch", *shape]},
        "output": {"name": "probabilities", "type": "float32", "shape": ["batch", len(classes), *shape[1:]]},
        "postprocessing": (
            "Pad with zeros and average overlapping windows of the input's shape; with two spatial axes, "
            "slice by slice. Resize the probabilities to the scan's grid, and take the most probable class."
        ),
        "classes": [entry.model_dump(include={"name", "value"}) for entry in classes],
    }


def export(run: Run | Path | str, out: Path | str, *, allow_custom_code: bool = False) -> Path:
    """Write ``out``, a ``.onnx`` file from patches to probabilities, and a ``.json`` of the same name.

    Args:
        allow_custom_code: whether the run may import and execute components from other packages.
    """
    loaded, out = load_run(run, allow_custom_code=allow_custom_code), Path(out)
    if not find_spec("onnxscript"):
        raise UserError('Export needs the onnx extra. In the project directory: pip install ".[onnx]"')
    if out.suffix != ".onnx":
        raise UserError(f"{out} does not end in .onnx. Give --out a name such as model.onnx.")
    for path in filter(Path.exists, (out, out.with_suffix(".json"))):
        raise UserError(f"{path} exists, so it is not overwritten.\nDelete it, or choose another name.")
    model = _SoftmaxNetwork(loaded.network).eval()
    shape = [loaded.record.in_channels, *loaded.config["patch"]]
    example = torch.zeros(2, *shape)
    # The exporter warns about each missing torchvision operator, which these networks do not use.
    logging.getLogger("torch.onnx._internal.exporter._registration").setLevel(logging.ERROR)
    with torch.no_grad():
        model(example)  # Caches the attention window layout, which becomes constants in the graph.
        program = torch.onnx.export(
            model,
            (example,),
            input_names=["image"],
            output_names=["probabilities"],
            dynamic_shapes=({0: "batch"},),
            verbose=False,
        )
    assert program is not None
    with write_atomically(out) as temporary_path:
        program.save(temporary_path, external_data=False)
    write_json(out.with_suffix(".json"), _build_description(loaded, shape))
    return out
