"""Between rounds of labeling: what to label, whether it helps, and fine-tuning."""

import numpy as np
import pytest

from monai_semiseg import UserError, compare, suggest, train
from monai_semiseg.active_learning import Candidate, rank_candidates
from monai_semiseg.dataset import NewCase, create_dataset
from tests.cases import SPLITS, get_small_settings, make_dataset, make_sphere_case


def test_suggestions_are_uncertain_and_diverse():
    x, y, z = np.eye(3)
    candidates = {
        "known": Candidate(x, 0.1),
        "new": Candidate(y, 0.4),
        "duplicate": Candidate(y, 0.3),
        "also new": Candidate(z, 0.2),
    }
    suggestions = rank_candidates(candidates, [Candidate(x)], 9)
    assert [suggestion.name for suggestion in suggestions] == ["new", "also new", "duplicate", "known"]
    assert "expects a Dice of 0.60 (no. 1 of 4" in suggestions[0].reason


def test_suggest_finds_the_scan_that_the_model_cannot_read(volume_run, tmp_path):
    def make_case(seed):
        case = make_sphere_case(seed)
        case.image[:] += (
            np.random.default_rng(0).normal(0, 150 * (seed == 4), case.image.shape).astype(np.int16)
        )
        return case

    assert {suggestion.name for suggestion in suggest(volume_run)} == {"case3", "case4", "case5"}
    assert (
        suggest(volume_run, make_dataset(tmp_path / "data", make=make_case).root, count=1)[0].name == "case4"
    )


def test_folds_keep_patients_apart_and_a_baseline_is_compared(tmp_path):
    rows = [("training", "a"), ("training", "a"), ("training", "b"), ("unlabeled", "a"), ("unlabeled", "c")]
    cases = [
        NewCase(f"{patient}{n}", split, make_sphere_case(n), patient)
        for n, (split, patient) in enumerate(rows)
    ]
    data = create_dataset(tmp_path / "data", "pairs", cases)
    options = {"steps": 2, "folds": 2, "baseline": True, "settings": get_small_settings("supervised")}
    run = train(data.root, tmp_path / "run", **options)
    first = run.fold(1).read_finished_record()
    assert [list(names) for names in first.cases.values()] == [["b2"], ["c4"]]
    fold_scores = first.scores + run.fold(2).read_finished_record().scores
    assert [(score.name, score.dice) for score in run.read_finished_record().scores] == [
        (score.name, score.dice) for score in fold_scores
    ]
    assert list(run.read_finished_record().cases["labelled"]) == ["a0", "a1", "b2"]
    assert [model.read_finished_record().recipe.method for model in (run, run.baseline)] == [
        "self-training",
        "supervised",
    ]
    assert (compare(run.baseline, run).patients, len(compare(run.baseline, run).pairs)) == (2, 3)
    assert "Too few cases to tell" in run.report.read_text()
    assert train(data.root, run.root, **options) == run


@pytest.mark.parametrize(
    ("options", "message"),
    [({"folds": 4}, "which is 3"), ({"folds": 0}, "at least 2"), ({"baseline": True}, "Add --folds")],
)
def test_what_cannot_be_measured_is_rejected(tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        train(make_dataset(tmp_path / "data", SPLITS[:6]).root, tmp_path / "run", steps=1, **options)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("method", ["auto", "self-training", "scdseg"])
def test_fine_tuning_starts_where_the_earlier_run_ended(volume_run, tmp_path, method):
    dataset = make_dataset(tmp_path / "data", [*SPLITS, "training"])
    settings = {"network.predict": "structural"} if method == "scdseg" else {}
    run = train(dataset.root, tmp_path / "run", method=method, steps=1, init=volume_run, settings=settings)
    assert min(case.dice for case in run.read_finished_record().scores) > 0.9


def test_a_self_trained_model_can_start_a_supervised_run(volumes, volume_run, tmp_path):
    first = train(volumes, tmp_path / "first", method="self-training", steps=2, init=volume_run)
    assert first.read_finished_record().cases["unlabelled"]
    second = train(volumes, tmp_path / "next", steps=1, init=first)
    actual, expected = (
        run.read_finished_record().recipe.model_dump(exclude={"reasons"}) for run in (second, volume_run)
    )
    assert actual == expected


def test_fine_tuning_rejects_a_leak_and_other_classes(volume_run, tmp_path):
    for name, options, message in (
        ("leak", {"splits": ["test", "training"]}, "trained on case 'case0'"),
        ("other", {"class_names": ["kidney"]}, "other classes"),
    ):
        with pytest.raises(UserError, match=message):
            train(make_dataset(tmp_path / name, **options).root, tmp_path / "run", steps=1, init=volume_run)
