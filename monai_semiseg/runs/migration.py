"""Reading a format-1 ``run.json``, which left some facts to the run's other files."""

import hashlib
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from monai_semiseg.dataset import Dataset
from monai_semiseg.errors import UserError
from monai_semiseg.runs.privacy import remove_absolute_paths
from monai_semiseg.runs.record import RunRecord

_RENAMED_FIELDS = {
    "habits": "class_statistics",
    "is_pictures": "has_2d_images",
    "learnt_from": "training_image_hashes",
    "usual_doubt": "median_uncertainty",
}
_PARTIAL_SCORE_NOTE = re.compile(rb"Only (\d{1,9}) of (\d{1,9}) cases are scored")


def migrate_format_1(content: dict[str, Any], train_config: dict[str, Any], report: Path) -> RunRecord:
    """Return the record of a format-1 run.

    Args:
        content: the parsed ``run.json``.
        train_config: the parsed ``configs/train.json``, of which only plain values are read.
        report: the run's ``report.html``, which alone says whether every held-out case was scored.
    """
    fields = {_RENAMED_FIELDS.get(key, key): value for key, value in content.items()}
    fields |= {key: train_config.get(key) for key in ("max_steps", "minutes", "fold")}
    fields["started_in_format_1"] = True
    network = train_config.get("network_def")
    fields["in_channels"] = network.get("in_channels") if isinstance(network, dict) else None
    fields["input_paths"] = {"dataset": train_config.get("dataset_dir")}
    fields["run_id"] = fields["patient_salt"] = hashlib.sha256(repr(content).encode()).hexdigest()[:32]
    # Only a shipped bundle starts a run without a request, and those score in voxels.
    fields["units"] = "mm" if content.get("request") else "voxel"
    if report.is_file() and (note := _PARTIAL_SCORE_NOTE.search(report.read_bytes())):
        fields |= {"scores": [], "unscored_case_count": int(note[2]) - int(note[1])}
    if isinstance(request := content.get("request"), dict):
        init = request.get("init") and Path(str(request["init"])).name
        fields["request"] = remove_absolute_paths(request) | {"init": init}
    record = RunRecord.model_validate(fields)

    # Format 1 stored no patient ids. The dataset has them, if it still exists.
    with suppress(UserError, OSError):
        manifest = Dataset.open(record.input_paths["dataset"]).manifest
        labeled = [case for _, case in manifest.iter_cases() if record.was_trained_on(case)]
        record = record.with_training_cases(labeled, ())
    return record
