"""Process-wide settings that speed up training, as context managers that restore them on exit."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4
_MALLOC_DEFAULTS = (
    (_M_MMAP_MAX, "MALLOC_MMAP_MAX_", 65536),
    (_M_MMAP_THRESHOLD, "MALLOC_MMAP_THRESHOLD_", 32 * 2**20),
    (_M_TRIM_THRESHOLD, "MALLOC_TRIM_THRESHOLD_", 64 * 2**20),
)
"""Each ``mallopt`` parameter, the environment variable that sets it, and its value otherwise.

glibc has no getter, and any ``mallopt`` call ends its dynamic adjustment of the two thresholds. These are the
upper limits of that adjustment, which a program that allocates large arrays approaches anyway.
"""

_is_reusing_memory = ContextVar("is_reusing_memory", default=False)


@contextmanager
def reuse_freed_memory() -> Iterator[None]:
    """Make glibc retain large freed blocks, which it otherwise unmaps and page-faults again at every step.

    The outermost context returns the retained memory to the operating system on exit.
    """
    if platform.libc_ver()[0] != "glibc" or _is_reusing_memory.get():
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
    libc.mallopt(_M_MMAP_MAX, 0)
    try:
        with _is_reusing_memory.set(True):  # type: ignore[attr-defined,unused-ignore]
            yield
    finally:
        for parameter, variable, default in _MALLOC_DEFAULTS:
            value = os.environ.get(variable, "")
            libc.mallopt(parameter, int(value) if value.isdecimal() else default)
        libc.malloc_trim(0)


@contextmanager
def enable_cudnn_benchmark() -> Iterator[None]:
    """Let cuDNN select the fastest kernel for each input shape."""
    previous = torch.backends.cudnn.benchmark
    torch.backends.cudnn.benchmark = True
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = previous


@contextmanager
def preserve_rng_state(device: torch.device) -> Iterator[None]:
    """Restore torch's global generators for the CPU and for ``device`` on exit."""
    with torch.random.fork_rng([device] if device.type == "cuda" else [], device_type="cuda"):
        yield
