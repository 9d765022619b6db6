"""Long answers, read and sent a page at a time. A slow reader holds one page and no connection."""

from collections.abc import AsyncIterator, Iterable, Iterator, Sequence

from anyio.to_thread import run_sync
from fastapi.responses import StreamingResponse
from pydantic import BaseModel

from dropworks.records import EpochMetrics
from dropworks.schemas import LogLine
from dropworks_service.database import metrics
from dropworks_service.queue import logs
from dropworks_service.service import Service

PAGE_ROWS = 200


def curve_pages(service: Service, experiment_id: str) -> Iterator[Sequence[EpochMetrics]]:
    after = 0
    while True:
        with service.database.read() as connection:
            page = metrics.curve(connection, experiment_id, after, PAGE_ROWS)
        yield page
        if len(page) < PAGE_ROWS:
            return
        after = page[-1].epoch


def log_pages(service: Service, work_id: str) -> Iterator[Sequence[LogLine]]:
    after = 0
    while True:
        with service.database.read() as connection:
            page = logs.read(connection, work_id, after, PAGE_ROWS)
        yield list(page.values())
        if len(page) < PAGE_ROWS:
            return
        after = max(page)


def items(service: Service, pages: Iterable[Sequence[BaseModel]]) -> StreamingResponse:
    """Answer with the JSON of an `Items` that holds all these pages."""

    def parts() -> Iterator[str]:
        yield '{"items":['
        for number, page in enumerate(filter(None, pages)):
            yield ("," if number else "") + ",".join(item.model_dump_json() for item in page)
        yield "]}"

    return StreamingResponse(in_turn(service, parts()), media_type="application/json")


async def in_turn(service: Service, parts: Iterator[str]) -> AsyncIterator[str]:
    """Make each part in the streams' lane, once the one before it has been sent."""
    while (part := await run_sync(next, parts, None, limiter=service.lanes.streams)) is not None:
        yield part
