"""nnU-Net v2 on a CPU, with a time budget: ``python -m benchmarks.nnunet DATASET RUN MINUTES``.

It trains on the labeled cases with its own plan, network, augmentation and optimizer, and writes the test
cases' masks to ``RUN/masks``. Its learning rate decays over ``MINUTES``, all of which go to training steps.
"""

import json
import math
import os
import sys
import time
from pathlib import Path

import nibabel as nib
import numpy as np
import torch

from monai_semiseg.dataset import Dataset
from monai_semiseg.dataset.fingerprint import should_train_2d

_DATASET_NAME = "Dataset001_Benchmark"
_MAX_MIRRORED_VOXELS = 1_000_000
"""Above this patch size, test-time mirroring takes a CPU several minutes for each scan."""


def export_dataset(dataset: Dataset, raw_dir: Path) -> None:
    """Write the labeled cases and the test images in nnU-Net's layout."""
    for directory in ("imagesTr", "labelsTr", "imagesTs"):
        (raw_dir / directory).mkdir(parents=True, exist_ok=True)
    for directory, cases in (("imagesTr", dataset.training), ("imagesTs", dataset.test)):
        for case in cases:
            scan = dataset.read_image(case)
            arrays = {
                f"{directory}/{case.name}_{index:04}": channel.astype(np.float32)
                for index, channel in enumerate(scan.data)
            }
            if directory == "imagesTr":
                arrays[f"labelsTr/{case.name}"] = dataset.read_label(case)
            for name, array in arrays.items():
                nib.save(nib.Nifti1Image(array, scan.grid.affine), raw_dir / f"{name}.nii.gz")
    description = {
        "channel_names": dict(enumerate(dataset.modalities)),
        "labels": {label_class.name: index for index, label_class in enumerate(dataset.classes)},
        "numTraining": len(dataset.training),
        "file_ending": ".nii.gz",
    }
    (raw_dir / "dataset.json").write_text(json.dumps(description), encoding="utf-8")


def train_and_predict(dataset: Dataset, run_dir: Path, minutes: float) -> None:
    # nnU-Net takes its directories from the environment.
    os.environ |= {f"nnUNet_{name}": str(run_dir / name) for name in ("raw", "preprocessed", "results")}
    os.environ |= {"nnUNet_def_n_proc": str(torch.get_num_threads())}
    from nnunetv2.experiment_planning import plan_and_preprocess_api as planning
    from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor
    from nnunetv2.run.run_training import get_trainer_from_args

    raw_dir, cpu = run_dir / "raw" / _DATASET_NAME, torch.device("cpu")
    configuration = "2d" if should_train_2d(dataset) else "3d_fullres"
    export_dataset(dataset, raw_dir)
    planning.extract_fingerprints([1], num_processes=1)
    planning.preprocess([1], planning.plan_experiments([1]), [configuration], [1])

    os.environ |= {"nnUNet_n_proc_DA": "0"}  # Augmenting workers would contend with training for the cores.
    trainer = get_trainer_from_args(_DATASET_NAME, configuration, "all", device=cpu)
    trainer.on_train_start()
    trainer.network.train()
    start, step_count = time.monotonic(), 0
    while (progress := (time.monotonic() - start) / 60 / minutes) < 1:
        trainer.lr_scheduler.step(progress * trainer.num_epochs)
        trainer.train_step(next(trainer.dataloader_train))
        step_count += 1
    summary = (configuration, step_count, round(time.monotonic() - start))
    trainer.on_train_end()

    predictor = nnUNetPredictor(
        use_mirroring=math.prod(trainer.configuration_manager.patch_size) <= _MAX_MIRRORED_VOXELS,
        device=cpu,
        perform_everything_on_device=False,
        allow_tqdm=False,
    )
    predictor.initialize_from_trained_model_folder(trainer.output_folder_base, ("all",))
    (run_dir / "masks").mkdir(exist_ok=True)
    predictor.predict_from_files_sequential(str(raw_dir / "imagesTs"), str(run_dir / "masks"))
    (run_dir / "trained.json").write_text(json.dumps(summary), encoding="utf-8")


if __name__ == "__main__":
    train_and_predict(Dataset.open(sys.argv[1]), Path(sys.argv[2]).resolve(), float(sys.argv[3]))
