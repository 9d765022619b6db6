"""The device, the threads and the precision. They follow from the spec and the machine alone."""

import gc
import os
import platform
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import nn

from dropworks.errors import ExperimentError, is_out_of_memory
from dropworks.inputs import gpu_cache
from dropworks.seeds import restoring_generators
from dropworks.settings import GPU_FAULT_VARIABLE
from dropworks.spec import ExperimentSpec
from dropworks.torch_private import cpu_has_bfloat16
from dropworks.training.workers import WorkerGroup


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
    faults = [gpu_fault()] if asked else WorkerGroup(cpu).gather(gpu_fault())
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
    # A Dropworks node hides a GPU that it found unusable, and puts the reason in this variable.
    return gpu_fault() if torch.cuda.device_count() else os.environ.get(GPU_FAULT_VARIABLE)


def gpu_share(spec: ExperimentSpec) -> float:
    """The share of its GPU's memory that a worker may use."""
    return min(spec.resources.gpus_per_worker or 1.0, 1.0)


def gpu_memory(spec: ExperimentSpec, device: torch.device) -> float:
    """The bytes that a worker may use on its GPU. 0 on the CPU."""
    if device.type != "cuda":
        return 0
    return gpu_share(spec) * int(torch.cuda.get_device_properties(device).total_memory)


def free_gpu_memory() -> None:
    """Give the driver back all GPU memory that no live model holds."""
    gpu_cache.clear()
    if torch.cuda.is_initialized():
        gc.collect()
        torch.cuda.empty_cache()


def choose_precision(spec: ExperimentSpec, network: nn.Module, device: torch.device) -> torch.dtype:
    """The choice never depends on the method, so that compared runs have the same rounding."""
    if spec.training.precision == "float32":
        return torch.float32
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if native else torch.float16
    # Without convolutions, casting the weights to bfloat16 costs as much time as it saves.
    gains = cpu_has_bfloat16() and any(isinstance(part, nn.Conv2d) for part in network.modules())
    return torch.bfloat16 if gains or spec.training.precision == "mixed" else torch.float32


@contextmanager
def configured_for(spec: ExperimentSpec, device: torch.device) -> Iterator[None]:
    """Set torch's global options for a run, and restore them and the generators afterwards."""
    with ExitStack() as stack:
        stack.enter_context(restoring_generators(device))
        stack.enter_context(torch.enable_grad())
        if (threads := spec.resources.cpus_per_worker) and threads != torch.get_num_threads():
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(threads)
        if device.type == "cuda":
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
