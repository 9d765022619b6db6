"""Connections and transactions, alike on SQLite and PostgreSQL."""

import asyncio
import json
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from sqlalchemy import URL, Connection, Double, Engine, create_engine, event, make_url
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.functions import FunctionElement

from dropworks_service.store.changes import Changes

T = TypeVar("T")

_WRITER_LOCK = 0x64726F70
_POOL: dict[str, Any] = {
    "pool_size": 10,
    "max_overflow": 10,
    "json_serializer": partial(json.dumps, ensure_ascii=False, allow_nan=False),
}


class now(FunctionElement[float]):
    """Seconds since 1970 by the database's clock, the one clock that all processes share."""

    type = Double()
    inherit_cache = True


@compiles(now, "sqlite")
def _sqlite_now(*_: Any, **__: Any) -> str:
    return "round((julianday('now') - 2440587.5) * 86400, 3)"


@compiles(now, "postgresql")
def _postgresql_now(*_: Any, **__: Any) -> str:
    return "CAST(round(extract(epoch FROM clock_timestamp()), 3) AS double precision)"


class Database:
    """Readers see a snapshot and never wait. Writers take turns, across processes too.

    SQLite has one writer anyway. Doing the same on PostgreSQL rules out deadlocks, makes a read
    followed by a write atomic, and commits serial numbers in order, which cursors rely on.
    """

    def __init__(self, address: str) -> None:
        url = make_url(address)
        self.is_sqlite = url.get_backend_name() == "sqlite"
        self.engine = _sqlite(url) if self.is_sqlite else _postgresql(url)
        self.changes = Changes()
        self._turn = threading.Lock()  # fairer than SQLite's retries, and spares the pool

    @contextmanager
    def read(self) -> Iterator[Connection]:
        with self.engine.connect() as connection:
            if self.is_sqlite:
                connection.exec_driver_sql("BEGIN")
            else:
                connection.execution_options(isolation_level="REPEATABLE READ")
            yield connection

    async def fetch(self, query: Callable[..., T], *arguments: object) -> T:
        """Call `query(connection, *arguments)` in a read, off the event loop."""

        def run() -> T:
            with self.read() as connection:
                return query(connection, *arguments)

        return await asyncio.to_thread(run)

    @contextmanager
    def write(self, *, announce: bool = True) -> Iterator[Connection]:
        """A transaction. With `announce`, its commit wakes those who wait for a change."""
        with self._turn, self.engine.begin() as connection:
            lock = f"SELECT pg_advisory_xact_lock({_WRITER_LOCK})"
            connection.exec_driver_sql("BEGIN IMMEDIATE" if self.is_sqlite else lock)
            yield connection
        if announce:
            self.changes.announce()

    def close(self) -> None:
        self.engine.dispose()


def _sqlite(url: URL) -> Engine:
    engine = create_engine(url, connect_args={"timeout": 60, "isolation_level": None}, **_POOL)

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        connection.executescript("PRAGMA journal_mode = WAL; PRAGMA foreign_keys = ON")

    return engine


def _postgresql(url: URL) -> Engine:
    # The timeout frees the writers' lock from a process that froze while it held it.
    # Compiling a query, or starting workers for it, takes longer than searching the history.
    settings = "idle_in_transaction_session_timeout=30s jit=off max_parallel_workers_per_gather=0"
    options = {"connect_timeout": 5, "options": " ".join(f"-c {s}" for s in settings.split())}
    # Without these, a database whose host has vanished holds every request for 15 minutes.
    options |= {"keepalives_idle": 5, "keepalives_interval": 2, "tcp_user_timeout": 15_000}
    url = url.set(drivername="postgresql+psycopg")
    return create_engine(url, connect_args=options, pool_pre_ping=True, **_POOL)
