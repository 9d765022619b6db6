"""Routes for sweeps."""

from typing import Annotated

from fastapi import APIRouter, Query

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
from dropworks_service.api.work import SWEEPS
from dropworks_service.store import deletion, sweeps

router = APIRouter(prefix="/sweeps", tags=["sweeps"])


@router.post("", status_code=201, openapi_extra=takes(schema_of(SweepSpec)))
def submit_sweep(service: TheService, submission: TheSubmission) -> Sweep:
    """Start a sweep, sent as JSON or YAML. Its trials join the queue as ordinary experiments."""
    spec, can_grow = SweepSpec.parse(submission.document), service.settings.cluster_can_grow
    plan = spec.plan()
    row = sweeps.submit(service.database, submission, spec, plan, can_grow=can_grow)
    return SWEEPS.get(service, row.id)


@router.get("")
def list_sweeps(service: TheService, query: Annotated[HistoryQuery, Query()]) -> Page[Sweep]:
    """The sweeps, a page at a time."""
    return SWEEPS.page(service, query)


@router.get("/{id}")
def get_sweep(service: TheService, id: Id) -> Sweep:
    """One sweep. Its experiments are in the history, under `sweep_id`."""
    return SWEEPS.get(service, id)


@router.post("/{id}/cancel")
def cancel_sweep(service: TheService, id: Id, owner: Owner) -> Sweep:
    """End it and its experiments for good. What has finished can still be compared."""
    return SWEEPS.stop(service, id, Status.CANCELLED, owner)


@router.post("/{id}/pause")
def pause_sweep(service: TheService, id: Id, owner: Owner) -> Sweep:
    """Pause its experiments and its time limit."""
    return SWEEPS.stop(service, id, Status.PAUSED, owner)


@router.post("/{id}/resume")
def resume_sweep(service: TheService, id: Id) -> Sweep:
    """Go on where it was paused. No finished trial runs again."""
    return SWEEPS.resume(service, id)


@router.delete("/{id}", status_code=204)
def delete_sweep(service: TheService, id: Id) -> None:
    """Remove it and its experiments from the history, and free their files."""
    deletion.delete_sweep(service.database, service.storage, id)
