"""Joins a runner's workers into a torch process group. Only the workers import torch."""

from dataclasses import dataclass
from datetime import timedelta
from ipaddress import ip_address
from typing import Any

import ray
from ray.train.backend import Backend, BackendConfig
from ray.train.collective import broadcast_from_rank_zero

from dropworks.protocol import JobConfig

# Ranks wait for each other through downloads and outages. The lease is what notices a hang.
_TIMEOUT = timedelta(days=2)


class _GroupBackend(Backend):
    share_cuda_visible_devices = True  # NCCL needs to see its peers' GPUs


@dataclass
class GroupConfig(BackendConfig):
    @property
    def backend_cls(self) -> type[Backend]:
        return _GroupBackend


def enter(config: dict[str, Any]) -> None:
    """What Ray Train runs on each worker."""
    import torch

    from dropworks_workers.runner.loop import work

    job: JobConfig = config["job"]
    assert job.shape
    on_gpu = job.shape.gpus > 0 and torch.cuda.is_available()
    if on_gpu:
        from ray.train.torch import get_device

        torch.cuda.set_device(get_device())
    if job.shape.workers > 1:
        # NCCL refuses two ranks on one GPU, which fractions allow.
        _join("cpu:gloo,cuda:nccl" if on_gpu and job.shape.gpus == 1 else "gloo", config["scratch"])
    work(job)


def _join(backend: str, scratch: str) -> None:
    from torch import distributed

    context = ray.train.get_context()
    rank, size = context.get_world_rank(), context.get_world_size()
    address = ray.util.get_node_ip_address()
    store: distributed.Store
    if ip_address(address).is_loopback:  # a TCPStore would listen on every interface all the same
        store = distributed.FileStore(f"{scratch}/rendezvous", size)
    elif rank == 0:
        store = distributed.TCPStore(address, 0, size, is_master=True, wait_for_workers=False)
        broadcast_from_rank_zero((address, store.port))
    else:
        host, port = broadcast_from_rank_zero((address, 0))
        store = distributed.TCPStore(host, port, size)
    distributed.init_process_group(
        backend, store=store, rank=rank, world_size=size, timeout=_TIMEOUT
    )
