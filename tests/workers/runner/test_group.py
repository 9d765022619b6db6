"""How a worker sets torch up. Ray's part is tested in tests/cluster."""

import os
from datetime import timedelta
from types import SimpleNamespace

import pytest
import ray.train
from torch import distributed

from dropworks.protocol import Shape
from dropworks.spec import ExperimentSpec
from dropworks.training import devices
from dropworks_workers.runner import group, loop
from tests.support.servers import small


@pytest.fixture
def enter(monkeypatch, tmp_path):
    """Enters as the only worker of a group on loopback, and stops short of claiming work."""
    context = SimpleNamespace(get_world_rank=lambda: 0, get_world_size=lambda: 1)
    monkeypatch.setattr(ray.train, "get_context", lambda: context)
    monkeypatch.setattr(ray.util, "get_node_ip_address", lambda: "127.0.0.1")
    monkeypatch.setattr(loop, "work", lambda config: None)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "")
    monkeypatch.setenv("DW_GPU_FAULT", "")
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)

    def enter(workers, gpus=0):
        config = SimpleNamespace(shape=Shape(workers=workers, cpus=1, gpus=gpus))
        group.run_worker({"config": config, "scratch": str(tmp_path)})

    yield enter
    if distributed.is_initialized():
        distributed.destroy_process_group()


@pytest.mark.parametrize(("gpus", "visible"), [(0, ""), (1, "0,1")])
def test_a_worker_sees_gpus_only_if_it_was_given_one(enter, gpus, visible):
    enter(workers=1, gpus=gpus)
    assert os.environ["CUDA_VISIBLE_DEVICES"] == visible


def test_workers_that_were_given_an_unusable_gpu_join_without_nccl_and_know_why(enter):
    enter(workers=2, gpus=1)
    assert distributed.get_backend() == "gloo"
    spec = ExperimentSpec.parse(small())
    assert devices.why_no_gpu(spec, devices.choose_device(spec)).startswith("torch 2.")


def test_the_store_waits_as_long_as_the_group(enter):
    enter(workers=2)
    assert distributed.group.WORLD.get_group_store().timeout == timedelta(days=2)


def test_gloo_takes_the_interface_of_rays_address_unless_the_operator_chose(enter, monkeypatch):
    enter(workers=2)
    loopback = os.environ["GLOO_SOCKET_IFNAME"]
    assert loopback in ("lo", "lo0")
    distributed.destroy_process_group()
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", f"{loopback},{loopback}")
    enter(workers=2)
    assert os.environ["GLOO_SOCKET_IFNAME"] == f"{loopback},{loopback}"
