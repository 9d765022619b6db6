"""The routes of a sweep's driver. Its token opens them for its own sweep only."""

import time
from collections.abc import Callable
from typing import Annotated, TypeVar

from anyio.to_thread import run_sync
from fastapi import APIRouter, Depends
from fastapi.concurrency import run_in_threadpool
from sqlalchemy import Connection

from dropworks.protocol import WORKER_API, Search, Trial, TrialScore
from dropworks.spec.space import Point
from dropworks_service.api.dependencies import TheJob, TheService, limit_readers
from dropworks_service.database.tables import SEARCHED, SweepRow, TrialRow
from dropworks_service.errors import Forbidden, Unavailable
from dropworks_service.queue import states
from dropworks_service.service import Service
from dropworks_service.sweeps import asha, progress, stored, trials

router = APIRouter(prefix=f"{WORKER_API}/sweep", include_in_schema=False)

T = TypeVar("T")
_LONG_POLL_SECONDS = 20.0


async def _sweep_id(job: TheJob) -> str:
    if job.kind != "sweep" or job.work_id is None:
        raise Forbidden("This route is for the drivers of sweeps.")
    return job.work_id


SweepId = Annotated[str, Depends(_sweep_id)]


def _active(connection: Connection, sweep_id: str) -> SweepRow:
    """A driver retries after a 503, until its sweep is resumed or its Job is stopped."""
    if (sweep := progress.active(connection, sweep_id)) is None:
        raise Unavailable(f"{sweep_id} is neither queued nor running.")
    return sweep


async def _change(
    service: Service, sweep_id: str, change: Callable[[Connection, SweepRow], bool]
) -> None:
    """Call `change` in a write. It says whether it did anything that others wait for."""

    def write() -> bool:
        with service.database.write(announce=False) as connection:
            return change(connection, _active(connection, sweep_id))

    if await run_sync(write, limiter=service.lanes.drivers):
        service.database.changes.announce()


async def _long_poll(service: Service, look: Callable[[Connection], T | None]) -> T | None:
    deadline = time.monotonic() + _LONG_POLL_SECONDS
    with service.database.changes.watch() as changes:
        while not (found := await service.database.fetch(look, lane=service.lanes.streams)):
            if time.monotonic() > deadline or service.closing.is_set():
                break
            await changes.next()
    return found


@router.get("", dependencies=[Depends(limit_readers, scope="function")])
def get_search(
    service: TheService, sweep_id: SweepId, start: int = 0, limit: int | None = None
) -> Search:
    """The spec, and the search's trials from the number `start` on."""
    with service.database.read() as connection:
        sweep = _active(connection, sweep_id)
        wanted = TrialRow.number >= start, TrialRow.role.in_(SEARCHED)
        found = trials.of(connection, sweep, *wanted, limit=limit)
    shown = [Trial.model_validate(row, from_attributes=True) for row in found]
    return Search(spec=stored.spec_of(sweep), takes_trials=sweep.takes_trials, trials=shown)


@router.post("/trials", status_code=204)
async def propose(service: TheService, sweep_id: SweepId, point: Point) -> None:
    await _change(service, sweep_id, lambda at, sweep: progress.propose(at, sweep, point))


@router.post("/trials/{number}/follow")
async def follow(
    service: TheService, sweep_id: SweepId, number: int, after: int
) -> TrialScore | None:
    """Let a trial go on past the epoch `after`, and wait a while for its next score."""

    def look(connection: Connection) -> TrialScore | None:
        sweep = _active(connection, sweep_id)
        found = trials.of(connection, sweep, TrialRow.number == number, TrialRow.role.in_(SEARCHED))
        if not found:  # the time limit came first
            return TrialScore(epoch=after, score=None, prunable=False, done=True)
        return asha.next_score(connection, stored.spec_of(sweep), found[0], after)

    await _change(service, sweep_id, lambda at, sweep: progress.follow(at, sweep, number, after))
    return await _long_poll(service, look)


@router.post("/trials/{number}/prune", status_code=204)
async def prune(service: TheService, sweep_id: SweepId, number: int, at: TrialScore) -> None:
    def stop(connection: Connection, sweep: SweepRow) -> bool:
        found = trials.of(connection, sweep, TrialRow.number == number, TrialRow.phase == "open")
        for trial in found:
            asha.prune(connection, stored.spec_of(sweep), trial, at)
        return bool(found)

    await _change(service, sweep_id, stop)


@router.post("/conclude")
async def conclude(service: TheService, sweep_id: SweepId) -> bool:
    """Tune is done. Wait a while for the later phases; true if the sweep has then ended."""

    def close() -> None:
        with service.database.write() as connection:
            states.change(connection, _active(connection, sweep_id), takes_trials=False)
        progress.advance(service.database, service.storage, sweep_id)

    await run_in_threadpool(close)
    if not await _long_poll(service, lambda at: _active(at, sweep_id).phase == "verdict"):
        return False
    return await run_in_threadpool(progress.finish, service.database, service.storage, sweep_id)
