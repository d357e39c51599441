"""Selection of the compute device."""

import os
import re
from functools import cache

import torch

from monai_semiseg.console import log
from monai_semiseg.errors import UserError

_CUDA_ARCHITECTURE = re.compile(r"(sm|compute)_(\d+)(\d)([a-z]?)")


def resolve_device(name: str | torch.device = "auto") -> torch.device:
    """Return the device that ``name`` stands for, or raise ``UserError`` if it is unusable.

    ``cuda`` is this rank's GPU under ``torchrun``, otherwise the first. ``auto`` is ``cuda`` if there is a
    GPU that the installed torch has kernels for, otherwise the CPU.
    """
    name = str(name)
    if name in ("cpu", "cpu:0") or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    gpu_name = f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if name in ("auto", "cuda") else name
    gpu_names = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if gpu_name not in gpu_names:
        choices = ", ".join(["auto", "cpu", *gpu_names])
        missing_name = gpu_name if gpu_names else name
        raise UserError(f"This machine has no device {missing_name!r}. Choose one of: {choices}.")

    device = torch.device(gpu_name)
    major, minor = torch.cuda.get_device_capability(device)
    architectures = torch.cuda.get_arch_list()
    if has_kernels((major, minor), architectures):
        return device
    reason = (
        f"torch {torch.__version__} has no kernels for {gpu_name} (compute capability {major}.{minor}); "
        f"it was built for {', '.join(architectures)}."
    )
    hint = (
        "To use the GPU, install a build of torch that supports it: https://pytorch.org/get-started/locally/"
    )
    if name != "auto":
        raise UserError(f"{reason}\n{hint}\nOtherwise pass --device cpu.")
    _warn_once(f"Using the CPU, because {reason} {hint}")
    return torch.device("cpu")


def has_kernels(capability: tuple[int, int], architectures: list[str]) -> bool:
    """Return whether a torch build for ``architectures`` runs on a GPU of compute ``capability``.

    A binary (``sm_80``) runs on later minor versions of its major version, and PTX (``compute_80``) on every
    later version. The suffix ``a`` restricts either to the exact version, and ``f`` to the major version.
    """
    matches = [match for name in architectures if (match := _CUDA_ARCHITECTURE.fullmatch(name))]
    if not matches:  # ROCm, whose architectures have other names.
        return True
    for match in matches:
        code_type, major, minor, suffix = match.groups()
        target = (int(major), int(minor))
        if suffix == "a":
            is_compatible = capability == target
        elif code_type == "sm" or suffix == "f":
            is_compatible = capability[0] == target[0] and capability >= target
        else:
            is_compatible = capability >= target
        if is_compatible:
            return True
    return False


@cache
def _warn_once(message: str) -> None:
    """One command resolves its device several times: for planning, training and scoring."""
    log.warning("%s", message)
