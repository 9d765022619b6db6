"""What the server and its Ray Jobs say to each other. Not a public interface."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from dropworks.messages import counted
from dropworks.records import Checkpoint, DataSummary, Environment, EpochMetrics, Summary
from dropworks.spec.space import Params, Point
from dropworks.spec.sweep import SweepSpec

WORKER_API = "/worker"
JOB_VARIABLE = "DROPWORKS_JOB"
JobKind = Literal["runner", "sweep", "follower"]


class Shape(BaseModel):
    """What a runner holds: its workers, and the CPUs and GPUs of each."""

    model_config = ConfigDict(frozen=True, from_attributes=True)

    workers: int
    cpus: int
    gpus: float

    def __str__(self) -> str:
        each = counted(self.cpus, "CPU") + (f" and {counted(self.gpus, 'GPU')}" * (self.gpus > 0))
        return each if self.workers == 1 else f"{self.workers} workers with {each} each"


class JobConfig(BaseModel):
    """What a Job finds in its environment. Ray shows and logs this, so it holds no secret."""

    id: str
    url: str
    storage: str
    data_dir: str
    shape: Shape | None
    stall_seconds: float


class FinishedRun(BaseModel):
    """A run that has succeeded, with what it takes to reuse it."""

    id: str
    environment: Environment
    model_key: str
    checkpoint: Checkpoint


class Assignment(BaseModel):
    """A claimed experiment."""

    experiment_id: str
    lease: str
    spec: dict[str, Any]
    folder: str
    resume: str | None
    offers: list[FinishedRun] = Field(default_factory=list)
    """Runs with an equal spec. The runner copies one whose environment equals its own."""


class ClaimRequest(BaseModel):
    storage_fault: str | None = None
    """Why the runner can't write to the storage. It gets no work meanwhile."""
    blocked_experiment: str | None = None
    """The experiment whose write it is trying to find room for."""


class Claim(BaseModel):
    assignment: Assignment | None = None
    retire: bool = False
    write_abandoned: bool = False
    """The blocked experiment is neither queued nor running, so it needs no room any more."""


class Outcome(BaseModel):
    """How an attempt ended. A crash is retried, and a failure is not.

    An attempt that the storage blocked is repeated, and doesn't count as a retry.
    """

    kind: Literal["succeeded", "reused", "stopped", "failed", "crashed", "blocked"]
    reason: str | None = None
    summary: Summary | None = None
    model_key: str | None = None
    reused_from: str | None = None
    """The offered run whose files now lie in the attempt's folder, under the same names."""


class Report(BaseModel):
    """A heartbeat, with all that happened since the last one. Sending it twice does no harm."""

    lease: str
    sequence: int
    step: int | None = None
    total_steps: int | None = None
    activity: str | None = None
    data: DataSummary | None = None
    environment: Environment | None = None
    notices: list[str] = Field(default_factory=list)
    metrics: list[EpochMetrics] = Field(default_factory=list)
    checkpoints: list[Checkpoint] = Field(default_factory=list)
    outcome: Outcome | None = None


class Reply(BaseModel):
    stop: bool
    """The experiment was cancelled, paused or given to another runner."""


class Trial(BaseModel):
    """A configuration of a sweep, as its searcher sees it."""

    number: int
    point: Point | None
    params: Params
    key: str
    standing: str | None
    """None until it has ended."""
    score: float | None
    """At its end if it is complete, or else at `judged_epoch`, where it was pruned."""
    judged_epoch: int


class Search(BaseModel):
    spec: SweepSpec
    takes_trials: bool
    trials: list[Trial]


class TrialScore(BaseModel):
    """A trial's mean over its seeds, at a rung or at its end."""

    epoch: int
    score: float | None
    prunable: bool
    done: bool


class RetireRequest(BaseModel):
    """A Job asks to be stopped."""

    fault: str | None = None
    too_large: bool = False
    """The runner's shape is more than Ray's autoscaler may ever provide."""


def token_key(job_id: str) -> str:
    """Where in the storage a Job finds its token."""
    return f"jobs/{job_id}.token"


def experiment_folder(experiment_id: str) -> str:
    return f"experiments/{experiment_id}"


def attempt_folder(experiment_id: str, attempt: int) -> str:
    """Leases don't guard the storage, so each attempt writes into a folder of its own."""
    return f"{experiment_folder(experiment_id)}/attempt-{attempt}"


def key_in(folder: str, key: str) -> str:
    """The key of a file's copy in another folder."""
    return f"{folder}/{key.rpartition('/')[2]}"
