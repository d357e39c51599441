"""``train.log``: a copy of the library's log messages, without absolute paths or identifying names."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from monai_semiseg.console import log, override_log_level
from monai_semiseg.runs import Run


class _RedactingFileHandler(logging.FileHandler):
    def __init__(self, run: Run, redact: Callable[[str], str]) -> None:
        super().__init__(run.root / "train.log", encoding="utf-8")
        self.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
        self._redact = redact

    def format(self, record: logging.LogRecord) -> str:
        return self._redact(super().format(record))

    def handleError(self, record: logging.LogRecord) -> None:
        """Ignore a full disk, which the next checkpoint reports in one message."""


@contextmanager
def log_to_file(run: Run, redact: Callable[[str], str]) -> Iterator[None]:
    """Append every message, debug ones included, to the run's ``train.log`` through ``redact``."""
    handler = _RedactingFileHandler(run, redact)
    log.addHandler(handler)
    try:
        with override_log_level(logging.DEBUG):
            yield
    finally:
        log.removeHandler(handler)
        with suppress(OSError):
            handler.close()
