"""Recording the warnings that reading a case logs, without paths or patient identifiers."""

import logging
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import PurePath

from monai_semiseg.console import log
from monai_semiseg.dataset.cases import CaseData
from monai_semiseg.dataset.privacy import holds_identifier

_PATH = re.compile(r"\S*[/\\]\S*[/\\]\S*")


@contextmanager
def record_warnings() -> Iterator[list[logging.LogRecord]]:
    """Yield a list that receives the warnings which this thread logs. They are still emitted."""
    records: list[logging.LogRecord] = []
    thread_id = threading.get_ident()

    def append_record(record: logging.LogRecord) -> bool:
        if record.levelno == logging.WARNING and record.thread == thread_id:
            records.append(record)
        return True

    log.addFilter(append_record)
    try:
        yield records
    finally:
        log.removeFilter(append_record)


def redact_warnings(records: Sequence[logging.LogRecord], data: CaseData) -> tuple[str, ...]:
    """Format ``records``, with "the image" and "the label" for the source files of ``data``."""
    paths = (*data.source.paths, data.source.location) if data.source else ()
    replacements = {path.name: "a file" for path in paths} | {str(path): "the image" for path in paths}
    if data.label_path:
        replacements |= dict.fromkeys((str(data.label_path), data.label_path.name), "the label")
    identifiers = data.source.identifiers if data.source else ()

    def redact_argument(argument: object) -> object:
        if not isinstance(argument, str | PurePath):
            return argument
        text = str(argument)
        if text in replacements or isinstance(argument, PurePath):
            return replacements.get(text, "a file")
        return "(redacted)" if holds_identifier(text, identifiers) else text

    def redact_record(record: logging.LogRecord) -> str:
        message = (
            str(record.msg) % tuple(map(redact_argument, record.args)) if record.args else str(record.msg)
        )
        for path in filter(None, (data.label_path, *paths[-1:])):  # A path may be part of a longer argument.
            message = re.sub(
                rf"(?<!\S){re.escape(str(path))}(?=[,.:;]?(\s|$))", replacements[str(path)], message
            )
        return _PATH.sub("a file", message)

    return tuple(dict.fromkeys(map(redact_record, records))) if records else ()
