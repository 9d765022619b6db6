"""Logs and live progress, for experiments and sweeps alike."""

import asyncio
import re
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Depends, Header
from fastapi.responses import StreamingResponse
from fastapi.sse import EventSourceResponse, ServerSentEvent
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

_MIN_GAP_SECONDS = 0.05


@dataclass
class _Cursor:
    """How far a stream has come. Each event's id holds all of it."""

    log: int = 0
    attempt: int = 0
    epoch: int = 0

    @classmethod
    def after(cls, event_id: str | None) -> "_Cursor":
        position = re.fullmatch(r"(\d{1,15})-(\d{1,9})-(\d{1,9})", event_id or "", re.ASCII)
        return cls(*map(int, position.groups())) if position else cls()

    def event(self, kind: str, data: BaseModel) -> ServerSentEvent:
        position = f"{self.log}-{self.attempt}-{self.epoch}"
        return ServerSentEvent(id=position, event=kind, raw_data=data.model_dump_json())


def _next_page(
    connection: Connection, service: Service, work_id: str, at: _Cursor
) -> tuple[list[ServerSentEvent], Work | None]:
    """The next page of events, and the state if no more come before it."""
    collection, limit = collection_of(work_id), streaming.PAGE_ROWS
    row = states.get(connection, collection.table, work_id)
    epochs, events = [], []
    if isinstance(row, ExperimentRow):
        if row.attempt != at.attempt:  # a new attempt repeats the epochs after its checkpoint
            at.attempt, at.epoch = row.attempt, 0
        epochs = metrics.curve(connection, work_id, at.epoch, limit)
    for epoch in epochs:
        at.epoch = epoch.epoch
        events.append(at.event("epoch", epoch))
    lines = logs.read(connection, work_id, at.log, limit)
    for at.log, line in lines.items():
        events.append(at.event("log", line))
    if limit in (len(epochs), len(lines)):
        return events, None
    return events, collection.present(connection, [row], service.url)[0]


async def stream(
    service: Service, work_id: str, last_event_id: str | None
) -> AsyncIterator[ServerSentEvent]:
    """FastAPI asks for an event only when it can send one, so a slow reader holds one page."""
    at, shown, lane = _Cursor.after(last_event_id), None, service.lanes.streams
    with service.database.changes.watch() as changes:
        while not service.closing.is_set():
            try:
                page, work = await service.database.fetch(
                    _next_page, service, work_id, at, lane=lane
                )
            except (NotFound, *OUTAGES):
                return  # the client connects again, and then gets the error as a status
            for event in page:
                yield event
            if work is None:
                continue
            if work != shown:
                yield at.event("state", shown := work)
            if not work.status.active:
                return
            await asyncio.sleep(_MIN_GAP_SECONDS)
            await changes.next()


def router_for(table: type[WorkRow]) -> APIRouter:
    router = APIRouter(prefix=f"/{table.__tablename__}", tags=[table.__tablename__])

    def existing(service: TheService, id: Id) -> str:
        """A stream can't answer 404 once it has begun, so this looks first."""
        with service.database.read() as connection:
            return states.get(connection, table, id).id

    @router.get("/{id}/logs", response_model=Items[LogLine])
    def get_logs(service: TheService, id: Annotated[str, Depends(existing)]) -> StreamingResponse:
        """Its log, which outlives Ray."""
        return streaming.items(service, streaming.log_pages(service, id))

    @router.get("/{id}/events", response_class=EventSourceResponse)
    async def get_events(
        service: TheService,
        id: Annotated[str, Depends(existing)],
        last_event_id: LastEventId = None,
    ) -> AsyncIterator[ServerSentEvent]:
        """Server-sent `state`, `log` and `epoch` events, until it is neither queued nor running.

        An `epoch` event replaces any earlier ones for that epoch and later epochs.
        """
        async for event in stream(service, id, last_event_id):
            yield event

    return router
