"""ISIC 2018, task 1: skin lesions in dermoscopy images."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from data_prep.converters.benchmark import Benchmark, make_class_table
from data_prep.converters.loading import binarize_label, list_matching_files, load_pair, make_not_found_error
from monai_semiseg.dataset import CaseData, NewCase, Split

_HELD_OUT_DIRECTORIES: dict[str, Split] = {"_test_": "test", "_validation_": "validation"}


def find_cases(source: Path, max_width: int) -> Benchmark:
    """Find ``*_Input/*.jpg`` with ``*_GroundTruth/*_segmentation.png``. A ``max_width`` of 0 is no limit."""
    labels = {
        path.stem.removesuffix("_segmentation"): path
        for path in list_matching_files(source, "*_segmentation.png")
    }
    cases = []
    for path in list_matching_files(source, "*_Input/*.jpg"):
        label = labels.get(path.stem)
        split: Split = "training" if label else "unlabeled"
        for word, held_out_split in _HELD_OUT_DIRECTORIES.items():
            if word in path.parent.name.casefold():
                split = held_out_split
        cases.append(NewCase(path.stem, split, partial(_load_resized, path, label, max_width)))
    if not cases:
        raise make_not_found_error(source, "ISIC2018_Task1-2_Training_Input/*.jpg")
    return Benchmark("isic", cases, make_class_table("lesion"), ["RGB"])


def _load_resized(image: Path, label: Path | None, max_width: int) -> CaseData:
    data = binarize_label(load_pair(image, label))
    width, height, _ = data.grid.shape
    if not max_width or width <= max_width:
        return data
    shape = (max_width, max(round(height * max_width / width), 1))

    def resize_plane(plane: np.ndarray) -> np.ndarray:
        plane_image = Image.fromarray(plane[..., 0].T.astype(np.float32))
        return (
            np.asarray(plane_image.resize(shape, Image.Resampling.BOX)).round().T[..., None].astype(np.uint8)
        )

    return replace(
        data,
        image=np.stack([resize_plane(channel) for channel in data.image]),
        label=None if data.label is None else resize_plane(data.label),
        grid=replace(data.grid, shape=(*shape, 1)),
    )
