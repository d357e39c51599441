import pytest
import torch

from monai_semiseg import UserError
from monai_semiseg.engine import resolve_device
from monai_semiseg.engine.device import has_kernels


@pytest.mark.parametrize(
    ("capability", "architectures", "expected"),
    [
        ((7, 0), "sm_75 sm_80 compute_120", False),  # V100
        ((6, 1), "sm_75 sm_80 compute_120", False),  # GTX 1080
        ((6, 1), "sm_60 sm_70", True),
        ((8, 9), "sm_75 sm_86 sm_90", True),  # RTX 4090
        ((12, 0), "sm_80 sm_90", False),
        ((12, 0), "sm_80 sm_90 compute_90", True),
        ((12, 0), "sm_90a compute_90a", False),
        ((9, 0), "sm_90a", True),
        ((10, 3), "sm_100f", True),
        ((12, 0), "compute_100f", False),
        ((9, 4), "gfx90a gfx942", True),
    ],
)
def test_binary_and_ptx_compatibility(capability, architectures, expected):
    assert has_kernels(capability, architectures.split()) == expected


@pytest.fixture
def mock_two_gpus(monkeypatch):
    """A V100 and an A100, with a torch build that supports only the A100."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: [(7, 0), (8, 0)][device.index])
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_80"])


def test_auto_selects_the_cpu_and_logs_the_reason_once(mock_two_gpus, caplog):
    assert resolve_device("auto") == resolve_device("auto") == torch.device("cpu")
    assert caplog.text.count("no kernels for cuda:0 (compute capability 7.0)") == 1


@pytest.mark.parametrize(
    ("name", "message"),
    [("cuda", "no kernels"), ("cuda:0", "--device cpu"), ("cuda:2", "no device 'cuda:2'")],
)
def test_an_unusable_gpu_is_rejected(mock_two_gpus, name, message):
    with pytest.raises(UserError, match=message):
        resolve_device(name)


@pytest.mark.parametrize("name", ["auto", "cuda"])
def test_each_rank_gets_its_own_gpu(mock_two_gpus, monkeypatch, name):
    monkeypatch.setenv("LOCAL_RANK", "1")
    assert resolve_device(name) == torch.device("cuda:1")
