"""Writes the papers' recipes as the bundles in ``bundles/``: ``make bundles``."""

import shutil
from pathlib import Path

from monai_semiseg.bundle.configs import build_train_config
from monai_semiseg.bundle.writer import build_metadata, write_bundle
from monai_semiseg.recipes.presets import PRESETS
from monai_semiseg.recipes.recipe import TrainingDuration

_TESTED_VERSIONS = {"monai": "1.6.2", "torch": "2.15.0", "numpy": "2.6.0"}


def write_preset_bundles(output_dir: Path, license_file: Path) -> None:
    for name, preset in PRESETS.items():
        recipe, dataset_dir = preset.recipe, f"data/{preset.converter}"
        duration = TrainingDuration(steps=preset.steps)
        train_config = build_train_config(
            recipe, duration, preset.channels, len(preset.classes), dataset_dir, f"runs/{name}"
        )
        metadata = build_metadata(
            recipe, preset.description, [preset.modality] * preset.channels, preset.classes, _TESTED_VERSIONS
        )
        preparation = f"semiseg-prep {preset.converter} SOURCE --out {dataset_dir} --labeled {preset.labeled}"
        metadata |= {"name": name, "units": "voxel", "preparation": preparation}
        write_bundle(output_dir / name, train_config, metadata)
        shutil.copyfile(license_file, output_dir / name / "LICENSE")


if __name__ == "__main__":
    write_preset_bundles(Path("bundles"), Path("LICENSE"))
