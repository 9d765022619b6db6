"""Every private name of Ray that the service uses.

A test holds each, and pyproject.toml bounds Ray. Ray reads its settings when it is imported, so
each function imports what it needs.
"""

from functools import partialmethod
from typing import Any

LOOPBACK_ARGUMENTS: dict[str, Any] = {"_node_ip_address": "127.0.0.1"}
"""For `ray.init`."""


def let_the_agent_take_any_port() -> None:
    """Without this, the second Ray on a machine finds the port taken and can start no Job.

    `ray.init` has no argument for the port.
    """
    from ray._private.parameter import RayParams

    any_port = partialmethod(RayParams.__init__, dashboard_agent_listen_port=0)
    RayParams.__init__ = any_port  # type: ignore[method-assign, assignment]


def name_the_cluster_for_jobs(gcs_address: str, temp_dir: str | None = None) -> None:
    """Without this, a Job's driver connects to whichever Ray on the machine it finds first."""
    from ray._private.utils import write_ray_address

    write_ray_address(gcs_address, temp_dir)


def gpu_manager() -> Any:
    """What counts this machine's GPUs, and knows the variable that hides them."""
    from ray._private.accelerators import get_accelerator_manager_for_resource

    return get_accelerator_manager_for_resource("GPU")


class RayNode:
    """Starts the processes of one node: the head, or one that joins the head at `join`."""

    def __init__(self, join: str | None, options: dict[str, Any]) -> None:
        """`options` are those of Ray's `RayParams`."""
        from ray._private import services
        from ray._private.node import Node
        from ray._private.parameter import RayParams

        parameters = RayParams(gcs_address=join, min_worker_port=0, max_worker_port=0, **options)
        if parameters.node_ip_address is None:
            parameters.update(node_ip_address=services.get_node_ip_address(join))
        self._node = Node(parameters, head=join is None, shutdown_at_exit=False)
        self.gcs_address: str = self._node.gcs_address
        self.logs_folder: str = self._node.get_logs_dir_path()
        name_the_cluster_for_jobs(self.gcs_address, self._node.get_temp_dir_path())

    def dead_process(self) -> str | None:
        """The name of a process of this node that has ended."""
        return next((str(name) for name, _ in self._node.dead_processes()), None)

    def head_was_restarted(self) -> bool:
        """Ray itself would wait a minute for a head that will never know this node again."""
        from ray.exceptions import RayError

        try:
            self._node.get_gcs_client().internal_kv_exists(b"", None, timeout=2)
        except RayError as error:
            return "WrongClusterID" in str(error)
        return False
