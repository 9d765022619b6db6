"""Finding the server, or standing in for it."""

import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Annotated, Any

import typer

from dropworks.client import ApiError, Client, Handle, Unreachable
from dropworks.settings import Settings
from dropworks_service.cli.terminal import err

WorkId = Annotated[
    str, typer.Argument(metavar="ID", help="An experiment's or a sweep's id, or the start of it.")
]


def _is_up(client: Client) -> bool:
    try:
        with suppress(ApiError):
            client.transport.request("GET", "/", retry=False)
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
    with Client(patience=10) as client:
        if settings.url or (settings.url_file.exists() and _is_up(client)):
            yield client
            return
    from dropworks_service.server import running
    from dropworks_service.settings import ServerSettings

    stop_on_sigterm()
    with ExitStack() as stack:
        with ExitStack() as starting:
            if trains:
                starting.enter_context(err.status("Starting a server for this run"))
            service = stack.enter_context(running(ServerSettings(), trains=trains))
        yield stack.enter_context(Client(service.url, service.settings.admin_token()))


def find(client: Client, id: str) -> Handle[Any]:
    return client.sweep(id) if id.startswith("s") else client.experiment(id)
