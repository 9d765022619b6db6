"""Joins a runner's workers into a torch process group. Only the workers import torch."""

import os
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from ipaddress import ip_address
from typing import TYPE_CHECKING, Any

import psutil
import ray
from ray.train.backend import Backend, BackendConfig
from ray.train.collective import broadcast_from_rank_zero

from dropworks.protocol import JobConfig
from dropworks.settings import GPU_FAULT_VARIABLE

if TYPE_CHECKING:
    from torch.distributed import Store

# A rank may wait for another through a long download or outage. A real hang needs no timeout here,
# since the server notices it when the experiment's lease expires.
_TIMEOUT = timedelta(days=2)


class _GroupBackend(Backend):
    share_cuda_visible_devices = True  # NCCL needs to see its peers' GPUs


@dataclass
class GroupConfig(BackendConfig):
    @property
    def backend_cls(self) -> type[Backend]:
        return _GroupBackend


def run_worker(train_loop_config: dict[str, Any]) -> None:
    """What Ray Train runs on each worker."""
    config: JobConfig = train_loop_config["config"]
    assert config.shape
    if not config.shape.gpus:
        # Ray leaves all of a node's GPUs visible to a worker that it gave none.
        os.environ["CUDA_VISIBLE_DEVICES"] = ""

    from dropworks_workers.runner.loop import work

    on_gpu = config.shape.gpus > 0 and _select_gpu()
    if config.shape.workers > 1:
        # NCCL refuses two ranks on one GPU, which fractions allow.
        _join(train_loop_config["scratch"], can_use_nccl=on_gpu and config.shape.gpus == 1)
    work(config)


def _select_gpu() -> bool:
    """Make the GPU that Ray gave this worker the current one. Says whether torch can use it."""
    import torch

    from dropworks.training.devices import gpu_fault

    if torch.cuda.is_available():
        from ray.train.torch import get_device

        with suppress(RuntimeError):  # `gpu_fault` gives the cause.
            torch.cuda.set_device(get_device())
    if fault := gpu_fault():
        os.environ[GPU_FAULT_VARIABLE] = fault
    return fault is None


def _join(scratch: str, *, can_use_nccl: bool) -> None:
    from torch import distributed

    context = ray.train.get_context()
    rank, size = context.get_world_rank(), context.get_world_size()
    address = ray.util.get_node_ip_address()
    _bind_gloo(address)
    store = _rendezvous(address, rank, size, scratch)
    # NCCL sets itself up through the store at its first use, which may follow a long download.
    store.set_timeout(_TIMEOUT)
    # All ranks need the same backend, and one node's GPU may be unusable where another's is not.
    store.set(f"nccl/{rank}", str(can_use_nccl))
    all_can = all(store.get(f"nccl/{each}") == b"True" for each in range(size))
    backend = "cpu:gloo,cuda:nccl" if all_can else "gloo"
    distributed.init_process_group(
        backend, store=store, rank=rank, world_size=size, timeout=_TIMEOUT
    )


def _bind_gloo(address: str) -> None:
    """By default gloo listens where the hostname resolves to, which on Debian is 127.0.1.1."""
    for interface, assigned in psutil.net_if_addrs().items():
        if any(each.address == address for each in assigned):
            os.environ["GLOO_SOCKET_IFNAME"] = os.environ.get("GLOO_SOCKET_IFNAME") or interface


def _rendezvous(address: str, rank: int, size: int, scratch: str) -> "Store":
    """The key-value store through which the ranks find each other."""
    from torch.distributed import FileStore, TCPStore

    if ip_address(address).is_loopback:  # A TCPStore listens on every interface, even so.
        return FileStore(f"{scratch}/rendezvous", size)
    if rank == 0:
        store = TCPStore(address, 0, size, is_master=True, wait_for_workers=False)
        broadcast_from_rank_zero((address, store.port))
        return store
    host, port = broadcast_from_rank_zero((address, 0))
    return TCPStore(host, port, size)
