"""Ray's private names stand in one file of each package, and the installed Ray has them."""

import ast
import inspect
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PRIVATE_MODULE = re.compile(r"ray(\.\w+)*\.(_\w+|v2)\b")


def imported(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            package = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from (package + alias.name for alias in node.names)


def test_no_other_file_imports_a_private_part_of_ray():
    files = (file for top in ("core", "service", "workers") for file in (ROOT / top).rglob("*.py"))
    importers = {file for file in files if any(map(PRIVATE_MODULE.match, imported(file)))}
    assert importers == {
        ROOT / "service/dropworks_service/ray/internals.py",
        ROOT / "workers/dropworks_workers/ray_internals.py",
    }


def parameters(function):
    return set(inspect.signature(function).parameters)


def test_ray_has_what_the_service_uses_to_start_a_node():
    import ray
    from ray._private import services, utils
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    from dropworks_service.ray import internals

    assert parameters(RayParams) >= {
        *("gcs_address", "gcs_server_port", "node_ip_address", "temp_dir", "no_monitor"),
        *("min_worker_port", "max_worker_port", "num_cpus", "num_gpus", "object_store_memory"),
        *("include_dashboard", "dashboard_host", "dashboard_port", "dashboard_agent_listen_port"),
    }
    assert parameters(Node) >= {"head", "shutdown_at_exit"}
    used = {"dead_processes", "get_gcs_client", "get_logs_dir_path", "get_temp_dir_path"}
    assert set(dir(Node)) >= {"gcs_address", *used}
    assert parameters(utils.write_ray_address) == {"ray_address", "temp_dir"}
    assert parameters(services.get_node_ip_address) == {"address"}
    assert all(name in inspect.getsource(ray.init) for name in internals.LOOPBACK_ARGUMENTS)
    assert set(dir(internals.gpu_manager())) >= {
        "get_visible_accelerator_ids_env_var",
        "get_current_node_num_accelerators",
        "get_current_process_visible_accelerator_ids",
    }


@pytest.mark.parametrize("too_large", [True, False])
def test_a_request_past_the_autoscalers_maximum_is_recognised(too_large):
    from ray.train import ControllerError

    from dropworks_workers import ray_internals

    kind = ray_internals.InsufficientClusterResourcesError if too_large else RuntimeError
    error = ControllerError(kind("no room"))
    assert isinstance(error, ray_internals.TrainingFailedError)
    assert ray_internals.exceeds_the_autoscaler(error) == too_large
