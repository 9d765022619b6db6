"""How Ray is started: on loopback, behind a token, and contacting nobody."""

import os
import shutil
import site
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partialmethod
from pathlib import Path
from typing import Any

from dropworks_service.cluster.capacity import Node
from dropworks_service.settings import ray_token_file, secret_in


@dataclass(frozen=True)
class PrivateRay:
    address: str
    """For `ray.init`. With two Rays on a machine, "auto" can pick the wrong one."""
    dashboard_url: str


def private_environment(home: Path, *, loopback: bool = True) -> dict[str, str]:
    """Prepare `home`, and return the variables that Ray must find before it is imported."""
    secret_in(ray_token_file(home))
    # Without this file in HOME, Ray asks the clouds' metadata addresses where it is running,
    # even with usage statistics off.
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    interface = "lo0" if sys.platform == "darwin" else "lo"
    collectives = {"GLOO_SOCKET_IFNAME": interface, "NCCL_SOCKET_IFNAME": interface}
    return {
        "HOME": str(home),
        "PYTHONUSERBASE": site.getuserbase(),
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")]),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0" if loopback else "1",  # holds on Linux too
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN_PATH": str(ray_token_file(home)),
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # or `uv run` uploads the working directory
        "RAY_worker_niceness": "0",  # or training yields to every other program on the machine
        "RAY_prestart_worker_first_driver": "0",  # a Job's variables need fresh workers anyway
        "HF_HUB_DISABLE_TELEMETRY": "1",
        **(collectives if loopback else {}),
    }


@contextmanager
def private_ray(
    home: Path, *, nodes: Sequence[Node] = (), dashboard_port: int | None = None
) -> Iterator[PrivateRay]:
    """Run Ray for as long as the block lasts, and connect this process to it.

    Call it from the main thread of a process that has not imported Ray. `nodes` sets the logical
    resources of the head and of further nodes on this machine; by default Ray counts the hardware.
    """
    if "ray" in sys.modules:
        raise RuntimeError("Ray reads its settings at import, so call private_ray before that")
    # Ray's sockets lie below this folder, and a socket's path is limited to about 100 bytes.
    scratch = tempfile.mkdtemp(prefix="dw-", dir="/tmp")
    os.environ.update(private_environment(home), RAY_TMPDIR=scratch)
    for inherited in ("RAY_ADDRESS", "RAY_AUTH_TOKEN"):
        os.environ.pop(inherited, None)
    import ray
    from ray._private.parameter import RayParams
    from ray._private.utils import write_ray_address
    from ray.cluster_utils import Cluster

    cluster = Cluster(shutdown_at_exit=False) if len(nodes) > 1 else None
    context: Any
    head: dict[str, Any] = {"dashboard_host": "127.0.0.1", "dashboard_port": dashboard_port}
    try:
        if cluster:
            for at, node in enumerate(nodes):
                cluster.add_node(
                    num_cpus=node.cpus,
                    num_gpus=node.gpus,
                    node_ip_address="127.0.0.1",
                    dashboard_agent_listen_port=0,
                    **({} if at else head | {"include_dashboard": True}),
                )
            context = ray.init(address=cluster.address, log_to_driver=False)
        else:
            # `ray.init` has no argument for this port, and of two Rays on one machine, the one
            # that finds it taken can start no Job.
            any_port = partialmethod(RayParams.__init__, dashboard_agent_listen_port=0)
            RayParams.__init__ = any_port  # type: ignore[method-assign, assignment]
            context = ray.init(
                address="local",
                num_cpus=nodes[0].cpus if nodes else None,
                num_gpus=(nodes[0].gpus or None) if nodes else None,
                include_dashboard=True,
                log_to_driver=False,
                _node_ip_address="127.0.0.1",
                **head,
            )
        address = context.address_info["gcs_address"]
        # Ray hands each Job the address that "auto" finds. With a second Ray on the machine, that
        # is either one, unless this file names ours.
        write_ray_address(address)
        yield PrivateRay(address, f"http://{context.dashboard_url}")
    finally:
        ray.shutdown()
        if cluster:
            cluster.shutdown()
        shutil.rmtree(scratch, ignore_errors=True)
