"""MONAI Label's inference task."""

import tempfile
import uuid
from pathlib import Path
from typing import Any

import numpy as np
from monailabel.interfaces.tasks.infer_v2 import InferTask, InferType

from monai_semiseg.errors import UserError
from monai_semiseg.inference import Predictor
from monai_semiseg.inference.quality import compute_quality_flags, compute_uncertainty
from monai_semiseg.io import LabelClass, Scan, get_mask_path, write_mask
from monai_semiseg.io.formats import get_suffix
from monai_semiseg.label.model_loader import ModelLoader
from monai_semiseg.label.workspace import Workspace
from monai_semiseg.provenance import OutputManifest, compute_source_hash, make_header_description

_RESULT_EXTENSIONS = (".nii.gz", ".nii", ".nrrd")


class InferenceTask(InferTask):
    """Predicts with the served model. ``labels`` maps each foreground class name to its class index."""

    def __init__(self, workspace: Workspace, labels: dict[str, int], loader: ModelLoader) -> None:
        super().__init__(InferType.SEGMENTATION, labels, 3, "The served monai-semiseg model")
        self.workspace = workspace
        self.loader = loader

    def load_predictor(self) -> Predictor | None:
        run = self.workspace.get_served_run()
        return self.loader.load(run) if run else None

    def is_valid(self) -> bool:
        return self.workspace.get_served_run() is not None

    def info(self) -> dict[str, Any]:
        info, run = super().info(), self.workspace.get_served_run()
        if run and run.read_finished_record().has_2d_images:
            info["dimension"] = 2
        if last_round := self.workspace.read_state().last_round:
            info["description"] += f". {last_round.format_message()}"  # 3D Slicer shows it as a tooltip.
        return info

    def __call__(self, request: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        if not (predictor := self.load_predictor()):
            raise UserError("There is no model yet. Submit a few labels and train.")
        item, record = predictor(request["image"]), predictor.record
        scan, label_map = item["scan"], item["pred"][0].numpy()
        mask_path = _write_result(label_map, scan, record.classes, request.get("result_extension"))
        uncertainty = compute_uncertainty(item["probabilities"])
        flags = {
            name: compute_quality_flags(record, index, label_map == index, scan, uncertainty)
            for name, index in self.labels.items()
        }
        return str(mask_path), {"label_names": self.labels, "run": predictor.run.root.name, "check": flags}


def _write_result(
    label_map: np.ndarray, scan: Scan, classes: list[LabelClass], extension: str | None
) -> Path:
    """Write class indices to a temporary file, and record it as a prediction so that no copy is a label."""
    output_dir = Path(tempfile.gettempdir())  # The server's private directory.
    if extension not in _RESULT_EXTENSIONS:
        extension = get_suffix(get_mask_path(scan.source, output_dir))
    path = output_dir / f"{uuid.uuid4().hex}{extension}"
    class_table = [
        LabelClass(name=label_class.name, value=index) for index, label_class in enumerate(classes)
    ]
    source_hash = compute_source_hash(scan.source.paths, scan.source.frames)
    with OutputManifest(output_dir).write_output(path, source=source_hash) as temporary_path:
        write_mask(
            label_map, scan, temporary_path, class_table, description=make_header_description(source_hash)
        )
    return path
