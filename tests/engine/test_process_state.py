import ctypes
import platform
import random
import signal

import numpy as np
import pytest
import torch

import monai_semiseg
from monai_semiseg.engine import Budget
from monai_semiseg.engine.process_state import reuse_freed_memory
from tests.cases import get_small_settings

HAS_GLIBC = platform.libc_ver()[0] == "glibc"


class MallocInfo(ctypes.Structure):
    _fields_ = (
        ("before", ctypes.c_int * 3),
        ("mapped_block_count", ctypes.c_int),
        ("after", ctypes.c_int * 6),
    )


def is_large_block_mapped():
    """Return whether glibc serves a 4 GiB request by ``mmap``, its default. The pages are never touched."""
    libc = ctypes.CDLL(None)
    libc.mallinfo.restype = MallocInfo
    count_before = libc.mallinfo().mapped_block_count
    block = np.empty(2**32, np.uint8)
    is_mapped = libc.mallinfo().mapped_block_count > count_before
    del block
    return is_mapped


def get_process_state():
    return {
        "torch": torch.get_rng_state().tolist(),
        "numpy": np.random.get_state()[1].tolist(),
        "python": random.getstate(),
        "cudnn": torch.backends.cudnn.benchmark,
        "grad": torch.is_grad_enabled(),
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        "malloc": HAS_GLIBC and is_large_block_mapped(),
    }


def test_training_restores_the_process_state_on_failure_and_on_success(volumes, tmp_path, monkeypatch):
    def run_training():
        monai_semiseg.train(volumes, tmp_path, steps=2, settings=get_small_settings("supervised"))

    def raise_error(budget):
        assert torch.backends.cudnn.benchmark
        raise MemoryError

    expected = get_process_state()
    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(Budget, "advance", raise_error)
        run_training()
    assert get_process_state() == expected
    run_training()
    assert get_process_state() == expected


@pytest.mark.skipif(not HAS_GLIBC, reason="mallopt needs glibc")
def test_memory_is_reused_until_the_outermost_context_exits():
    with reuse_freed_memory():
        with reuse_freed_memory():
            pass
        assert not is_large_block_mapped()
    assert is_large_block_mapped()
