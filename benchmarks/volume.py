"""The inference time of one volume of LA's size: ``python -m benchmarks.volume [DEVICE]``."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from benchmarks import synthetic
from benchmarks.timing import time_alternately
from monai_semiseg import load_predictor, train
from monai_semiseg.dataset import Dataset


def time_inference(method: str, dataset_dir: Path, run_dir: Path, device: str) -> float:
    """Return the seconds from a preprocessed image in host memory to probabilities in host memory."""
    predictor = load_predictor(
        train(dataset_dir, run_dir, method=method, steps=2, device=device), device=device
    )
    image_path = dataset_dir / Dataset.open(dataset_dir).training[0].image
    image = predictor.preprocessing({"image": image_path})["image"].as_tensor()[None]

    @torch.no_grad()
    def infer_probabilities() -> torch.Tensor:
        return predictor.inferer(image.to(device), predictor.model.network).cpu()

    return time_alternately(9, inference=infer_probabilities)["inference"]


if __name__ == "__main__":
    device = sys.argv[1] if sys.argv[1:] else "cpu"
    with TemporaryDirectory() as directory:
        dataset_dir = synthetic.make_dataset(Path(directory, "data"), synthetic.LA)
        for method in ("supervised", "scdseg"):
            seconds = time_inference(method, dataset_dir, Path(directory, method), device)
            print(f"Predicting with {method}: {seconds:.3f} s a volume", flush=True)
