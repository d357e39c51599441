"""Log messages, progress and errors. The library logs; only the commands print."""

import logging
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from monai_semiseg.errors import UserError, get_root_cause

log = logging.getLogger("monai_semiseg")

_PROGRESS_LOG_INTERVAL_SECONDS = 10.0


class _StderrHandler(logging.Handler):
    """Looks ``sys.stderr`` up for each message, so that text goes above a live progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno == logging.WARNING else ""
        print(prefix + record.getMessage(), file=sys.stderr, flush=True)


_handler = _StderrHandler(logging.INFO)


def configure_logging() -> None:
    """Print the library's messages of level INFO and above to ``sys.stderr``."""
    log.addHandler(_handler)
    log.setLevel(logging.INFO)
    log.propagate = False


@contextmanager
def override_log_level(level: int) -> Iterator[None]:
    """Set the level of the library's logger, and restore the caller's afterwards."""
    previous_level = log.level
    log.setLevel(level)
    try:
        yield
    finally:
        log.setLevel(previous_level)


def format_duration(seconds: float) -> str:
    """Return ``seconds`` rounded to seconds, minutes or tenths of an hour."""
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


@contextmanager
def show_progress(title: str, start: float = 0.0) -> Iterator[Callable[[float, str], None]]:
    """Yield ``update(fraction_done, detail)``. A terminal gets a bar; a file or a pipe gets log lines."""
    console = Console(stderr=True)
    is_live = console.is_terminal and log.isEnabledFor(logging.INFO)
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TextColumn("{task.fields[detail]}", markup=False),
    )
    started_at = last_logged_at = time.monotonic()
    with Progress(
        *columns, console=console, transient=True, disable=not is_live, refresh_per_second=2
    ) as bar:
        task = bar.add_task(title, total=1.0, detail="")

        def update(fraction: float, detail: str) -> None:
            nonlocal last_logged_at
            now = time.monotonic()
            remaining = format_duration(
                (now - started_at) * max(1 - fraction, 0) / max(fraction - start, 1e-9)
            )
            detail = ", ".join(filter(None, (detail, f"{remaining} left")))
            bar.update(task, completed=fraction, detail=detail)
            if not is_live and now - last_logged_at >= _PROGRESS_LOG_INTERVAL_SECONDS:
                last_logged_at = now
                log.info("%s %.0f%%: %s", title, 100 * fraction, detail)

        yield update


def track_progress[T](items: Iterable[T], title: str, total: int) -> Iterator[T]:
    """Yield ``items``, and show the progress towards ``total``."""
    with show_progress(title) as update:
        for done_count, item in enumerate(items, start=1):
            yield item
            update(done_count / total, f"{done_count} of {total}")


@contextmanager
def exit_on_user_error() -> Iterator[None]:
    """End the process with one message, and no traceback, on a ``UserError``, an ``OSError`` or Ctrl-C."""
    try:
        yield
    except KeyboardInterrupt as interrupt:
        log.error("Stopped. Run the same command to resume.")
        raise SystemExit(130) from interrupt
    except Exception as error:
        cause = get_root_cause(error)
        if not isinstance(cause, UserError | OSError):
            raise
        hint = "\nFix that and run the same command again." if isinstance(cause, OSError) else ""
        raise SystemExit(f"Error: {cause}{hint}") from cause
