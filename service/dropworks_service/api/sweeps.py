"""Routes for sweeps."""

from collections.abc import Iterable
from typing import Annotated

from fastapi import APIRouter, Query

from dropworks.schemas import HistoryQuery, Page, Status, Sweep
from dropworks.spec import ExperimentSpec, SpecError
from dropworks.spec.configuration import within
from dropworks.spec.sweep import Plan, SweepSpec
from dropworks.spec.versions import parse_sweep
from dropworks_service import datasets, plugins, sweeps
from dropworks_service.api.dependencies import (
    Id,
    Owner,
    TheService,
    TheSubmission,
    schema_of,
    takes,
)
from dropworks_service.api.work import SWEEPS
from dropworks_service.service import Service
from dropworks_service.sweeps import deletion, extension

router = APIRouter(prefix="/sweeps", tags=["sweeps"])


@router.post("", status_code=201, openapi_extra=takes(schema_of(SweepSpec)))
def submit_sweep(service: TheService, submission: TheSubmission) -> Sweep:
    """Start a sweep, sent as JSON or YAML. Its trials join the queue as ordinary experiments."""
    spec = parse_sweep(submission.document, plugins.added(service))
    plan, can_grow = spec.plan(), service.settings.cluster_can_grow
    _check_datasets(service, spec, plan)
    row = sweeps.submit(service.database, submission, spec, plan, can_grow=can_grow)
    return SWEEPS.get(service, row.id)


def _check_datasets(service: Service, spec: SweepSpec, plan: Plan) -> None:
    """Refuse an unknown data set, at the place in the sweep that names it."""
    listed, changes = spec.listed_configurations(), spec.baseline_changes | spec.listed_changes
    parts: list[tuple[str, Iterable[str], list[ExperimentSpec]]] = [
        *((origin, changes[origin], [each.spec]) for origin, each in listed.items()),
        ("space", spec.space, sweeps.possible_specs(spec, plan, "dataset")),
    ]
    for part, paths, specs in parts:
        try:
            datasets.check_named(service, specs)
        except SpecError as error:
            [problem] = error.problems
            place = part if any(within(problem.field, path) for path in paths) else "base"
            field = f"{place}.{problem.field}"
            raise SpecError(problem.model_copy(update={"field": field})) from None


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
    sweeps.move_all_but_last_batch(service.database, id, Status.CANCELLED)
    return SWEEPS.stop(service, id, Status.CANCELLED, owner)


@router.post("/{id}/pause")
def pause_sweep(service: TheService, id: Id, owner: Owner) -> Sweep:
    """Pause its experiments and its time limit."""
    sweeps.move_all_but_last_batch(service.database, id, Status.PAUSED)
    return SWEEPS.stop(service, id, Status.PAUSED, owner)


@router.post("/{id}/resume")
def resume_sweep(service: TheService, id: Id) -> Sweep:
    """Go on where it was paused. No finished trial runs again."""
    sweeps.move_all_but_last_batch(service.database, id, Status.QUEUED)
    return SWEEPS.resume(service, id)


_CHANGES = {"type": "object", "examples": [{"seeds": 5}, {"base": {"training": {"epochs": 20}}}]}


@router.post("/{id}/extend", openapi_extra=takes(_CHANGES, required=False))
def extend_sweep(service: TheService, id: Id, submission: TheSubmission) -> Sweep:
    """Reopen it with more seeds, configurations or epochs. The body holds changes to its spec."""
    database, can_grow = service.database, service.settings.cluster_can_grow
    if wanted := extension.prepare(database, id, submission, plugins.added(service)):
        _check_datasets(service, wanted.spec, wanted.plan)
        extension.reopen(database, submission, wanted, can_grow=can_grow)
    return SWEEPS.get(service, id)


@router.delete("/{id}", status_code=204)
def delete_sweep(service: TheService, id: Id) -> None:
    """Remove it and its experiments from the history, and free their files."""
    deletion.delete_sweep(service.database, service.storage, id)
