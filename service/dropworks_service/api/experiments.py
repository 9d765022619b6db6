"""Routes for experiments."""

from collections.abc import Iterator
from typing import Annotated, BinaryIO

from fastapi import APIRouter, Query, Response
from fastapi.responses import StreamingResponse

from dropworks import checksums
from dropworks.records import EpochMetrics
from dropworks.schemas import Experiment, HistoryQuery, Items, Page, Status
from dropworks.spec import ExperimentSpec
from dropworks.spec.versions import parse_experiment
from dropworks_service import datasets, experiments, plugins
from dropworks_service.api import streaming
from dropworks_service.api.dependencies import (
    Id,
    Owner,
    TheService,
    TheSubmission,
    schema_of,
    takes,
)
from dropworks_service.api.work import EXPERIMENTS
from dropworks_service.database.tables import ExperimentRow
from dropworks_service.errors import Conflict
from dropworks_service.experiments import files, forks
from dropworks_service.queue import states

router = APIRouter(prefix="/experiments", tags=["experiments"])
downloads = APIRouter(prefix="/experiments", tags=["experiments"])


@router.post("", status_code=201, openapi_extra=takes(schema_of(ExperimentSpec)))
def submit_experiment(service: TheService, submission: TheSubmission) -> Experiment:
    """Queue a spec, sent as JSON or YAML."""
    spec = parse_experiment(submission.document, plugins.added(service))
    can_grow = service.settings.cluster_can_grow
    datasets.check_named(service, [spec])
    with service.database.write() as connection:
        row = submission.once(
            connection,
            ExperimentRow,
            lambda: experiments.submit(connection, spec, submission.owner, can_grow=can_grow),
        )
        return EXPERIMENTS.shown(connection, service, row.id)


@router.get("")
def list_experiments(
    service: TheService, query: Annotated[HistoryQuery, Query()]
) -> Page[Experiment]:
    """The history, a page at a time."""
    return EXPERIMENTS.page(service, query)


@router.get("/{id}")
def get_experiment(service: TheService, id: Id) -> Experiment:
    """One experiment, with its spec, its status and its result."""
    return EXPERIMENTS.get(service, id)


@router.get("/{id}/metrics", response_model=Items[EpochMetrics])
def get_metrics(service: TheService, id: Id) -> StreamingResponse:
    """One item for each epoch."""
    with service.database.read() as connection:
        experiments.get(connection, id)
    return streaming.items(service, streaming.curve_pages(service, id))


@downloads.get(
    "/{id}/model",
    response_class=StreamingResponse,
    responses={200: {"content": {"application/octet-stream": {}}}},
)
def get_model(service: TheService, id: Id) -> Response:
    """The kept model as safetensors, with its spec, class names and preprocessing."""
    with service.database.read() as connection:
        row = experiments.get(connection, id)
    if row.model_key is None:
        raise Conflict(f"{row.id} has no model: it is {row.status}, and not succeeded.")
    try:
        # Once the answer has begun, it can no longer say what is wrong.
        with service.storage.open(row.model_key) as file:
            checksums.check_file(file, row.model_key)
        file = service.storage.open(row.model_key)
    except FileNotFoundError:
        raise Conflict(f"{row.model_key} is not in the storage. {checksums.RETRAIN}") from None
    except checksums.DamagedFile as damage:
        raise Conflict(str(damage)) from None
    headers = {
        "Content-Disposition": f'attachment; filename="{row.id}.safetensors"',
        "Content-Length": str(file.seek(0, 2)),
    }
    return StreamingResponse(_blocks(file), 200, headers, "application/octet-stream")


def _blocks(file: BinaryIO) -> Iterator[bytes]:
    with file:
        file.seek(0)
        yield from iter(lambda: file.read(2**22), b"")


@router.post("/{id}/cancel")
def cancel_experiment(service: TheService, id: Id, owner: Owner) -> Experiment:
    """End it for good. A running experiment stops within seconds."""
    return EXPERIMENTS.stop(service, id, Status.CANCELLED, owner)


@router.post("/{id}/pause")
def pause_experiment(service: TheService, id: Id, owner: Owner) -> Experiment:
    """Stop it at a checkpoint, in the middle of an epoch too, and free its resources."""
    return EXPERIMENTS.stop(service, id, Status.PAUSED, owner)


@router.post("/{id}/resume")
def resume_experiment(service: TheService, id: Id) -> Experiment:
    """Queue a paused experiment again. It goes on from its checkpoint."""
    return EXPERIMENTS.resume(service, id)


_CHANGES = {"type": "object", "examples": [{"training": {"epochs": 20}}]}


@router.post("/{id}/fork", status_code=201, openapi_extra=takes(_CHANGES, required=False))
def fork_experiment(service: TheService, id: Id, submission: TheSubmission) -> Experiment:
    """Start a new experiment from this one's checkpoint. The body holds changes to its spec."""
    return EXPERIMENTS.get(service, forks.fork(service, id, submission).id)


@router.delete("/{id}", status_code=204)
def delete_experiment(service: TheService, id: Id) -> None:
    """Remove it from the history, and free its files."""
    with service.database.write() as connection:
        row = experiments.get(connection, id)
        if row.sweep_id:
            raise Conflict(f"{row.id} is part of the sweep {row.sweep_id}: delete that instead.")
        states.remove(connection, row)
    files.prune(service.database, service.storage, row.id)
