"""A damaged file of a run gives one clear error, or is repaired."""

import pytest

from monai_semiseg import UserError, predict, train
from tests.cases import copy_run, edit_json, get_small_settings

SETTINGS = get_small_settings("supervised")


def zero_middle_bytes(path):
    content = bytearray(path.read_bytes())
    middle = len(content) // 2
    content[middle : middle + 4096] = bytes(4096)
    path.write_bytes(content)


def truncate_file(path):
    path.write_bytes(path.read_bytes()[:100])


@pytest.fixture
def run(volume_run, tmp_path):
    return copy_run(volume_run, tmp_path / "run")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda run: zero_middle_bytes(run.weights), r"model\.pt is damaged"),
        (lambda run: run.weights.unlink(), r"model\.pt is missing.*\nRestore it"),
        (lambda run: truncate_file(run.record_file), r"run\.json is damaged"),
    ],
    ids=["zeroed weights", "missing weights", "truncated record"],
)
def test_every_command_gives_the_same_error(run, volumes, tmp_path, damage, message):
    damage(run)
    with pytest.raises(UserError, match=message):
        predict(run, volumes / "imagesTs", tmp_path / "masks")
    with pytest.raises(UserError, match=message):
        train(volumes, run.root, steps=80, settings=SETTINGS)
    with pytest.raises(UserError, match=message):
        train(volumes, tmp_path / "next", steps=1, init=run)
    assert not (tmp_path / "next").exists()


def test_weights_without_a_recorded_checksum_are_checked_by_their_crc(run):
    with edit_json(run.record_file) as record:
        record["weights_checksum"] = None
    run.validate_weights()
    zero_middle_bytes(run.weights)
    with pytest.raises(UserError, match="fails its checksum"):
        run.validate_weights()


@pytest.mark.parametrize("damage", [zero_middle_bytes, truncate_file])
def test_a_damaged_checkpoint_is_not_resumed(unfinished_run, damage):
    dataset_dir, run = unfinished_run
    damage(run.checkpoint)
    with pytest.raises(UserError, match=r"checkpoint\.pt is damaged.*\nDelete it"):
        train(dataset_dir, run.root, steps=50, settings=SETTINGS)


def test_a_truncated_config_does_not_stop_prediction_and_is_repaired(run, volume_run, volumes, tmp_path):
    for name in ("train", "inference"):
        truncate_file(run.config(name))
    assert len(predict(run, volumes / "imagesTs", tmp_path / "masks").masks) == 2
    train(volumes, run.root, steps=80, settings=SETTINGS)
    for name in ("train", "inference"):
        assert run.read_config(name) == volume_run.read_config(name)


def test_a_record_from_a_later_release_says_so(run):
    with edit_json(run.record_file) as record:
        record["format_version"] = 3
    with pytest.raises(UserError, match="Upgrade monai-semiseg"):
        run.read_record()
