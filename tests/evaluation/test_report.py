import math
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from monai_semiseg.evaluation.chart import build_line_chart
from monai_semiseg.evaluation.metrics import ClassMetrics
from monai_semiseg.evaluation.report import Report, ReportCase, write_report

GREEN = (0, 200, 0)


def make_case(name, dice):
    scores = [
        ClassMetrics(name, 1, dice, dice / 2, 3, 1, missed=dice == 0),
        ClassMetrics(name, 2, *[math.nan] * 4),
    ]
    return ReportCase(name, scores, Image.new("RGB", (300, 100), GREEN))


REPORT = Report(
    title="Knees",
    data={"Labeled": "4 cases"},
    plan={"Patch": "56 × 56 × 40"},
    curves={"supervised": [(step, 1 / step) for step in range(1, 2001)], "unused": []},
    class_names=["background", "femur", "tibia"],
    split="test",
    units="mm",
    cases=[
        make_case("fair", 0.7),
        make_case("good", 0.9),
        make_case("lost", 0),
        make_case("fine", 0.8),
        make_case("poor", 0.4),
    ],
    notes=["Two scans were cropped."],
)


@pytest.fixture
def render_page(tmp_path):
    def render_page(**overrides):
        write_report(tmp_path / "report.html", replace(REPORT, **overrides))
        return (tmp_path / "report.html").read_text(encoding="utf-8")

    return render_page


def find_captions(page):
    return re.findall(r'<span class="overline">(.*?)</span><span class="name">(.*?)</span>', page)


def test_cases_are_sorted_by_dice_with_three_overlays(render_page):
    page = render_page()
    assert re.findall(r'<th scope="rowgroup".*?>(.*?)</th>', page) == ["lost", "poor", "fair", "fine", "good"]
    assert find_captions(page) == [("Best", "good"), ("Median", "fair"), ("Worst", "lost")]
    for text in ("56.0<small>", "5 test cases", "research use", "56 × 56 × 40", "4 cases", "were cropped"):
        assert text in page
    assert page.count("<polyline") == 1
    assert not re.search(r"\bnan\b", re.sub(r'src="data:.*?"', "", page))


@pytest.mark.parametrize(("count", "ranks"), [(0, []), (1, ["Only case"]), (2, ["Best", "Worst"])])
def test_no_case_is_shown_twice(render_page, count, ranks):
    assert [rank for rank, _ in find_captions(render_page(cases=REPORT.cases[:count]))] == ranks


def test_report_without_held_out_labels_has_predictions_and_no_score(render_page):
    page = render_page(split=None, cases=[replace(REPORT.cases[0], scores=[])])
    assert "no score" in page and "Dice" not in re.sub(r'src="data:.*?"', "", page)
    assert find_captions(page) == [("Prediction", "fair")]


def strip_markup(page):
    return re.sub(r"<style>.*?</style>|<[^>]*>", " ", page, flags=re.DOTALL)


def make_sparse_case(name, value):
    return replace(make_case(name, 0), scores=[ClassMetrics(name, 1, sparse=True, annotated_dice=value)])


def test_sparse_references_are_not_reported_as_dice(render_page):
    text = strip_markup(render_page(cases=[make_sparse_case("scribbled", 0.949)]))
    assert "no score for whole structures" in text and "annotated voxels only" in text and "94.9" in text
    assert "Dice" not in text and "95HD" not in text


def test_mean_excludes_sparse_references(render_page):
    page = render_page(cases=[*REPORT.cases, make_sparse_case("scribbled", 0.949)])
    assert "56.0<small>" in page and "5 test cases" in page and "1 test case has a sparse reference" in page


def test_no_mean_is_shown_if_a_held_out_case_is_unscored(render_page):
    text = strip_markup(render_page(unscored_count=55))
    assert "55 of the 60 held-out cases were not scored" in text and "70.0" in text
    assert "Mean Dice" not in text and "56.0" not in text


def test_distances_in_different_units_are_not_averaged(render_page):
    text = strip_markup(render_page(cases=[make_case("a", 0.5), replace(make_case("b", 0.7), units="voxel")]))
    assert "3.00 mm" in text and "3.00 voxel" in text and "60.0" in text
    assert "mean surface distance" not in text and not re.search(r"\bnan\b", text)


def test_planner_reasons_are_listed(render_page):
    page = render_page(reasons={"target spacing": "The median spacing is 1.25 mm."})
    assert "<dt>target spacing</dt><dd>The median spacing is 1.25 mm.</dd>" in page


def test_user_text_is_escaped(render_page):
    text = '"><u>'
    page = render_page(
        title=text,
        data={text: text},
        plan={text: text},
        curves={text: [(1, 1)]},
        class_names=[text] * 3,
        split=text,
        units=text,
        cases=[make_case(text, 0.5)],
        notes=[text],
        reasons={text: text},
    )
    assert "<u>" not in page and "&#34;&gt;&lt;u&gt;" in page


def test_class_names_without_the_background_are_rejected(render_page):
    with pytest.raises(ValueError, match="starts with the background"):
        render_page(class_names=["femur", "tibia"])


@pytest.mark.parametrize(
    "values", [[0], [0, 0], [1], [-3, -1], [-1, 2], [1e-9, 3e-9], [math.nan, 1, math.inf], range(5000)]
)
def test_chart_points_are_within_the_plot_area(values):
    chart = build_line_chart(list(enumerate(values)))
    points = np.array(chart.points)
    assert points.min() >= 0 and points.max() <= 100 and len(points) <= 200
    assert len(chart.y_ticks) >= 2


def test_chart_points_align_with_ticks():
    chart = build_line_chart([(0, 2.0), (200, 0.5)])
    assert chart.points == [[0, 0], [100, 75]]
    assert (75, "0.5") in chart.y_ticks and (100, "200") in chart.x_ticks


def test_writing_a_report_needs_no_slow_import():
    code = "import sys, monai_semiseg.evaluation.report; print(*sys.modules)"
    module_names = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout
    assert not {"torch", "scipy", "nibabel", "matplotlib", "SimpleITK"} & set(module_names.split())


def test_browser_renders_the_embedded_overlays(render_page, tmp_path):
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    if not browser:
        pytest.skip("chromium is not on PATH")
    assert not re.search(r'https?:|<script|<link|src="(?!data:)', render_page())
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync window-size=1200,1600"
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags += " no-sandbox"
    subprocess.run(
        [
            browser,
            *(f"--{flag}" for flag in flags.split()),
            f"--user-data-dir={tmp_path / 'profile'}",
            f"--screenshot={tmp_path / 'page.png'}",
            (tmp_path / "report.html").as_uri(),
        ],
        capture_output=True,
        check=True,
        timeout=120,
    )
    pixels = np.asarray(Image.open(tmp_path / "page.png").convert("RGB"), dtype=int)
    green_rows = (np.abs(pixels - GREEN).max(axis=-1) < 8).sum(axis=1) > 300
    assert np.count_nonzero(np.diff(green_rows.astype(int)) == 1) == 3
