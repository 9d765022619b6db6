"""Long answers, read and sent a page at a time. A slow reader holds one page and no connection."""

from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from typing import Any

from anyio.to_thread import run_sync
from fastapi.responses import StreamingResponse
from pydantic import BaseModel

from dropworks.records import EpochMetrics
from dropworks.schemas import ExportFormat, LogLine
from dropworks_service.database import metrics
from dropworks_service.queue import logs
from dropworks_service.service import Service

PAGE_ROWS = 200
MEDIA_TYPES: dict[ExportFormat, str] = {"csv": "text/csv", "jsonl": "application/jsonl"}
FILES: dict[int | str, Any] = {200: {"content": {each: {} for each in MEDIA_TYPES.values()}}}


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


def file(
    service: Service, name: str, format: ExportFormat, parts: Iterator[str]
) -> StreamingResponse:
    headers = {"Content-Disposition": f'attachment; filename="{name}.{format}"'}
    return StreamingResponse(in_turn(service, parts), 200, headers, MEDIA_TYPES[format])


def jsonl(records: Sequence[BaseModel]) -> str:
    text = "".join(f"{each.model_dump_json()}\n" for each in records)
    for separator in "\x85\u2028\u2029":  # some readers end a line at these
        text = text.replace(separator, f"\\u{ord(separator):04x}")
    return text


async def in_turn(service: Service, parts: Iterator[str]) -> AsyncIterator[str]:
    """Make each part in the streams' lane, once the one before it has been sent."""
    while (part := await run_sync(next, parts, None, limiter=service.lanes.streams)) is not None:
        yield part
