"""Building a predictor from a run's validated recipe and weights. The run's config files are not read."""

from collections.abc import Sequence
from pathlib import Path

from monai_semiseg.bundle.run_loader import load_run
from monai_semiseg.inference import Predictor, TrainedModel
from monai_semiseg.runs import Run

_SPARSE_STRIDE_FRACTION = 0.75


def get_sparse_stride(patch: Sequence[int], stride: Sequence[int] | None) -> list[int] | None:
    """Return a stride of three quarters of ``patch`` if ``stride`` is denser than that, or else ``None``."""
    sparse_stride = [int(_SPARSE_STRIDE_FRACTION * size) for size in patch]
    is_dense = stride and any(step < limit for step, limit in zip(stride, sparse_stride, strict=True))
    return sparse_stride if is_dense else None


def load_predictor(
    run: Run | Path | str,
    *,
    device: str = "auto",
    others: Sequence[Run | Path | str] = (),
    cleanup: bool | None = None,
    sparse_windows: bool = False,
    allow_custom_code: bool = False,
) -> Predictor:
    """Return a predictor that gives the masks that ``semiseg predict`` writes.

    Args:
        others: runs of the same recipe, whose probabilities are averaged with those of ``run``.
        cleanup: whether to remove small connected components; by default, the recipe's ``inference.cleanup``.
        sparse_windows: replace a dense sliding-window stride with :func:`get_sparse_stride`, for speed.
        allow_custom_code: whether the runs may import and execute components from other packages.
    """
    loaded = load_run(run, allow_custom_code=allow_custom_code)
    settings, overrides = loaded.config["predict"], {}
    if sparse_windows and (
        stride := get_sparse_stride(loaded.config["patch"], settings["inferer"].get("stride"))
    ):
        overrides["predict::inferer::stride"] = stride
    other_dirs = [Run.from_path(other).root for other in others]
    return Predictor(
        TrainedModel(loaded.run.root, loaded.network, device, other_dirs, allow_custom_code),
        loaded.instantiate("preprocessing"),
        loaded.instantiate("predict::inferer", overrides),
        cleanup=settings["cleanup"] if cleanup is None else cleanup,
    )
