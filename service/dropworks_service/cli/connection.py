"""Finding the server, or standing in for it."""

import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from typing import Annotated, Any

import typer

from dropworks.client import ApiError, Client, Handle, Unreachable
from dropworks.schemas import API
from dropworks.settings import Settings
from dropworks_service.cli.terminal import err
from dropworks_service.errors import HomeTaken, StartupError

WorkId = Annotated[
    str, typer.Argument(metavar="ID", help="An experiment's or a sweep's id, or the start of it.")
]


def _is_up(client: Client) -> bool:
    try:
        with suppress(ApiError):
            client.transport.request("GET", f"{API}/tokens", retry=False)
    except Unreachable:
        return False
    return True


def stop_on_sigterm() -> None:
    """Have SIGTERM and a closed terminal shut down as cleanly as Ctrl-C does."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
            signal.signal(number, signal.default_int_handler)


@contextmanager
def connect(*, trains: bool = False) -> Iterator[Client]:
    """A client of the server that is configured or running, or else of one in this process.

    That one opens the history only, unless `trains` asks for Ray too.
    """
    settings = Settings()
    with ExitStack() as stack:
        while True:
            client = stack.enter_context(Client(patience=10))
            if settings.url or _is_up(client):
                break
            try:
                client = _stand_in(stack, trains=trains)
                break
            except HomeTaken:  # by a server that will soon answer, or soon be gone
                time.sleep(0.5)
        yield client


def _stand_in(stack: ExitStack, *, trains: bool) -> Client:
    from dropworks_service.server import running
    from dropworks_service.settings import ServerSettings

    settings = ServerSettings()
    if trains and settings.ray_address:
        raise StartupError(
            "Runners on DROPWORKS_RAY_ADDRESS would outlive this command's own server. "
            "Start `dropworks serve` first, or set DROPWORKS_URL."
        )
    stop_on_sigterm()
    with err.status("Starting a server for this run") if trains else nullcontext():
        service = stack.enter_context(running(settings, trains=trains))
    return stack.enter_context(Client(service.url, settings.admin_token()))


def find(client: Client, id: str) -> Handle[Any]:
    return client.sweep(id) if id.startswith("s") else client.experiment(id)
