"""Routes for sweeps."""

from typing import Annotated

from fastapi import APIRouter, Query
from sqlalchemy import Connection

from dropworks.resources import HistoryQuery, Page, Status, Sweep
from dropworks.spec.sweep import SweepSpec
from dropworks_service.api.dependencies import (
    Id,
    Owner,
    TheService,
    TheSubmission,
    schema_of,
    takes,
)
from dropworks_service.service import Service
from dropworks_service.store import files, history, sweeps, tables
from dropworks_service.store.states import AnyRow

router = APIRouter(prefix="/sweeps", tags=["sweeps"])


def _shown(service: Service, connection: Connection, row: AnyRow) -> Sweep:
    return sweeps.present(connection, [row], service.url)[0]


@router.post("", status_code=201, openapi_extra=takes(schema_of(SweepSpec)))
def submit_sweep(service: TheService, submission: TheSubmission) -> Sweep:
    """Start a sweep, sent as JSON or YAML. Its trials join the queue as ordinary experiments."""
    spec, can_grow = SweepSpec.parse(submission.document), service.settings.cluster_can_grow
    plan = spec.plan()
    with service.database.write() as connection:
        row = submission.once(
            connection,
            lambda: sweeps.submit(connection, spec, plan, submission.owner, can_grow=can_grow),
        )
        return _shown(service, connection, row)


@router.get("")
def list_sweeps(service: TheService, query: Annotated[HistoryQuery, Query()]) -> Page[Sweep]:
    """The sweeps, a page at a time."""
    with service.database.read() as connection:
        rows, token = history.page(connection, tables.sweeps, query)
        return Page(items=sweeps.present(connection, rows, service.url), next_page_token=token)


@router.get("/{id}")
def get_sweep(service: TheService, id: Id) -> Sweep:
    """One sweep. Its experiments are in the history, under `sweep_id`."""
    with service.database.read() as connection:
        return _shown(service, connection, sweeps.get(connection, id))


def _stop(service: Service, id: str, status: Status, owner: str) -> Sweep:
    with service.database.write() as connection:
        row = sweeps.stop(connection, sweeps.get(connection, id), status, f"{status} by {owner}")
        return _shown(service, connection, row)


@router.post("/{id}/cancel")
def cancel_sweep(service: TheService, id: Id, owner: Owner) -> Sweep:
    """End it and its experiments for good. What has finished can still be compared."""
    return _stop(service, id, Status.CANCELLED, owner)


@router.post("/{id}/pause")
def pause_sweep(service: TheService, id: Id, owner: Owner) -> Sweep:
    """Pause its experiments and its time limit."""
    return _stop(service, id, Status.PAUSED, owner)


@router.post("/{id}/resume")
def resume_sweep(service: TheService, id: Id) -> Sweep:
    """Go on where it was paused. No finished trial runs again."""
    with service.database.write() as connection:
        return _shown(service, connection, sweeps.resume(connection, sweeps.get(connection, id)))


@router.delete("/{id}", status_code=204)
def delete_sweep(service: TheService, id: Id) -> None:
    """Remove it and its experiments from the history, and free their files."""
    with service.database.write() as connection:
        experiment_ids = sweeps.remove(connection, sweeps.get(connection, id))
    for experiment_id in experiment_ids:
        files.prune(service.database, service.storage, experiment_id)
