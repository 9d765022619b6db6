"""Routes that stream a history, or an experiment's metrics, as a file."""

import csv
import io
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated, Any

from fastapi import APIRouter, Query
from fastapi.responses import StreamingResponse
from sqlalchemy import Table

from dropworks.nested import value_at
from dropworks.records import EpochMetrics
from dropworks.resources import ExportFormat, ExportQuery, Work
from dropworks_service.api.dependencies import Id, TheService
from dropworks_service.api.work import EXPERIMENTS, SWEEPS, Collection
from dropworks_service.service import Service
from dropworks_service.store import experiments, fields, history

router = APIRouter()

_BATCH = 500
_MEDIA_TYPES: dict[ExportFormat, str] = {"csv": "text/csv", "jsonl": "application/jsonl"}
_FILES: dict[int | str, Any] = {200: {"content": {each: {} for each in _MEDIA_TYPES.values()}}}
_FORMULA_STARTS = tuple("=+-@\t\r\n\uff1d\uff0b\uff0d\uff20'")
_BYTE_ORDER_MARK = "\ufeff"  # without it, Excel does not read UTF-8


@router.get(
    "/experiments/export", tags=["experiments"], response_class=StreamingResponse, responses=_FILES
)
def export_experiments(
    service: TheService, query: Annotated[ExportQuery, Query()]
) -> StreamingResponse:
    """Every experiment that matches. CSV has a column for each field that a filter can name."""
    return _export(service, EXPERIMENTS, query)


@router.get("/sweeps/export", tags=["sweeps"], response_class=StreamingResponse, responses=_FILES)
def export_sweeps(service: TheService, query: Annotated[ExportQuery, Query()]) -> StreamingResponse:
    """Every sweep that matches."""
    return _export(service, SWEEPS, query)


@router.get(
    "/experiments/{id}/metrics/export",
    tags=["experiments"],
    response_class=StreamingResponse,
    responses={200: {"content": {_MEDIA_TYPES["csv"]: {}}}},
)
def export_metrics(service: TheService, id: Id) -> StreamingResponse:
    """Its metrics as CSV, a line for each epoch."""
    with service.database.read() as connection:
        curve = experiments.curve(connection, experiments.get(connection, id).id)
    rows = _lines(epoch.model_dump().values() for epoch in curve)
    return _file(f"{id}-metrics", "csv", [_header(EpochMetrics.model_fields), rows])


def _export(
    service: Service, collection: Collection[Work], query: ExportQuery
) -> StreamingResponse:
    table = collection.table
    with service.database.read() as connection:
        numbers = history.matching(connection, table, query)

    def batches() -> Iterator[Sequence[Work]]:
        # A slow reader must not hold a connection, so each batch is a read of its own.
        for start in range(0, len(numbers), _BATCH):
            with service.database.read() as connection:
                rows = history.numbered(connection, table, numbers[start : start + _BATCH])
                batch = collection.present(connection, rows, service.url)
            yield batch

    content = _csv(table, batches()) if query.format == "csv" else _jsonl(batches())
    return _file(table.name, query.format, content)


def _file(name: str, format: ExportFormat, content: Iterable[str]) -> StreamingResponse:
    headers = {"Content-Disposition": f'attachment; filename="{name}.{format}"'}
    return StreamingResponse(content, 200, headers, _MEDIA_TYPES[format])


def _jsonl(batches: Iterable[Sequence[Work]]) -> Iterator[str]:
    for batch in batches:
        text = "".join(f"{work.model_dump_json()}\n" for work in batch)
        for separator in "\x85\u2028\u2029":  # some readers end a line at these
            text = text.replace(separator, f"\\u{ord(separator):04x}")
        yield text


def _csv(table: Table, batches: Iterable[Sequence[Work]]) -> Iterator[str]:
    columns = fields.columns(table)
    yield _BYTE_ORDER_MARK + _header(columns)
    for batch in batches:
        documents = (work.model_dump(mode="json") for work in batch)
        yield _lines(
            [_cell(value_at(each, keys)) for keys in columns.values()] for each in documents
        )


def _cell(value: object) -> object:
    """Text that a spreadsheet would run gets an apostrophe, as does text that starts with one."""
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_STARTS) else value


def _header(names: Iterable[str]) -> str:
    return ",".join(names) + "\r\n"


def _lines(rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(rows)
    return text.getvalue()
