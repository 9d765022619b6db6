"""What each of a runner's workers does: claim an experiment, train it, report, and repeat.

All workers run this loop in step. Only the leader, rank 0, talks to the server.
"""

import time
from functools import partial

from torch import distributed

from dropworks.client.transport import ApiError, Transport
from dropworks.protocol import Assignment, Claim, JobConfig, Outcome
from dropworks.storage import Storage
from dropworks.training.devices import free_gpu_memory
from dropworks_workers.job import connect
from dropworks_workers.runner.attempt import attempt
from dropworks_workers.runner.reuse import ReusingReporter
from dropworks_workers.runner.storage_gate import StorageGate

_RETRY_SECONDS = 1.0


def work(config: JobConfig) -> None:
    """Take assignments until the server retires this runner."""
    is_leader = not distributed.is_initialized() or distributed.get_rank() == 0
    server = connect(config) if is_leader else None
    storage = Storage(config.storage)
    with StorageGate(storage) as gate:
        run_attempt = partial(attempt, data_dir=config.data_dir, storage=storage, gate=gate)
        while assignment := _next_assignment(server, gate):
            if server is None:
                run_attempt(assignment, None)
                continue
            reporter = ReusingReporter(server, assignment, config.stall_seconds, storage)
            try:
                reporter.finish(run_attempt(assignment, reporter))
            except Exception as error:
                # The device or the process group may be broken now, so this runner ends too.
                reporter.finish(Outcome(kind="crashed", reason=f"{type(error).__name__}: {error}"))
                raise


def _next_assignment(server: Transport | None, gate: StorageGate) -> Assignment | None:
    """Wait for an experiment. None when the runner should end."""
    claim = _claim(server, gate)
    if not claim.assignment:
        # Only an idle runner frees torch's cache, which makes the next experiment start sooner.
        free_gpu_memory()
    while not (claim.assignment or claim.retire):
        claim = _claim(server, gate)
    return claim.assignment


def _claim(server: Transport | None, gate: StorageGate) -> Claim:
    """The leader asks the server, and broadcasts the answer to the other workers."""
    request, broadcast = gate.claim_request(), [Claim()]
    if server:
        try:
            answer = server.request("POST", "/claim", json=request.model_dump())
            broadcast = [Claim.model_validate_json(answer.content)]
        except ApiError as error:
            if error.status < 500:
                raise  # The Ray Job fails, and the experiment that waits for it shows the cause.
            time.sleep(_RETRY_SECONDS)
    if distributed.is_initialized():
        distributed.broadcast_object_list(broadcast)
    [claim] = broadcast
    if claim.write_abandoned:
        gate.forget_failed_write()
    return claim
