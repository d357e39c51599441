"""A round's progress, passed from its training process to the server.

Clients display progress in epochs, so each percent of the budget is reported as one epoch.
"""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

from monai_semiseg.console import log
from monai_semiseg.files import write_text

TOTAL_EPOCHS = 100
_PROGRESS_MESSAGE = re.compile(r"Training (\d+)%: (.*)")


@contextmanager
def publish_progress(progress_file: Path) -> Iterator[None]:
    """Write each logged training percentage to ``progress_file``, and log it as an epoch instead."""

    def filter_record(record: logging.LogRecord) -> bool:
        if match := _PROGRESS_MESSAGE.match(record.getMessage()):
            epoch, detail = min(int(match[1]), TOTAL_EPOCHS), match[2]
            write_text(progress_file, f"{os.getpid()} {epoch}")
            record.msg, record.args = "Epoch: %d/%d, %s", (epoch, TOTAL_EPOCHS, detail)
        return True

    log.addFilter(filter_record)
    try:
        yield
    finally:
        log.removeFilter(filter_record)
        progress_file.unlink(missing_ok=True)


def read_epoch(progress_file: Path) -> int:
    """Return the epoch of the running round, or 0 if none is running."""
    try:
        process_id, epoch = map(int, progress_file.read_text(encoding="utf-8").split())
    except FileNotFoundError:
        return 0
    return epoch if psutil.pid_exists(process_id) else 0  # Stopping a round kills it and leaves the file.
