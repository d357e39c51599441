"""Running one job per case in worker processes, with progress and the workers' log messages."""

import logging
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from logging.handlers import BufferingHandler

from monai_semiseg.console import log, track_progress
from monai_semiseg.errors import UserError

_MIN_CASES_PER_WORKER = 4  # Fewer do not amortize the start of a process.


def map_cases[T, R](
    job: Callable[[T], R], items: Sequence[T], title: str, workers: int
) -> list[R | UserError]:
    """Return ``job(item)`` for each item. A ``UserError`` is returned, so that the rest finish."""
    workers = min(workers, len(items) // _MIN_CASES_PER_WORKER)
    if workers <= 1:
        return [_run_job(job, item) for item in track_progress(items, title, len(items))]
    results = []
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _initialize_worker)
    try:
        for result, log_messages in track_progress(
            pool.map(partial(_run_job_in_worker, job), items), title, len(items)
        ):
            results.append(result)
            for level, message in log_messages:
                log.log(level, "%s", message)
    except BrokenProcessPool:
        raise UserError(
            "A worker process was killed, most likely out of memory. Try again with --workers 1."
        ) from None
    finally:
        pool.shutdown(cancel_futures=True)
    return results


def _run_job[T, R](job: Callable[[T], R], item: T) -> R | UserError:
    try:
        return job(item)
    except UserError as error:
        return UserError(str(error))  # The original's traceback would keep the case's arrays alive.


def _run_job_in_worker[T, R](job: Callable[[T], R], item: T) -> tuple[R | UserError, list[tuple[int, str]]]:
    handler = BufferingHandler(sys.maxsize)
    log.handlers = [handler]
    result = _run_job(job, item)
    return result, [(record.levelno, record.getMessage()) for record in handler.buffer]


def _initialize_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    log.setLevel(logging.INFO)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    if parent is not None:
        parent.join()
        os._exit(1)
