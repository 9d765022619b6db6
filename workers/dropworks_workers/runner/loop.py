"""What each of a runner's workers does: claim, train, report, and again."""

from functools import partial

from torch import distributed

from dropworks.client.transport import ApiError, Transport
from dropworks.errors import ExperimentError
from dropworks.protocol import Assignment, Claim, JobConfig, Outcome
from dropworks.spec import ExperimentSpec, SpecError
from dropworks.storage import Storage
from dropworks.training import Observer, train
from dropworks_workers.job import connect
from dropworks_workers.runner.reporter import Reporter


def work(job: JobConfig) -> None:
    leads = not distributed.is_initialized() or distributed.get_rank() == 0
    server = connect(job) if leads else None
    attempt = partial(_attempt, job, Storage(job.storage))
    while not (claim := _claim(server)).retire:
        if claim.assignment is None:
            continue
        if server is None:
            attempt(claim.assignment, None)
            continue
        reporter = Reporter(server, claim.assignment, job.stall_seconds)
        try:
            reporter.finish(attempt(claim.assignment, reporter))
        except Exception as error:
            # The device or the process group may be broken now, so this runner ends too.
            reporter.finish(Outcome(kind="crashed", reason=f"{type(error).__name__}: {error}"))
            raise


def _claim(server: Transport | None) -> Claim:
    """The first worker asks, and tells the others."""
    box = [Claim()]
    if server:
        try:
            box = [Claim.model_validate_json(server.request("POST", "/claim").content)]
        except ApiError as refusal:
            box = [Claim(retire=refusal.status < 500)]
    if distributed.is_initialized():
        distributed.broadcast_object_list(box)
    return box[0]


def _attempt(
    job: JobConfig, storage: Storage, assignment: Assignment, observer: Observer | None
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
    if result.summary is None:
        return Outcome(kind="stopped")
    return Outcome(kind="succeeded", summary=result.summary, model_key=result.model_key)
