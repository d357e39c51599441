"""Communication between the ranks that ``torchrun`` starts. With a single process, none takes place."""

import atexit
import os
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, distributed, nn


def get_rank() -> int:
    return int(os.environ.get("RANK", 0)) if get_world_size() > 1 else 0


def get_world_size() -> int:
    return int(os.environ.get("WORLD_SIZE", 1))


def init_process_group(device: torch.device) -> None:
    """Initialize the default process group once. CPU tensors use gloo, so they never wait for a GPU."""
    if get_world_size() > 1 and not distributed.is_initialized():
        if device.type == "cuda":
            torch.cuda.set_device(device)
        distributed.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
        atexit.register(distributed.destroy_process_group)


def all_reduce_max(*values: float) -> list[float]:
    """Return the maximum of each value over the ranks."""
    if get_world_size() == 1:
        return list(values)
    tensor = torch.tensor(values, dtype=torch.float64, device="cpu")
    distributed.all_reduce(tensor, distributed.ReduceOp.MAX)
    return tensor.tolist()


def broadcast_from_rank_zero[T](make_value: Callable[[], T]) -> T:
    """Call ``make_value`` on rank 0 only, and return its result on every rank."""
    objects: list[Any] = [make_value() if get_rank() == 0 else None]
    if get_world_size() > 1:
        distributed.broadcast_object_list(objects, device=torch.device("cpu"))
    return objects[0]


class _ConnectedZero(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *parameters: Tensor) -> Tensor:
        return torch.zeros((), device=parameters[0].device)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[None, ...]:
        return (None,) * len(ctx.needs_input_grad)


def make_connected_zero(network: nn.Module) -> Tensor:
    """Return a zero loss whose autograd graph reaches every parameter but computes no gradient.

    ``DistributedDataParallel`` waits for the gradient hook of every parameter, and a disabled loss leaves
    some unused. This triggers all hooks, without the per-step cost of ``find_unused_parameters``.
    """
    return _ConnectedZero.apply(*network.parameters())
