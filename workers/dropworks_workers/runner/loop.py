"""What each of a runner's workers does: claim, train, report, and again."""

import time
from functools import partial

from torch import distributed

from dropworks.client.transport import ApiError, Transport
from dropworks.errors import ExperimentError, StorageError
from dropworks.protocol import Assignment, Claim, JobConfig, Outcome
from dropworks.spec import ExperimentSpec, SpecError
from dropworks.storage import Storage
from dropworks.training import Observer, train
from dropworks.training.devices import free_gpu_memory
from dropworks_workers.job import connect
from dropworks_workers.runner.reporter import Reporter
from dropworks_workers.runner.storage_gate import StorageGate

_PAUSE_SECONDS = 1.0


def work(job: JobConfig) -> None:
    leads = not distributed.is_initialized() or distributed.get_rank() == 0
    server = connect(job) if leads else None
    storage = Storage(job.storage)
    with StorageGate(storage) as gate:
        attempt = partial(_attempt, job, storage, gate)
        while assignment := _next_assignment(server, gate):
            if server is None:
                attempt(assignment, None)
                continue
            reporter = Reporter(server, assignment, job.stall_seconds)
            try:
                reporter.finish(attempt(assignment, reporter))
            except Exception as error:
                # The device or the process group may be broken now, so this runner ends too.
                reporter.finish(Outcome(kind="crashed", reason=f"{type(error).__name__}: {error}"))
                raise


def _next_assignment(server: Transport | None, gate: StorageGate) -> Assignment | None:
    """Wait for work. None when the runner should end."""
    claim = _claim(server, gate)
    if not claim.assignment:
        free_gpu_memory()  # Experiments that follow each other at once keep what is cached.
    while not (claim.assignment or claim.retire):
        claim = _claim(server, gate)
    return claim.assignment


def _claim(server: Transport | None, gate: StorageGate) -> Claim:
    """The first worker asks, and tells the others."""
    request, box = gate.request(), [Claim()]
    if server:
        try:
            answer = server.request("POST", "/claim", json=request.model_dump())
            box = [Claim.model_validate_json(answer.content)]
        except ApiError as refusal:
            if refusal.status < 500:
                raise  # The Job fails with the cause, which its experiment then shows.
            time.sleep(_PAUSE_SECONDS)
    if distributed.is_initialized():
        distributed.broadcast_object_list(box)
    if box[0].write_abandoned:
        gate.forget_write()
    return box[0]


def _attempt(
    job: JobConfig,
    storage: Storage,
    gate: StorageGate,
    assignment: Assignment,
    observer: Observer | None,
) -> Outcome:
    try:
        result = train(
            ExperimentSpec.parse(assignment.spec),
            data_dir=job.data_dir,
            storage=storage,
            folder=assignment.folder,
            resume=assignment.resume,
            observer=observer,
        )
    except (ExperimentError, SpecError) as error:
        return Outcome(kind="failed", reason=str(error))
    except StorageError as error:
        return Outcome(kind="blocked", reason=gate.note(error, assignment.experiment_id))
    if result.summary is None:
        return Outcome(kind="stopped")
    return Outcome(kind="succeeded", summary=result.summary, model_key=result.model_key)
