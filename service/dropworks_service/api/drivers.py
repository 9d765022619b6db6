"""The routes of a sweep's driver. Its token opens them for its own sweep only."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Depends
from fastapi.concurrency import run_in_threadpool
from sqlalchemy import Connection

from dropworks.protocol import WORKER_API, Reading, Search, Trial
from dropworks.resources import ACTIVE
from dropworks.spec.space import Point
from dropworks.spec.sweep import SweepSpec
from dropworks_service.api.dependencies import TheJob, TheService
from dropworks_service.errors import Forbidden, Unavailable
from dropworks_service.service import Service
from dropworks_service.store import comparisons, rungs, search, states, tables, trials
from dropworks_service.store.states import AnyRow

router = APIRouter(prefix=f"{WORKER_API}/sweep", include_in_schema=False)

T = TypeVar("T")
_LONG_POLL_SECONDS = 20.0
_trial = tables.trials.c


async def _sweep_id(job: TheJob) -> Any:
    if job.kind != "sweep":
        raise Forbidden("This route is for the drivers of sweeps.")
    return job.work_id


SweepId = Annotated[str, Depends(_sweep_id)]


def _active(connection: Connection, sweep_id: str) -> AnyRow:
    """A driver is patient with a 503, until its sweep is resumed or it is stopped itself."""
    sweep = states.find(connection, tables.sweeps, sweep_id)
    if sweep is None or sweep.status not in ACTIVE:
        raise Unavailable(f"{sweep_id} is neither queued nor running.")
    return sweep


@contextmanager
def _changing(
    service: Service, sweep_id: str, followed: int = 0
) -> Iterator[tuple[Connection, AnyRow]]:
    with service.database.write() as connection:
        yield connection, _active(connection, sweep_id)
        search.advance(connection, _active(connection, sweep_id), followed=followed)


async def _once_there(service: Service, look: Callable[[Connection], T | None]) -> T | None:
    deadline = time.monotonic() + _LONG_POLL_SECONDS
    with service.database.changes.watch() as changes:
        while not (found := await service.database.fetch(look, lane=service.lanes.streams)):
            if time.monotonic() > deadline or service.closing.is_set():
                break
            await changes.next()
    return found


@router.get("")
def get_search(
    service: TheService, sweep_id: SweepId, start: int = 0, limit: int | None = None
) -> Search:
    """The spec, and the search's trials from the number `start` on."""
    with service.database.read() as connection:
        sweep = _active(connection, sweep_id)
        wanted = _trial.number >= start, _trial.role != "confirmation"
        rows = trials.of(connection, sweep, *wanted, limit=limit)
    found = [Trial.model_validate(row._mapping) for row in rows]
    return Search(spec=sweep.spec, takes_trials=sweep.takes_trials, trials=found)


@router.post("/trials", status_code=204)
def propose(service: TheService, sweep_id: SweepId, point: Point) -> None:
    with _changing(service, sweep_id) as (connection, sweep):
        search.propose(connection, sweep, point)


@router.post("/trials/{number}/follow")
async def follow(service: TheService, sweep_id: SweepId, number: int, after: int) -> Reading | None:
    """Let a trial go on past the epoch `after`, and wait a while for its next reading."""

    def release() -> None:
        with _changing(service, sweep_id, number) as (connection, sweep):
            behind = _trial.number == number, _trial.cleared < after, _trial.phase == "open"
            for trial in trials.of(connection, sweep, *behind):
                trials.change(connection, trial, cleared=after)

    def look(connection: Connection) -> Reading | None:
        sweep = _active(connection, sweep_id)
        found = trials.of(connection, sweep, _trial.number == number, _trial.role != "confirmation")
        if not found:  # the time limit came first
            return Reading(epoch=after, score=None, prunable=False, done=True)
        return rungs.reading(connection, SweepSpec.model_validate(sweep.spec), found[0], after)

    await run_in_threadpool(release)
    return await _once_there(service, look)


@router.post("/trials/{number}/prune", status_code=204)
def prune(service: TheService, sweep_id: SweepId, number: int, at: Reading) -> None:
    with _changing(service, sweep_id) as (connection, sweep):
        for trial in trials.of(connection, sweep, _trial.number == number, _trial.phase == "open"):
            rungs.prune(connection, SweepSpec.model_validate(sweep.spec), trial, at)


@router.post("/conclude")
async def conclude(service: TheService, sweep_id: SweepId) -> bool:
    """Tune is done. Wait a while for the confirmation; true if the sweep has then ended."""

    def close() -> None:
        with _changing(service, sweep_id) as (connection, sweep):
            states.change(connection, sweep, takes_trials=False)

    def finish() -> None:
        with service.database.read() as connection:
            result = comparisons.of_sweep(connection, _active(connection, sweep_id), final=True)
        with service.database.write() as connection:
            search.finish(connection, _active(connection, sweep_id), result)

    await run_in_threadpool(close)
    if over := await _once_there(service, lambda at: search.is_over(at, _active(at, sweep_id))):
        await run_in_threadpool(finish)
    return bool(over)
