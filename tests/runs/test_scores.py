"""A run's score covers every held-out case, with today's labels, and no case that it was trained on."""

import csv
from dataclasses import replace

import numpy as np
import pytest

from monai_semiseg import UserError, compare, train
from monai_semiseg.dataset import NewCase, create_dataset
from tests.cases import (
    SPLITS,
    VALUE,
    copy_run,
    get_small_settings,
    load_workflow,
    make_dataset,
    make_sphere_case,
)

SETTINGS = get_small_settings("supervised")


def make_patient_dataset(output_dir, *rows):
    """Return a dataset of ``(seed, split, patient)`` rows."""
    cases = [NewCase(f"scan{seed}", split, make_sphere_case(seed), patient) for seed, split, patient in rows]
    return create_dataset(output_dir, "patients", cases).root


def evaluate_bundle(run, dataset_dir, output_dir, **overrides):
    paths = {"dataset_dir": str(dataset_dir), "output_dir": str(output_dir)}
    with load_workflow(run.config("evaluate"), **paths, **overrides) as workflow:
        workflow.run()
    with (output_dir / "metrics.csv").open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_an_edited_test_label_is_scored_again_without_training(volume_run, tmp_path):
    def make_case(seed):
        case = make_sphere_case(seed)
        if seed == 7:  # Doubling the reference of a perfect prediction gives a Dice of 2/3.
            case.label.flat[np.flatnonzero(case.label == 0)[: np.count_nonzero(case.label)]] = VALUE
        return case

    run = copy_run(volume_run, tmp_path / "run")
    weights_mtime = run.weights.stat().st_mtime_ns
    train(make_dataset(tmp_path / "data", make=make_case).root, run.root, steps=80, settings=SETTINGS)
    assert [score.dice for score in run.read_record().scores] == pytest.approx([1, 2 / 3], abs=0.03)
    assert run.weights.stat().st_mtime_ns == weights_mtime
    assert run.report.read_text() != volume_run.report.read_text()
    assert "<polyline" in run.report.read_text()


def test_there_is_no_mean_until_every_case_is_scored(volume_run, tmp_path, info_logs):
    dataset_dir = make_dataset(tmp_path / "data", [*SPLITS, "test", "test"]).root
    options = {"minutes": 0.01, "settings": SETTINGS}
    run = train(dataset_dir, tmp_path / "run", **options)
    record = run.read_record()
    assert (record.scores, record.unscored_case_count) == ([], 3)
    assert "No mean score" in info_logs.text
    assert "No mean score" in run.report.read_text()
    with pytest.raises(UserError, match="no score for 3 of its held-out cases"):
        compare(volume_run, run)

    train(dataset_dir, run.root, **options)
    assert [score.name for score in run.read_record().scores] == ["case6", "case7", "case8", "case9"]
    assert "No mean score" not in run.report.read_text()
    assert len(compare(volume_run, run).pairs) == 2


def test_sparse_references_give_no_dice(volume_run, tmp_path):
    def make_case(seed):
        case = make_sphere_case(seed)
        if SPLITS[seed] == "test":
            label = np.full_like(case.label, 9)
            label[..., ::5] = case.label[..., ::5]
            return replace(case, label=label)
        return case

    run = copy_run(volume_run, tmp_path / "run")
    dataset_dir = make_dataset(tmp_path / "data", make=make_case, ignore=9).root
    train(dataset_dir, run.root, steps=80, settings=SETTINGS)
    scores = run.read_record().scores
    assert [score.dice for score in scores] == [None, None]
    assert min(score.annotated_dice for score in scores) > 0.9
    assert "sparse" in run.report.read_text()
    assert "annotated" in compare(run, run).conclusion


def test_init_rejects_a_follow_up_scan_of_a_patient_from_any_earlier_run(tmp_path):
    first_dataset = make_patient_dataset(tmp_path / "a", (0, "training", "anna"))
    first = train(first_dataset, tmp_path / "first", steps=1, settings=SETTINGS)
    second_dataset = make_patient_dataset(tmp_path / "b", (1, "training", "bert"), (2, "test", "carl"))
    second = train(second_dataset, tmp_path / "second", steps=1, init=first)
    follow_up_dataset = make_patient_dataset(tmp_path / "c", (3, "training", "dora"), (4, "test", "Anna"))
    for init in (first, second):
        with pytest.raises(UserError, match=r"Data leakage.*patient 'Anna' of case 'scan4'"):
            train(follow_up_dataset, tmp_path / "third", steps=1, init=init)
    assert not any(patient in second.record_file.read_text() for patient in ("anna", "bert", "carl"))


@pytest.mark.parametrize(("seed", "patient"), [(0, "other"), (20, "case1")], ids=["image", "patient"])
def test_evaluate_scores_training_cases_only_in_a_named_split(volume_run, tmp_path, info_logs, seed, patient):
    dataset_dir = make_patient_dataset(tmp_path / "data", (30, "training", "new"), (seed, "test", patient))
    with pytest.raises(UserError, match="Data leakage"):
        evaluate_bundle(volume_run, dataset_dir, tmp_path / "scores")
    [row] = evaluate_bundle(volume_run, dataset_dir, tmp_path / "scores", split="test")
    assert float(row["dice"]) > 0.9
    assert "The model was trained on" in info_logs.text
