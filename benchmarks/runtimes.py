"""Eager torch against compilers and other runtimes: ``python -m benchmarks.runtimes``.

The network is the planned V-Net. OpenVINO is included if it is installed.
"""

import os
import time
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import onnxruntime
import torch

from benchmarks.timing import time_alternately
from monai_semiseg.engine.precision import MixedPrecisionInferer, place
from monai_semiseg.engine.process_state import reuse_freed_memory
from monai_semiseg.networks import VNet
from monai_semiseg.networks.blocks import fuse_batch_norms

VOLUME, BATCH = torch.randn(1, 1, 96, 80, 48), torch.randn(2, 1, 56, 56, 48)
Job = Callable[[], object]


def make_vnet() -> torch.nn.Module:
    return place(VNet(widths=(32, 64, 128), depths=(2, 2, 2), fold=2), torch.device("cpu"))


def print_timings(title: str, **job_factories: Callable[[], Job]) -> None:
    jobs, startup_seconds = {}, {}
    for name, make_job in job_factories.items():
        start = time.perf_counter()
        jobs[name] = make_job()
        jobs[name]()
        startup_seconds[name] = time.perf_counter() - start
    for name, seconds in time_alternately(15, **jobs).items():
        print(
            f"{title}, {name}: {1000 * seconds:.0f} ms, after {startup_seconds[name]:.1f} s of startup",
            flush=True,
        )


def make_step_job(network: Callable[..., object]) -> Job:
    return lambda: MixedPrecisionInferer()(BATCH, network).float().square().mean().backward()


def make_onnx_runtime_job(onnx_path: Path) -> Job:
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # It would slow the next job.
    return partial(onnxruntime.InferenceSession(onnx_path, options).run, None, {"image": VOLUME.numpy()})


def make_openvino_job(onnx_path: Path) -> Job:
    import openvino

    return partial(openvino.Core().compile_model(onnx_path, "CPU"), VOLUME.numpy())


if __name__ == "__main__":
    with TemporaryDirectory() as directory:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = directory
        network = fuse_batch_norms(make_vnet()).requires_grad_(False)
        onnx_path = Path(directory, "model.onnx")
        torch.onnx.export(network, (VOLUME,), onnx_path, input_names=["image"], verbose=False)
        print_timings(
            "A volume",
            eager=lambda: partial(MixedPrecisionInferer(), VOLUME, network),
            compiled=lambda: partial(MixedPrecisionInferer(), VOLUME, torch.compile(network)),
            onnxruntime=partial(make_onnx_runtime_job, onnx_path),
            **({"openvino": partial(make_openvino_job, onnx_path)} if find_spec("openvino") else {}),
        )
        with reuse_freed_memory():
            print_timings(
                "Forward and backward",
                eager=lambda: make_step_job(make_vnet()),
                compiled=lambda: make_step_job(torch.compile(make_vnet())),
            )
