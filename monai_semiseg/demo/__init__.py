"""``semiseg demo``: dataset, training, prediction and evaluation on synthetic phantoms."""

from functools import partial
from pathlib import Path

from monai_semiseg.dataset import NewCase, Split, create_dataset
from monai_semiseg.demo.phantoms import CLASSES, make_phantom
from monai_semiseg.evaluation.evaluate import evaluate
from monai_semiseg.evaluation.results import Evaluation
from monai_semiseg.prediction import predict
from monai_semiseg.training import train

_SPLITS: list[Split] = [*["training"] * 3, *["unlabeled"] * 17, *["test"] * 6]  # type: ignore[list-item]


def run_demo(output_dir: Path, minutes: float = 1.5) -> tuple[Path, Evaluation]:
    """Return the report of an SCD-Seg run with three labeled phantoms, and its scores on six new ones."""
    cases = [
        NewCase(f"phantom{seed:02d}", split, partial(make_phantom, seed))
        for seed, split in enumerate(_SPLITS)
    ]
    dataset_dir = create_dataset(output_dir / "data", "phantoms", cases, classes=CLASSES, made_by="demo").root
    run = train(dataset_dir, output_dir / "run", method="scdseg", minutes=minutes)
    predict(run, dataset_dir / "imagesTs", output_dir / "masks")
    return run.report, evaluate(output_dir / "masks", dataset_dir / "labelsTs", output_dir / "metrics.csv")
