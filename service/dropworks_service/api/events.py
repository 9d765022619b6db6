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
from sqlalchemy import Connection

from dropworks.schemas import Items, LogLine, Work
from dropworks_service.api import streaming
from dropworks_service.api.dependencies import Id, TheService
from dropworks_service.api.work import collection_of
from dropworks_service.database import metrics
from dropworks_service.database.engine import OUTAGES
from dropworks_service.database.tables import ExperimentRow, WorkRow
from dropworks_service.errors import NotFound
from dropworks_service.queue import logs, states
from dropworks_service.service import Service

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


def _news(
    connection: Connection, service: Service, work_id: str, at: _Cursor
) -> tuple[str, Work | None]:
    """The next page of events, and the state if no more come before it."""
    collection, limit = collection_of(work_id), streaming.PAGE_ROWS
    row = states.get(connection, collection.table, work_id)
    epochs, events = [], []
    if isinstance(row, ExperimentRow):
        if row.attempt != at.attempt:  # a new attempt does again what its checkpoint lacks
            at.attempt, at.epoch = row.attempt, 0
        epochs = metrics.curve(connection, work_id, at.epoch, limit)
    for epoch in epochs:
        at.epoch = epoch.epoch
        events.append(at.event("epoch", epoch))
    lines = logs.read(connection, work_id, at.log, limit)
    for at.log, line in lines.items():
        events.append(at.event("log", line))
    if limit in (len(epochs), len(lines)):
        return "".join(events), None
    return "".join(events), collection.present(connection, [row], service.url)[0]


async def _events(service: Service, work_id: str, at: _Cursor) -> AsyncIterator[str]:
    shown, sent_at, lane = None, time.monotonic(), service.lanes.streams
    with service.database.changes.watch() as changes:
        while not service.closing.is_set():
            try:
                text, work = await service.database.fetch(_news, service, work_id, at, lane=lane)
            except (NotFound, *OUTAGES):
                return  # the client connects again, and is told
            if work is None:
                yield text
                continue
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


def router_for(table: type[WorkRow]) -> APIRouter:
    router = APIRouter(prefix=f"/{table.__tablename__}", tags=[table.__tablename__])

    @router.get("/{id}/logs", response_model=Items[LogLine])
    def get_logs(service: TheService, id: Id) -> StreamingResponse:
        """Its log, which outlives Ray."""
        with service.database.read() as connection:
            states.get(connection, table, id)
        return streaming.items(service, streaming.log_pages(service, id))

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
