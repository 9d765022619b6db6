"""Routes that stream a history, or an experiment's metrics, as a file."""

from array import array
from collections.abc import Sequence
from itertools import chain
from typing import Annotated

from fastapi import APIRouter, Query
from fastapi.responses import StreamingResponse

from dropworks import spreadsheets
from dropworks.nested import value_at
from dropworks.records import EpochMetrics
from dropworks.schemas import ExportQuery, Work
from dropworks_service import experiments, history
from dropworks_service.api import streaming
from dropworks_service.api.dependencies import Id, TheService
from dropworks_service.api.work import EXPERIMENTS, SWEEPS, AnyCollection
from dropworks_service.database import metrics
from dropworks_service.service import Service

router = APIRouter()

_BATCH = streaming.PAGE_ROWS


@router.get(
    "/experiments/export",
    tags=["experiments"],
    response_class=StreamingResponse,
    responses=streaming.FILES,
)
def export_experiments(
    service: TheService, query: Annotated[ExportQuery, Query()]
) -> StreamingResponse:
    """Every experiment that matches. CSV has a column for each field that a filter can name."""
    return _export(service, EXPERIMENTS, query)


@router.get(
    "/sweeps/export", tags=["sweeps"], response_class=StreamingResponse, responses=streaming.FILES
)
def export_sweeps(service: TheService, query: Annotated[ExportQuery, Query()]) -> StreamingResponse:
    """Every sweep that matches."""
    return _export(service, SWEEPS, query)


@router.get(
    "/experiments/{id}/metrics/export",
    tags=["experiments"],
    response_class=StreamingResponse,
    responses={200: {"content": {streaming.MEDIA_TYPES["csv"]: {}}}},
)
def export_metrics(service: TheService, id: Id) -> StreamingResponse:
    """Its metrics as CSV, a line for each epoch."""
    with service.database.read() as connection:
        experiments.get(connection, id)
        names = EpochMetrics.names()
        for first in metrics.curve(connection, id, limit=1):  # a plugin's method may record more
            names += [name for name in first.values if name not in names]

    def page_lines(page: Sequence[EpochMetrics]) -> str:
        epochs = (epoch.model_dump() for epoch in page)
        return spreadsheets.lines([epoch.get(name) for name in names] for epoch in epochs)

    lines = map(page_lines, streaming.curve_pages(service, id))
    return streaming.file(
        service, f"{id}-metrics", "csv", chain([spreadsheets.header(names)], lines)
    )


def _export(service: Service, collection: AnyCollection, query: ExportQuery) -> StreamingResponse:
    table, is_csv = collection.table, query.format == "csv"
    with service.database.read() as connection:
        columns = history.columns(connection, table)
        numbers = array("q", history.matching(connection, table, query))

    def batch(start: int) -> str:
        # A slow reader must not hold a connection, so each batch is a read of its own.
        with service.database.read() as connection:
            rows = history.numbered(connection, table, list(numbers[start : start + _BATCH]))
            works = collection.present(connection, rows, service.url)
        return _csv(works, list(columns.values())) if is_csv else streaming.jsonl(works)

    header = [spreadsheets.BYTE_ORDER_MARK + spreadsheets.header(columns)] if is_csv else []
    batches = map(batch, range(0, len(numbers), _BATCH))
    return streaming.file(service, table.__tablename__, query.format, chain(header, batches))


def _csv(works: Sequence[Work], columns: Sequence[Sequence[str | int]]) -> str:
    documents = (work.model_dump(mode="json") for work in works)
    return spreadsheets.lines([value_at(each, keys) for keys in columns] for each in documents)
