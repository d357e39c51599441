"""The tables that ``benchmarks.results`` writes into the docs."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from benchmarks import tables
from benchmarks.experiments import EXPERIMENTS, Experiment

DOCS = Path(__file__).parents[1] / "docs"
PAGE = "Before\n<!-- results -->\nstale\n<!-- end -->\nBetween\n<!-- ablations -->\n<!-- end -->\nAfter\n"


def make_result(method, dice, seed=0, machine="M"):
    return tables.Result(
        task="la8",
        method=method,
        minutes=20,
        seed=seed,
        machine=machine,
        trained=(method, 100, 1200),
        scores={"dice": dice, "jaccard": 0.5, "hd95": 3 + seed, "asd": 1},
        patients=[dice + offset for offset in (-0.05, 0.05, -0.02, 0.02, 0, 0)],
    )


@pytest.fixture
def page(tmp_path):
    (tmp_path / "results.md").write_text(PAGE)
    return tmp_path / "results.md"


def test_seeds_are_averaged_and_paired_with_the_supervised_run(page):
    for result in (
        make_result("auto", 0.90),
        make_result("supervised", 0.88),
        make_result("auto", 0.92, seed=1),
    ):
        tables.write_results(page.parent, result)
    text = page.read_text()
    assert "| 20 | 100 | 91.00 (90.00, 92.00) | 50.00 | 3.50 | 1.00 | +3.00 (+3.00 to +3.00) |" in text
    assert "| `supervised` | 20 | 100 | 88.00 | 50.00 | 3.00 | 1.00 |  |" in text
    assert "stale" not in text
    assert all(word in text for word in ("Before", "Between", "None has been run", "After"))


def test_runs_of_two_machines_are_not_compared(page):
    tables.write_results(page.parent, make_result("auto", 0.90), make_result("supervised", 0.88, machine="N"))
    text = page.read_text()
    assert "On M:" in text and "On N:" in text
    assert "+2.00" not in text


@pytest.mark.parametrize(("chosen", "is_pending"), [("supervised", False), ("self-training", True)])
def test_a_recipe_is_run_once(page, chosen, is_pending):
    auto = Experiment("la8", "auto", 20)
    tables.write_results(page.parent, replace(make_result("auto", 0.90), trained=(chosen, 100, 1200)))
    assert not tables.is_pending(page.parent, auto)
    assert tables.is_pending(page.parent, replace(auto, seed=1))
    assert tables.is_pending(page.parent, replace(auto, method="supervised")) == is_pending


def test_the_docs_show_every_recorded_result(tmp_path):
    for name in ("results.md", "results.json"):
        shutil.copy(DOCS / name, tmp_path)
    tables.write_results(tmp_path)
    assert (tmp_path / "results.md").read_bytes() == (DOCS / "results.md").read_bytes()
    assert tables.read_results(DOCS).keys() <= {experiment.name for experiment in EXPERIMENTS}
