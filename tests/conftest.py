import logging
import os
import signal
from pathlib import Path

import pytest
from hypothesis import settings

import monai_semiseg
from monai_semiseg.console import log
from monai_semiseg.engine import Budget
from monai_semiseg.runs import Run
from tests.cases import get_small_settings, make_dataset

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def isolate_user_directories(tmp_path_factory):
    """No test reads or writes the user's cache or key."""
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SEMISEG_CACHE", str(home / "cache"))
        patch.setenv("SEMISEG_KEY_FILE", str(home / "key"))
        yield


@pytest.fixture(autouse=True)
def isolate_logger(monkeypatch):
    """Undo the logging configuration of a command that runs in this process."""
    monkeypatch.setattr(log, "handlers", [])
    monkeypatch.setattr(log, "propagate", True)
    yield
    log.setLevel(logging.NOTSET)


@pytest.fixture
def info_logs(caplog):
    """The library's log messages."""
    caplog.set_level(logging.INFO, logger=log.name)
    return caplog


@pytest.fixture(scope="session")
def real_data():
    """The directory of public scans that SEMISEG_TEST_DATA names."""
    directory = os.environ.get("SEMISEG_TEST_DATA")
    if not directory or not Path(directory).is_dir():
        pytest.skip("SEMISEG_TEST_DATA does not name a directory of public scans")
    return Path(directory).resolve()


@pytest.fixture(scope="session")
def volumes(tmp_path_factory):
    return make_dataset(tmp_path_factory.mktemp("volumes") / "data").root


@pytest.fixture(scope="session")
def images_2d(tmp_path_factory):
    return make_dataset(tmp_path_factory.mktemp("images_2d") / "data", images_2d=True).root


@pytest.fixture(scope="session")
def volume_run(volumes, isolate_user_directories):
    return monai_semiseg.train(
        volumes, volumes.parent / "run", steps=80, settings=get_small_settings("supervised")
    )


@pytest.fixture(scope="session")
def image_2d_run(images_2d, isolate_user_directories):
    return monai_semiseg.train(
        images_2d, images_2d.parent / "run", steps=80, settings=get_small_settings("supervised", 2)
    )


@pytest.fixture
def unfinished_run(tmp_path, monkeypatch):
    """A dataset's directory, and a run of 50 steps on it that Ctrl-C stopped after the third."""
    dataset_dir = make_dataset(tmp_path / "data").root
    advance = Budget.advance

    def advance_and_interrupt(budget):
        advance(budget)
        if budget.steps_done == 3:
            signal.raise_signal(signal.SIGINT)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Budget, "advance", advance_and_interrupt)
        monai_semiseg.train(
            dataset_dir, tmp_path / "run", steps=50, settings=get_small_settings("supervised")
        )
    return dataset_dir, Run(tmp_path / "run")
