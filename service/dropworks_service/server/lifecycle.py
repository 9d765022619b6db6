"""A running server: the API, the dispatcher and, unless one is given, its own Ray."""

import gc
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from ipaddress import ip_address

import uvicorn
from sqlalchemy.exc import ArgumentError, DBAPIError
from starlette.types import ASGIApp

from dropworks.presence import Presence, host_id, token_digest
from dropworks.storage import Storage
from dropworks_service import experiments
from dropworks_service.database.engine import Database
from dropworks_service.database.migration import migrate
from dropworks_service.dispatch.dispatcher import Dispatcher
from dropworks_service.dispatch.supervisor import Supervisor
from dropworks_service.errors import StartupError
from dropworks_service.queue import cluster
from dropworks_service.ray.api import RayApi
from dropworks_service.server import home
from dropworks_service.server.app import create_app
from dropworks_service.server.prefix import Prefix
from dropworks_service.service import Service
from dropworks_service.settings import ServerSettings

_DRAIN_SECONDS = 20


@contextmanager
def running(
    settings: ServerSettings, host: str = "127.0.0.1", port: int = 0, *, trains: bool = True
) -> Iterator[Service]:
    """Serve for as long as the block lasts. Without `trains`, there is no Ray and no dispatcher."""
    settings.make_home()
    with ExitStack() as stack:
        embedded = None
        if embeds := trains and not settings.ray_address:
            stack.enter_context(home.locked_for_one_server(settings))
        listener = stack.enter_context(_listen(host, port))
        local_url = _url_of(listener)
        # The presence file is removed after the database is closed, and before the port is freed.
        presence = _presence(settings, listener, trains=trains)
        sole_host = embeds or settings.uses_sqlite
        stack.enter_context(home.present(settings, presence, sole_host=sole_host))
        service = _open(settings, (trains and settings.url) or local_url)
        stack.callback(service.database.close)
        service.on_loopback = ip_address(listener.getsockname()[0]).is_loopback
        if trains and settings.ray_address:
            service.ray = RayApi(settings.ray_address, settings.dashboard_token())
        elif trains:
            settings.worker_url = local_url
            embedded = stack.enter_context(Supervisor(service))
        app = create_app(service)
        gc.freeze()  # or each full collection walks every imported module, and stalls a request
        stack.callback(gc.unfreeze)
        if embedded:
            embedded.wait()
        if trains:
            dispatcher = Dispatcher(service)
            _first_look(service, dispatcher, alone=embedded is not None)
        stack.enter_context(_serving(Prefix(app, service.url), listener))
        if trains:
            dispatcher.start()
            stack.callback(dispatcher.stop)
            settings.url_file.write_text(local_url)
            stack.callback(settings.url_file.unlink, missing_ok=True)
        if embedded:
            stack.callback(_drain, service)
        stack.callback(service.closing.set)
        yield service


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise StartupError(f"Can't listen on {host}:{port}: {error}. Try --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _presence(settings: ServerSettings, listener: socket.socket, *, trains: bool) -> Presence:
    address, port = listener.getsockname()[:2]
    host, url = socket.gethostname(), _url_of(listener)
    remote_url = f"http://{host}:{port}" if ip_address(address).is_unspecified else url
    return Presence(
        host=host,
        host_id=host_id(),
        url=url,
        remote_url=settings.url or (None if ip_address(address).is_loopback else remote_url),
        token_digest=token_digest(settings.admin_token()),
        trains=trains,
    )


def _open(settings: ServerSettings, url: str) -> Service:
    try:
        database = Database(settings.database)
        migrate(database)
    except ArgumentError:
        example = "sqlite:////path/to/file or postgresql://user:password@host/name"
        raise StartupError(f"DROPWORKS_DATABASE_URL should look like {example}.") from None
    except DBAPIError as error:
        raise StartupError(f"Can't open the database: {error.orig}") from None
    try:
        storage = Storage(settings.storage_location)
        # Writing only once lets a server start on a full storage, so that work can be deleted.
        if not storage.exists("dropworks"):
            storage.write("dropworks", b"This folder is the storage of a Dropworks server.\n")
    except (OSError, ValueError) as error:
        raise StartupError(f"Can't write to DROPWORKS_STORAGE: {error}") from None
    return Service(settings, database, storage, url.rstrip("/"))


def _first_look(service: Service, dispatcher: Dispatcher, *, alone: bool) -> None:
    """Learn what the cluster has before the first request asks."""
    if alone:  # the home's lock shows that an earlier dispatcher is dead
        with service.database.write() as connection:
            cluster.change(connection, dispatcher=None)
    dispatcher.tick()


@contextmanager
def _serving(app: ASGIApp, listener: socket.socket) -> Iterator[None]:
    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        lifespan="off",
        ws="none",
        timeout_keep_alive=75,
        timeout_graceful_shutdown=5,
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener.dup()],), name="api", daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join()


def _drain(service: Service) -> None:
    """The embedded Ray ends with the server, so have its runners save where they are."""
    deadline = time.monotonic() + _DRAIN_SECONDS
    with suppress(DBAPIError, KeyboardInterrupt):
        while time.monotonic() < deadline:
            with service.database.write() as connection:
                if not experiments.requeue_running(connection, "the server was stopped"):
                    return
            time.sleep(0.1)
