"""A run's report: one HTML file that needs no network and runs no script."""

import base64
import io
import math
from dataclasses import dataclass, field
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from monai_semiseg import __version__
from monai_semiseg.evaluation.chart import build_line_chart
from monai_semiseg.evaluation.comparison import Comparison
from monai_semiseg.evaluation.metrics import ClassMetrics, summarize_metrics
from monai_semiseg.evaluation.palette import get_class_color
from monai_semiseg.files import write_text

MAX_PREDICTIONS_SHOWN = 6


@dataclass
class ReportCase:
    """One case of a report."""

    name: str
    scores: list[ClassMetrics]
    """Labeled by class index. Empty for a case without a reference."""
    overlay: Image.Image
    """The result of ``render_overlay``."""
    units: str | None = None
    """The units of its distances, if they can differ from ``Report.units``."""


@dataclass
class Report:
    """The content of a report."""

    title: str
    data: dict[str, str]
    plan: dict[str, str]
    curves: dict[str, list[tuple[int, float]]]
    """``(step, value)`` pairs for each loss term."""
    class_names: list[str]
    """Indexed by class index, so the background comes first."""
    split: str | None
    """The held-out split that was scored. If None, the report shows predictions without scores."""
    units: str
    cases: list[ReportCase]
    notes: list[str] = field(default_factory=list)
    baseline: Comparison | None = None
    """The comparison with a run that used no unlabeled scans."""
    unscored_count: int = 0
    """The number of held-out cases that are missing from ``cases``. If positive, no mean is shown."""
    reasons: dict[str, str] = field(default_factory=dict)
    """The planner's reason for each choice, by rule name."""


def write_report(path: Path | str, report: Report) -> None:
    """Write ``report`` to ``path`` atomically."""
    scored_cases = report.cases if report.split is not None else []
    sparse_cases = [case for case in scored_cases if any(score.sparse for score in case.scores)]
    dense_cases = [case for case in scored_cases if not any(score.sparse for score in case.scores)]
    units = {case.units or report.units for case in dense_cases} or {report.units}
    summary = summarize_metrics(
        (score for case in scored_cases for score in case.scores), with_distances=len(units) == 1
    )
    if unnamed := [label for label in summary.classes if label >= len(report.class_names)]:
        raise ValueError(f"class_names, which starts with the background, has no name for class {unnamed[0]}")
    dice_by_case = [(case, summarize_metrics(case.scores).dice) for case in dense_cases]
    ranked = sorted((pair for pair in dice_by_case if not math.isnan(pair[1])), key=lambda pair: pair[1])
    empty_cases = [case for case, dice in dice_by_case if math.isnan(dice)]
    unranked_figures = [("Prediction", case, None) for case in report.cases[:MAX_PREDICTIONS_SHOWN]]

    environment = Environment(
        loader=PackageLoader("monai_semiseg.evaluation"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(color=_format_css_color, data_url=_encode_data_url, number=_format_number)
    page = environment.get_template("report.html").render(
        report=report,
        summary=summary,
        has_means=summary.case_count and not report.unscored_count,
        common_units=units.pop() if len(units) == 1 else None,
        dense_cases=[case for case, _ in ranked] + empty_cases,
        sparse_cases=sparse_cases,
        figures=_select_ranked_figures(ranked) or unranked_figures,
        charts={name: chart for name, curve in report.curves.items() if (chart := build_line_chart(curve))},
        version=__version__,
    )
    write_text(Path(path), page)


def _select_ranked_figures(ranked: list[tuple[ReportCase, float]]) -> list[tuple[str, ReportCase, float]]:
    """Return the best, median and worst of the cases ``ranked`` by ascending Dice, each at most once."""
    case_count = len(ranked)
    if case_count < 2:
        return [("Only case", *pair) for pair in ranked]
    median = [("Median", *ranked[(case_count - 1) // 2])] if case_count > 2 else []
    return [("Best", *ranked[-1]), *median, ("Worst", *ranked[0])]


def _format_number(value: float, decimals: int) -> str:
    return "–" if math.isnan(value) else f"{value:.{decimals}f}"


def _format_css_color(class_index: int) -> str:
    return "#" + bytes(get_class_color(class_index)).hex()


def _encode_data_url(image: Image.Image) -> str:
    buffer = io.BytesIO()
    image.convert("RGB").save(buffer, "JPEG", quality=92, subsampling=0)
    return "data:image/jpeg;base64," + base64.b64encode(buffer.getvalue()).decode("ascii")
