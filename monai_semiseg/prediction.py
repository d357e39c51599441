"""``semiseg predict``: masks for scans on disk."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from monai_semiseg.bundle.predictor import load_predictor as load_predictor
from monai_semiseg.errors import UserError, get_root_cause
from monai_semiseg.inference import SaveMaskd, find_inputs
from monai_semiseg.io import MaskFormat
from monai_semiseg.runs import Run


@dataclass(frozen=True)
class Predictions:
    """The masks that were written, and an error message for each input that gave none."""

    masks: list[Path]
    problems: list[str]


def predict(
    run: Run | Path | str,
    inputs: Path | str | Sequence[Path | str],
    out: Path | str,
    *,
    format: MaskFormat | str | None = None,
    probabilities: bool = False,
    uncertainty: bool = False,
    others: Sequence[Run | Path | str] = (),
    cleanup: bool | None = None,
    device: str = "auto",
    allow_custom_code: bool = False,
) -> Predictions:
    """Write a mask for each scan in ``inputs``, on that scan's grid, and ``volumes.csv``.

    Args:
        inputs: files, directories of files, DICOM directories and datasets.
        out: the output directory.
        format: by default, that of each scan.
        probabilities: also write each class's probability.
        uncertainty: also write their entropy, from 0 to 1.
        others: runs of the same recipe, whose probabilities are averaged with those of ``run``.
        cleanup: whether to remove small connected components; by default, the recipe's ``inference.cleanup``.
        allow_custom_code: whether the run may import and execute components from other packages.

    Raises:
        UserError: if nothing can be predicted. An error in a single file is listed in ``problems`` instead.
    """
    if format is not None and format not in MaskFormat:
        raise UserError(f"format must be one of {', '.join(MaskFormat)}, but is {format!r}.")
    predictor = load_predictor(
        run, device=device, others=others, cleanup=cleanup, allow_custom_code=allow_custom_code
    )
    search = find_inputs([inputs] if isinstance(inputs, Path | str) else inputs, out)
    mask_format = MaskFormat(format) if format else None
    saver = SaveMaskd(predictor.model, Path(out), mask_format, probabilities, uncertainty)
    evaluator = predictor.make_evaluator(
        [{"image": source} for source in search.sources],
        handlers=[saver],
        extra_postprocessing=[saver],
        problems=search.problems,
        keep_voxels=False,
    )
    try:
        evaluator.run()
    except RuntimeError as error:
        raise get_root_cause(error) from None
    return Predictions(saver.masks, evaluator.problems)
