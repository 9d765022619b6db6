"""Connections and transactions, alike on SQLite and PostgreSQL."""

import asyncio
import json
import sqlite3
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from anyio import CapacityLimiter
from anyio.to_thread import run_sync
from pydantic_core import from_json
from sqlalchemy import URL, Connection, Double, Engine, create_engine, event, make_url
from sqlalchemy.exc import InterfaceError, InternalError, OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeout
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.functions import FunctionElement

from dropworks_service.database.changes import Changes
from dropworks_service.errors import StartupError

T = TypeVar("T")

OUTAGES = OperationalError, InterfaceError, InternalError, PoolTimeout
"""The errors of a database that is away, full, overloaded or read-only, which may pass."""

_WRITER_LOCK = 0x64726F70
_POOL: dict[str, Any] = {
    "pool_size": 10,
    "max_overflow": 10,
    "json_serializer": partial(json.dumps, ensure_ascii=False, allow_nan=False),
    "json_deserializer": from_json,
}

# Without these, a database whose host has vanished holds every request for 15 minutes.
_POSTGRESQL_PARAMETERS = {
    "connect_timeout": "5",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "tcp_user_timeout": "15000",
}
# Compiling a query, or starting workers for it, takes longer than searching the history.
_READ_SETTINGS = {"jit": "off", "max_parallel_workers_per_gather": "0"}
# The timeout frees the writers' lock from a process that froze while it held it.
_WRITE_SETTINGS = _READ_SETTINGS | {"idle_in_transaction_session_timeout": "30s"}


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

    SQLite has only one writer. Allowing only one on PostgreSQL rules out deadlocks, makes a read
    followed by a write atomic, and commits serial numbers in order, which cursors rely on.
    """

    def __init__(self, address: str) -> None:
        url = make_url(address)
        self.is_sqlite = url.get_backend_name() == "sqlite"
        self.engine = _sqlite(url) if self.is_sqlite else _postgresql(url)
        self.changes = Changes()
        self._turn = _FairLock()  # fairer than SQLite's retries, and a waiter holds no connection

    @contextmanager
    def read(self) -> Iterator[Connection]:
        with self.engine.connect() as connection:
            if self.is_sqlite:
                connection.exec_driver_sql("BEGIN")
            else:
                connection.execution_options(isolation_level="REPEATABLE READ")
                _set_locally(connection, _READ_SETTINGS)
            yield connection

    async def fetch(
        self, query: Callable[..., T], *arguments: object, lane: CapacityLimiter | None = None
    ) -> T:
        """Call `query(connection, *arguments)` in a read, off the event loop.

        Without a lane it takes one of asyncio's own threads, which are kept for quick look-ups.
        """

        def run() -> T:
            with self.read() as connection:
                return query(connection, *arguments)

        return await (run_sync(run, limiter=lane) if lane else asyncio.to_thread(run))

    @contextmanager
    def write(self, *, announce: bool = True) -> Iterator[Connection]:
        """A transaction. With `announce`, its commit wakes those who wait for a change."""
        with self._turn.held(), self.engine.begin() as connection:
            if self.is_sqlite:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                _set_locally(connection, _WRITE_SETTINGS)
                connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_WRITER_LOCK})")
            yield connection
        if announce:
            self.changes.announce()

    def close(self) -> None:
        self.engine.dispose()


class _FairLock:
    """First come, first served. A plain lock lets a thread that writes in batches keep it."""

    def __init__(self) -> None:
        self._line: deque[int] = deque()
        self._moved = threading.Condition()

    @contextmanager
    def held(self) -> Iterator[None]:
        thread = threading.get_ident()
        try:
            with self._moved:
                self._line.append(thread)
                self._moved.wait_for(lambda: self._line[0] == thread)
            yield
        finally:
            with self._moved:
                self._line.remove(thread)
                self._moved.notify_all()


def _sqlite(url: URL) -> Engine:
    if sqlite3.sqlite_version_info < (3, 35):  # the first with RETURNING
        raise StartupError(
            f"This Python has SQLite {sqlite3.sqlite_version}, and Dropworks needs 3.35 or later. "
            "Use a Python with a newer one, such as uv's or conda-forge's, or set "
            "DROPWORKS_DATABASE_URL to a PostgreSQL database."
        )
    engine = create_engine(url, connect_args={"timeout": 60, "isolation_level": None}, **_POOL)

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        connection.executescript("PRAGMA journal_mode = WAL; PRAGMA foreign_keys = ON")

    return engine


def _postgresql(url: URL) -> Engine:
    """A pooler such as PgBouncer may give each transaction another session, so none holds state."""
    url = url.set(drivername="postgresql+psycopg", query={**_POSTGRESQL_PARAMETERS, **url.query})
    unprepared = {"prepare_threshold": None}
    engine = create_engine(url, connect_args=unprepared, pool_pre_ping=True, **_POOL)

    @event.listens_for(engine, "connect")
    def note_options_from_url(connection: Any, record: Any) -> None:
        given = connection.execute("SELECT name FROM pg_settings WHERE source = 'client'")
        record.info["options_from_url"] = {name for (name,) in given}
        connection.rollback()

    return engine


def _set_locally(connection: Connection, settings: dict[str, str]) -> None:
    """Apply our settings to this transaction, apart from those that the URL's `options` give."""
    ours = [name for name in settings if name not in connection.info["options_from_url"]]
    connection.exec_driver_sql(";".join(f"SET LOCAL {name} = '{settings[name]}'" for name in ours))
