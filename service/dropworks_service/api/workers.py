"""The routes of the server's own Ray Jobs, which their tokens open and no others do."""

import time
from collections.abc import AsyncIterator
from typing import Annotated

from anyio.to_thread import run_sync
from fastapi import APIRouter, BackgroundTasks, Depends
from fastapi.sse import EventSourceResponse, ServerSentEvent
from sqlalchemy import Connection

from dropworks.protocol import WORKER_API, Claim, ClaimRequest, Reply, Report, RetireRequest, Shape
from dropworks.schemas import Status
from dropworks_service.api import events
from dropworks_service.api.dependencies import TheJob, TheService
from dropworks_service.database.engine import now
from dropworks_service.database.tables import ExperimentRow, JobRow
from dropworks_service.errors import Forbidden
from dropworks_service.experiments import files
from dropworks_service.queue import continuation, jobs, leases, states
from dropworks_service.service import Service

router = APIRouter(prefix=WORKER_API, include_in_schema=False)

_LONG_POLL_SECONDS = 2.0


async def _runner(job: TheJob) -> JobRow:
    if job.kind != "runner":
        raise Forbidden("This route is for runners.")
    return job


TheRunner = Annotated[JobRow, Depends(_runner)]


@router.post("/claim")
async def claim(service: TheService, runner: TheRunner, request: ClaimRequest) -> Claim:
    """Answer as soon as there is work for this runner, or after a short while with none."""
    deadline = time.monotonic() + _LONG_POLL_SECONDS
    with service.database.changes.watch() as changes:
        while True:
            answer = await run_sync(
                _try_claim, service, runner.id, request, limiter=service.lanes.runners
            )
            if answer.assignment or answer.retire:
                return answer
            await changes.next()
            while not await service.database.fetch(_has_work_or_must_retire, runner.id):
                if time.monotonic() > deadline:
                    return answer
                await changes.next()


def _has_work_or_must_retire(connection: Connection, runner_id: str) -> bool:
    runner = jobs.find(connection, runner_id)
    return runner is None or bool(runner.retired_at or leases.claimable(connection, runner))


def _try_claim(service: Service, runner_id: str, request: ClaimRequest) -> Claim:
    with service.database.write(announce=False) as connection:
        if (runner := jobs.check_in(connection, runner_id, request.storage_fault)) is None:
            return Claim(retire=True)
        if service.closing.is_set():
            return Claim(retire=not service.settings.ray_address)
        assignment = leases.claim(connection, runner, service.settings)
        abandoned = _has_stopped(connection, request.blocked_experiment)
    if assignment:
        service.database.changes.announce()
    retire = not assignment and runner.retired_at is not None
    return Claim(assignment=assignment, retire=retire, write_abandoned=abandoned)


def _has_stopped(connection: Connection, experiment_id: str | None) -> bool:
    if experiment_id is None:
        return False
    row = states.find(connection, ExperimentRow, experiment_id)
    return row is None or not row.status.active


@router.post("/experiments/{id}/report")
async def report(
    service: TheService, _: TheRunner, id: str, report: Report, afterwards: BackgroundTasks
) -> Reply:
    return await run_sync(_record, service, id, report, afterwards, limiter=service.lanes.runners)


def _record(service: Service, id: str, report: Report, afterwards: BackgroundTasks) -> Reply:
    with service.database.write() as connection:
        before = states.find(connection, ExperimentRow, id)
        after = before and leases.record(connection, before, report, service.settings)
    if not before or not after or after.status != Status.RUNNING:
        afterwards.add_task(files.prune, service.database, service.storage, id)
        return Reply(stop=True)
    if report.checkpoints and after.checkpoint:
        replaced = {checkpoint.key for checkpoint in report.checkpoints}
        replaced.add((before.checkpoint or after.checkpoint)["key"])
        for key in replaced - {after.checkpoint["key"]}:
            if not continuation.is_borrowed(id, key):
                afterwards.add_task(service.storage.delete, key)
    return Reply(stop=after.stop_as is not None)


def _followed_work(service: TheService, job: TheJob) -> str:
    """The id of the experiment or sweep that this Job stands for. Notes that the Job is up."""
    if job.work_id is None:
        raise Forbidden("This Job follows nothing.")
    with service.database.write(announce=False) as connection:
        jobs.change(connection, job.id, seen_at=now())
        return states.get(connection, states.table_of(job.work_id), job.work_id).id


@router.get("/events", response_class=EventSourceResponse)
async def follow(
    service: TheService,
    work_id: Annotated[str, Depends(_followed_work)],
    last_event_id: events.LastEventId = None,
) -> AsyncIterator[ServerSentEvent]:
    async for event in events.stream(service, work_id, last_event_id):
        yield event


@router.post("/retire", status_code=204)
async def retire_job(service: TheService, job: TheJob, request: RetireRequest) -> None:
    def retire() -> None:
        with service.database.write() as connection:
            jobs.retire(connection, job.id, request.fault)
            if request.too_large:
                leases.fail_too_large(connection, Shape.model_validate(job))

    await run_sync(retire, limiter=service.lanes.runners)
