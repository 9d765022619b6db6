"""Logs and live progress, for experiments and sweeps alike."""

import asyncio
import re
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Header
from fastapi.responses import StreamingResponse
from pydantic import BaseModel
from sqlalchemy import Connection, Table
from sqlalchemy.exc import DBAPIError

from dropworks.resources import Experiment, Items, LogLine, Work
from dropworks_service.api.dependencies import Id, TheService
from dropworks_service.api.work import collection_of
from dropworks_service.errors import NotFound
from dropworks_service.service import Service
from dropworks_service.store import experiments, logs, states

LastEventId = Annotated[
    str | None, Header(description="The id of the last event received, to go on after it.")
]


_KEEP_ALIVE_SECONDS = 10
_MIN_GAP_SECONDS = 0.05


@dataclass
class _Cursor:
    """How far a stream has come. Each event's id holds all of it."""

    log: int = 0
    attempt: int = 0
    epoch: int = 0

    def event(self, kind: str, data: BaseModel) -> str:
        position = f"{self.log}-{self.attempt}-{self.epoch}"
        return f"id: {position}\nevent: {kind}\ndata: {data.model_dump_json()}\n\n"


def _news(connection: Connection, service: Service, work_id: str, at: _Cursor) -> tuple[str, Work]:
    work = collection_of(work_id).shown(connection, service, work_id)
    events = []
    if isinstance(work, Experiment):
        if work.attempt != at.attempt:  # a new attempt does again what its checkpoint lacks
            at.attempt, at.epoch = work.attempt, 0
        for metrics in experiments.curve(connection, work_id, after=at.epoch):
            at.epoch = metrics.epoch
            events.append(at.event("epoch", metrics))
    for at.log, line in logs.read(connection, work_id, after=at.log).items():  # noqa: B020
        events.append(at.event("log", line))
    return "".join(events), work


async def _events(service: Service, work_id: str, at: _Cursor) -> AsyncIterator[str]:
    shown, sent_at = None, time.monotonic()
    with service.database.changes.watch() as changes:
        while not service.closing.is_set():
            try:
                text, work = await service.database.fetch(_news, service, work_id, at)
            except (NotFound, DBAPIError):
                return  # the client connects again, and is told
            if work != shown:
                text, shown = text + at.event("state", work), work
            if text or time.monotonic() - sent_at > _KEEP_ALIVE_SECONDS:
                yield text or ":\n\n"
                sent_at = time.monotonic()
            if not work.status.active:
                return
            await asyncio.sleep(_MIN_GAP_SECONDS)
            await changes.next()


def stream(service: Service, work_id: str, last_event_id: str | None) -> StreamingResponse:
    position = re.fullmatch(r"(\d{1,15})-(\d{1,9})-(\d{1,9})", last_event_id or "", re.ASCII)
    at = _Cursor(*map(int, position.groups())) if position else _Cursor()
    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return StreamingResponse(_events(service, work_id, at), 200, headers, "text/event-stream")


def router_for(table: Table) -> APIRouter:
    router = APIRouter(prefix=f"/{table.name}", tags=[table.name])

    @router.get("/{id}/logs")
    def get_logs(service: TheService, id: Id) -> Items[LogLine]:
        """Its log, which outlives Ray."""
        with service.database.read() as connection:
            lines = logs.read(connection, states.get(connection, table, id).id)
        return Items(items=list(lines.values()))

    @router.get(
        "/{id}/events",
        response_class=StreamingResponse,
        responses={200: {"content": {"text/event-stream": {}}}},
    )
    def get_events(
        service: TheService, id: Id, last_event_id: LastEventId = None
    ) -> StreamingResponse:
        """Server-sent `state`, `log` and `epoch` events, until it is neither queued nor running.

        An `epoch` event replaces any earlier ones for that epoch and later epochs.
        """
        with service.database.read() as connection:
            return stream(service, states.get(connection, table, id).id, last_event_id)

    return router
