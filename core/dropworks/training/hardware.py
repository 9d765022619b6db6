"""The device, the threads and the precision. They follow from the spec and the machine alone."""

import ctypes
import gc
import os
import platform
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import nn

from dropworks import __version__
from dropworks.data.splits import Data
from dropworks.errors import ExperimentError
from dropworks.records import Environment
from dropworks.settings import GPU_FAULT_VARIABLE
from dropworks.spec import ExperimentSpec
from dropworks.training.batches import release_gpu_images
from dropworks.training.memory import is_out_of_memory
from dropworks.training.team import Team

_MODEL_LIBRARIES = {"vgg16": "torchvision", "squeezenet": "torchvision", "timm": "timm"}
_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -2, -3, -4
_KEEP_FREED = {_M_MMAP_MAX: 0, _M_TRIM_THRESHOLD: -1, _M_TOP_PAD: 2**26}
# Where glibc's own thresholds settle in a process that has used large blocks.
_RETURN_FREED = {
    _M_MMAP_MAX: 2**16,
    _M_MMAP_THRESHOLD: 2**25,
    _M_TRIM_THRESHOLD: 2**26,
    _M_TOP_PAD: 2**17,
}


def gpu_fault(index: int | None = None) -> str | None:
    """Why torch can't train on a GPU, by default the current one. None if it can.

    This runs a kernel, because torch also lists cards that its build has no kernels for.
    """
    build = f"torch {torch.__version__}"
    if not torch.backends.cuda.is_built():
        return f"{build} was built without CUDA"
    # torch reports a driver that is too old only as a warning.
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        if not torch.cuda.is_available():
            cause = warned[0].message if warned else "check the driver and CUDA_VISIBLE_DEVICES"
            return f"{build} finds no usable GPU ({_first_line(cause)})"
        try:
            torch.ones(2, device="cuda" if index is None else f"cuda:{index}").sum().item()
        except RuntimeError as error:
            if not is_out_of_memory(error):
                return f"{build} can't run on this GPU ({_first_line(error)})"
    return None


def _first_line(message: object) -> str:
    return str(message).strip().partition("\n")[0]


def choose_device(spec: ExperimentSpec) -> torch.device:
    """All workers call this together. By default they take their GPUs only if all of them can."""
    cpu, asked = torch.device("cpu"), spec.resources.gpus_per_worker
    if asked == 0:
        return cpu
    faults = [gpu_fault()] if asked else Team(cpu).gather(gpu_fault())
    return cpu if any(faults) else torch.device("cuda", torch.cuda.current_device())


def check_device(spec: ExperimentSpec, device: torch.device) -> None:
    if (gpus := spec.resources.gpus_per_worker) and device.type != "cuda":
        raise ExperimentError(
            f"resources.gpus_per_worker is {gpus:g}, but on {platform.node()} {gpu_fault()}: "
            "install a driver and a build of torch that suit the GPU, or set it to 0 to train on "
            "the CPU"
        )


def why_no_gpu(spec: ExperimentSpec, device: torch.device) -> str | None:
    """Why a spec that leaves the device open trains on the CPU, where the driver lists a GPU."""
    if spec.resources.gpus_per_worker is not None or device.type != "cpu":
        return None
    # Our Ray nodes hide a GPU that they found unusable, and pass on why.
    return gpu_fault() if torch.cuda.device_count() else os.environ.get(GPU_FAULT_VARIABLE)


def gpu_share(spec: ExperimentSpec) -> float:
    """The share of its GPU's memory that a worker may use."""
    return min(spec.resources.gpus_per_worker or 1.0, 1.0)


def gpu_memory(spec: ExperimentSpec, device: torch.device) -> float:
    """The bytes that a worker may use on its GPU."""
    return gpu_share(spec) * int(torch.cuda.get_device_properties(device).total_memory)


def free_gpu_memory() -> None:
    """Give the driver back all GPU memory that no live model holds."""
    release_gpu_images()
    if torch.cuda.is_initialized():
        gc.collect()
        torch.cuda.empty_cache()


def choose_precision(spec: ExperimentSpec, network: nn.Module, device: torch.device) -> torch.dtype:
    """The method has no say in it, so that runs which are compared round alike."""
    if spec.training.precision == "float32":
        return torch.float32
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if native else torch.float16
    # Without convolutions, casting the weights costs what the faster products save.
    gains = _cpu_has_bfloat16() and any(isinstance(part, nn.Conv2d) for part in network.modules())
    return torch.bfloat16 if gains or spec.training.precision == "mixed" else torch.float32


@contextmanager
def borrowed(spec: ExperimentSpec, device: torch.device) -> Iterator[None]:
    """Set the process up for a run, and leave it as it was found."""
    gpus = [device.index] if device.type == "cuda" else []
    with ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng(gpus, device_type="cuda"))
        stack.enter_context(torch.enable_grad())
        if (threads := spec.resources.cpus_per_worker) and threads != torch.get_num_threads():
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(threads)
        if gpus:
            limit = torch.cuda.set_per_process_memory_fraction
            before = torch.cuda.get_per_process_memory_fraction(device)
            stack.callback(limit, before, device)
            limit(min(before, gpu_share(spec)), device)
            cudnn = torch.backends.cudnn
            stack.callback(setattr, cudnn, "benchmark", cudnn.benchmark)
            stack.callback(setattr, cudnn, "allow_tf32", cudnn.allow_tf32)
            # TF32 would keep an exported model from giving its recorded error on a CPU.
            cudnn.benchmark, cudnn.allow_tf32 = True, False
        yield


@contextmanager
def reusing_memory() -> Iterator[None]:
    """Make glibc keep freed blocks. Otherwise every step faults its activations in anew."""
    if (libc := _glibc()) is None:
        yield
        return
    for option, value in _KEEP_FREED.items():
        libc.mallopt(option, value)
    try:
        yield
    finally:
        for option, value in _RETURN_FREED.items():
            libc.mallopt(option, value)
        libc.malloc_trim(2**26)


def describe(
    spec: ExperimentSpec, device: torch.device, precision: torch.dtype, data: Data, recipe: str
) -> Environment:
    versions = {
        "python": platform.python_version(),
        "dropworks": __version__,
        "torch": str(torch.__version__),
        "numpy": np.__version__,
    }
    if library := _MODEL_LIBRARIES.get(spec.model.name.partition("/")[0]):
        versions[library] = sys.modules[library].__version__
    return Environment(
        versions=versions,
        device=torch.cuda.get_device_name(device) if device.type == "cuda" else processor(),
        threads=torch.get_num_threads(),
        precision=str(precision).removeprefix("torch."),
        data_fingerprint=data.fingerprint,
        train_fingerprint=data.fingerprints["train"],
        val_fingerprint=data.fingerprints["val"],
        test_fingerprint=data.fingerprints["test"],
        recipe=recipe,
    )


@cache
def processor() -> str:
    with suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        for line in lines:
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def _cpu_has_bfloat16() -> bool:
    return bool(torch.cpu._is_avx512_bf16_supported())


@cache
def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
