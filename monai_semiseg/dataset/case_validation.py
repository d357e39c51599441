"""Checks of the converted cases against each other, before a dataset is published."""

from collections.abc import Callable, Sequence
from statistics import median_low

from monai_semiseg.dataset.case_writer import StagedCase
from monai_semiseg.dataset.scribbles import LabelStyle
from monai_semiseg.errors import UserError

_MAX_FINEST_SPACING_MM = 25.0
_MAX_COARSE_RATIO = 10.0
_MAX_FINE_RATIO = 50.0
_MIN_CASES_FOR_MEDIAN = 3
_MAX_NAMES_SHOWN = 5


def format_names(names: Sequence[str]) -> str:
    """Join the first few ``names``, and count the rest."""
    remainder = f" and {len(names) - _MAX_NAMES_SHOWN} more" if len(names) > _MAX_NAMES_SHOWN else ""
    return ", ".join(names[:_MAX_NAMES_SHOWN]) + remainder


def find_implausible_spacings(staged_cases: Sequence[StagedCase]) -> dict[str, UserError]:
    """Return an error, by case name, for each scan that resampling would enlarge or shrink without bound."""
    calibrated = [staged for staged in staged_cases if staged.grid.has_spacing and not staged.is_2d_image]
    finest = {staged.case.name: _get_finest_spacing(staged) for staged in calibrated}
    plausible = [spacing for spacing in finest.values() if spacing < _MAX_FINEST_SPACING_MM]
    lower, upper, comparison = 0.0, _MAX_FINEST_SPACING_MM, ""
    if len(plausible) >= _MIN_CASES_FOR_MEDIAN:
        median = median_low(plausible)
        lower, upper = median / _MAX_FINE_RATIO, min(upper, median * _MAX_COARSE_RATIO)
        comparison = f" (the median case has {median:.3g} mm)"
    return {
        staged.case.name: UserError(
            f"{staged.location} has {staged.grid.describe()} voxels with a spacing of "
            f"{'×'.join(f'{spacing:.4g}' for spacing in staged.grid.spacing)} mm, which is "
            f"implausible{comparison}.\nCorrect the spacing and its unit in the header, or remove the file."
        )
        for staged in calibrated
        if not lower < finest[staged.case.name] < upper
    }


def _get_finest_spacing(staged: StagedCase) -> float:
    axes = zip(staged.grid.spacing, staged.grid.shape, strict=True)
    return min((spacing for spacing, size in axes if size > 1), default=1.0)


def validate_same_kind(staged_cases: Sequence[StagedCase]) -> None:
    """Reject 2D images mixed with volumes, and different channel counts other than gray with RGB."""

    def validate_uniform(describe_case: Callable[[StagedCase], str], hint: str) -> None:
        examples = {describe_case(staged): staged.case.name for staged in reversed(staged_cases)}
        if len(examples) > 1:
            raise UserError("; ".join(f"{name} {text}" for text, name in examples.items()) + f". {hint}")

    validate_uniform(
        lambda staged: "is a 2D image" if staged.is_2d_image else "is a volume",
        "A dataset holds one kind: move the others to another directory.",
    )
    if not all(staged.is_2d_image and staged.channel_count in (1, 3) for staged in staged_cases):
        validate_uniform(
            lambda staged: f"has {staged.channel_count} channel(s)",
            "Every case needs the same channels: add the missing files, or remove these cases.",
        )


def validate_no_scribbles(staged_cases: Sequence[StagedCase]) -> None:
    """Reject scribbles on a zero background, unless most narrow labels show that the structure is thin."""
    names = [staged.case.name for staged in staged_cases if staged.label_style is LabelStyle.SCRIBBLE]
    thin_count = sum(staged.label_style is LabelStyle.THIN_STRUCTURE for staged in staged_cases)
    if names and len(names) >= thin_count:
        raise UserError(
            f"The labels of {format_names(names)} look like scribbles: narrow strokes that follow no edge "
            "in the image. All other voxels are 0, so the rest of each structure would train as background.\n"
            "Give unannotated voxels an unused value, keep 0 for background strokes, and pass that value to "
            "--ignore. If the labels are complete, pass --dense-labels."
        )
