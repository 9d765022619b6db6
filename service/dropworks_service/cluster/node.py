"""Runs one node of a Ray cluster in the foreground, behind a token and without telemetry.

It ends when any part of the node dies, so that whatever supervises it starts the whole again.
`ray start` can't take its place, because that refuses to join a cluster on loopback.
"""

import os
import signal
import sys
import time
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Any

import typer

from dropworks.files import atomic_write
from dropworks_service.credentials import kept_from_jobs, ray_token_file
from dropworks_service.ray.gpus import offer_gpus
from dropworks_service.ray.internals import RayNode
from dropworks_service.ray.private import private_environment
from dropworks_service.ray.processes import Descendants
from dropworks_service.settings import ServerSettings

_OBJECT_STORE_BYTES = 200 * 2**20  # neither data nor weights pass through it


def main(
    join: Annotated[
        str | None, typer.Option(help="The head's HOST:PORT. Without it, this is the head.")
    ] = None,
    host: Annotated[
        str, typer.Option(help="The address to listen on. 0.0.0.0 lets other machines in.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(help="Where the head takes other nodes.")] = 6379,
    dashboard_port: Annotated[int, typer.Option(help="The head's dashboard and Jobs.")] = 8265,
    health_port: Annotated[int, typer.Option(help="Answers /api/healthz.")] = 52365,
    cpus: Annotated[int | None, typer.Option(min=0, help="By default, all.")] = None,
    gpus: Annotated[
        int | None,
        typer.Option(min=0, envvar="DROPWORKS_GPUS", help="By default, all that torch can use."),
    ] = None,
) -> None:
    """Run a node of a Ray cluster. All nodes and the server share DROPWORKS_RAY_TOKEN."""
    try:
        address = ip_address(host)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--host") from None
    _prepare(loopback=address.is_loopback)
    offer = offer_gpus(gpus)
    if offer.notice:
        print(offer.notice, file=sys.stderr, flush=True)
    options: dict[str, Any] = {
        "node_ip_address": None if address.is_unspecified else host,
        "num_cpus": cpus,
        "num_gpus": offer.count,
        "dashboard_agent_listen_port": health_port,
        "object_store_memory": _OBJECT_STORE_BYTES,
        # Nodes that shared a folder on one machine would race for the names of their sockets.
        "temp_dir": f"{os.environ.get('RAY_TMPDIR', '/tmp')}/ray-{health_port}",
    }
    if join is None:
        options |= {"gcs_server_port": port, "include_dashboard": True, "no_monitor": True}
        options |= {"dashboard_host": host, "dashboard_port": dashboard_port}
    _run(join, options)


def _prepare(*, loopback: bool) -> None:
    settings = ServerSettings()
    if settings.ray_token is None:
        sys.exit("Set DROPWORKS_RAY_TOKEN to a secret, the same on every node and on the server.")
    settings.make_home()
    home = settings.home / "node"
    os.environ.setdefault("XDG_CACHE_HOME", str(Path.home() / ".cache"))  # HOME is about to change
    os.environ.update(private_environment(home, loopback=loopback))
    with atomic_write(ray_token_file(home), private=True) as file:  # Nodes may share a home.
        file.write(settings.ray_token.get_secret_value().encode())
    for name in list(os.environ):
        if kept_from_jobs(name) or name in ("RAY_ADDRESS", "RAY_AUTH_TOKEN"):
            del os.environ[name]


def _run(join: str | None, options: dict[str, Any]) -> None:
    for stop in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop, lambda *_: sys.exit(0))
    descendants = Descendants(os.getpid())
    try:
        node = RayNode(join, options)
        print(f"This node is part of the Ray cluster at {node.gcs_address}", flush=True)
        while not (dead := node.dead_process()):
            if join and node.head_was_restarted():
                sys.exit("Ray's head was restarted, so this node has to join it again.")
            descendants.note()
            time.sleep(1)
        sys.exit(f"Ray's {dead} has ended. Its log is in {node.logs_folder}.")
    finally:
        descendants.note()
        descendants.kill()


if __name__ == "__main__":
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    app.command()(main)
    app()
