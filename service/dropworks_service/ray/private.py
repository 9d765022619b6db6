"""How Ray is started: on loopback, behind a token, and contacting nobody."""

import logging
import os
import shutil
import site
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dropworks_service.credentials import ray_token_file, secret_in
from dropworks_service.ray import internals
from dropworks_service.ray.gpus import offer_gpus

logger = logging.getLogger(__name__)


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
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0" if loopback else "1",  # Linux obeys it too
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
    home: Path,
    *,
    cpus: int | None = None,
    gpus: int | None = None,
    notify: Callable[[str], object] = logger.warning,
) -> Iterator[str]:
    """Run Ray for as long as the block lasts, connect this process, and give the dashboard's URL.

    Call it from the main thread of a process that has not imported Ray. Without `cpus`, Ray counts
    the hardware's. It gets up to `gpus` of the GPUs that torch can use, and `notify` hears why it
    gets fewer.
    """
    if "ray" in sys.modules:
        raise RuntimeError("Ray reads its settings at import, so call private_ray before that")
    # Ray's sockets lie below this folder, and a socket's path is limited to about 100 bytes.
    scratch = tempfile.mkdtemp(prefix="dw-", dir="/tmp")
    os.environ.update(private_environment(home), RAY_TMPDIR=scratch)
    for inherited in ("RAY_ADDRESS", "RAY_AUTH_TOKEN"):
        os.environ.pop(inherited, None)

    import ray

    internals.let_the_agent_take_any_port()
    try:
        offer = offer_gpus(gpus)
        if offer.notice:
            notify(offer.notice)
        context: Any = ray.init(
            address="local",
            num_cpus=cpus,
            num_gpus=offer.count,
            include_dashboard=True,
            dashboard_host="127.0.0.1",
            log_to_driver=False,
            **internals.LOOPBACK_ARGUMENTS,
        )
        internals.name_the_cluster_for_jobs(context.address_info["gcs_address"])
        yield f"http://{context.dashboard_url}"
    finally:
        ray.shutdown()
        shutil.rmtree(scratch, ignore_errors=True)
