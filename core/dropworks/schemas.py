"""The schemas of the REST API's requests and answers."""

from datetime import datetime
from enum import StrEnum
from typing import Any, Generic, Literal, TypeVar

from pydantic import Field, JsonValue

from dropworks.plugins.description import MAX_PLUGINS, Plugin
from dropworks.records import DataSummary, Environment, Record, Summary
from dropworks.validation import Problem, Section

API = "/api/v1"
MAX_PAGE_SIZE = 1000
ExportFormat = Literal["csv", "jsonl"]
PhaseName = Literal["pilot", "search", "race", "confirmation", "final fit", "verdict"]
ReportFormat = Literal["html", "markdown", "latex", "csv"]
REPORT_SUFFIXES: dict[ReportFormat, str] = {
    "html": ".html",
    "markdown": ".md",
    "latex": ".tex",
    "csv": ".csv",
}
T = TypeVar("T")


class Status(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    PAUSED = "paused"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"
    PRUNED = "pruned"

    @property
    def active(self) -> bool:
        """Whether it moves on by itself."""
        return self in ACTIVE


ACTIVE = (Status.QUEUED, Status.RUNNING)
UNFINISHED = (*ACTIVE, Status.PAUSED)


class Items(Record, Generic[T]):
    items: list[T]
    """All of them."""


class Page(Record, Generic[T]):
    items: list[T]
    """This page's share."""
    next_page_token: str | None
    """Pass it as `page_token` for the next page. Null on the last."""


class Selection(Record):
    filter: str | None = Field(default=None, max_length=4000)
    """For example `status = 'succeeded' and spec.dropout.samples >= 8`."""
    order_by: str | None = Field(default=None, max_length=500)
    """For example `summary.val_error asc`. By default the newest come first."""


class HistoryQuery(Selection):
    page_size: int = Field(default=50, ge=1, le=MAX_PAGE_SIZE)
    """The most items on a page."""
    page_token: str | None = Field(default=None, max_length=16_000)
    """The `next_page_token` of the page before."""


class ExportQuery(Selection):
    format: ExportFormat = "csv"
    """CSV, or JSON Lines with the items that a page would give."""
    limit: int | None = Field(default=None, ge=1, le=10**9)
    """The most rows. By default all."""


class Links(Record):
    page: str
    """Its page on this server."""
    dashboard: str | None
    """Its Job in the Ray dashboard, or the list of Jobs until it has one."""


class Work(Record):
    """What experiments and sweeps have in common."""

    id: str
    """An experiment's starts with e, and a sweep's with s."""
    name: str
    """The spec's name."""
    status: Status
    """Where it stands."""
    status_reason: str | None
    """Why it waits, failed or stopped, or what it is busy with, in plain words."""
    owner: str
    """The name of the token that submitted it."""
    spec: dict[str, Any]
    """The spec, with its defaults filled in."""
    created_at: datetime
    """When it was submitted."""
    started_at: datetime | None
    """When it first ran."""
    finished_at: datetime | None
    """When it ended."""
    links: Links
    """Where to look at it."""


class Experiment(Work):
    attempt: int
    """How many times a runner has taken it."""
    sweep_id: str | None
    """The sweep that submitted it."""
    forked_from: str | None
    """The experiment from whose checkpoint it started."""
    reused_from: str | None
    """The finished experiment whose result it copied instead of training."""
    step: int
    """Optimizer steps taken so far."""
    total_steps: int | None
    """Optimizer steps in the whole run, known once its data is loaded."""
    summary: Summary | None
    """The kept model's metrics, once it has succeeded."""
    environment: Environment | None
    """What its latest attempt ran on."""
    data: DataSummary | None
    """What it read, known once its data is loaded."""


class SweepPhase(Record):
    name: PhaseName
    """What the sweep is busy with. The last phase is the verdict."""
    number: int | None
    """The round of the race, or the look of a confirmation that has several, counted from 1."""

    def __str__(self) -> str:
        if self.number is None:
            return self.name
        return f"{'round' if self.name == 'race' else 'look'} {self.number} of the {self.name}"


class Recommendation(Record):
    """What to use."""

    label: str
    """The configuration's label."""
    params: dict[str, JsonValue]
    """What sets it apart from the others, by dotted path."""
    experiment_id: str | None
    """Its final fit, or its run that does best on validation. Null for a user's own results."""


class SweepVerdict(Record):
    """The gist of a finished sweep's comparison."""

    outcome: Literal[
        "better", "worse", "equivalent", "not_distinguishable", "descriptive", "undecided"
    ]
    """How the best challenger compares with the baseline."""
    sentence: str
    """The answer in plain words."""
    recommended: Recommendation | None
    """What the sentence says to use. Null if the outcome is undecided."""


class Sweep(Work):
    phase: SweepPhase
    """How far it has come."""
    epochs: int | None
    """The length that its pilot chose. Null until then, and without `epochs: auto`."""
    verdict: SweepVerdict | None
    """Null until it has succeeded, and for a sweep that release 0.1.0 finished."""
    configurations: int
    """How many it has or plans, with the baseline."""
    configurations_ended: int
    """How many of those have ended."""
    experiments: dict[Status, int]
    """How many of its experiments have each status."""
    reused: int
    """How many of its experiments copied a finished run instead of training."""
    total_experiments: int
    """How many it will have in the end. Of a race or a pilot, this is an estimate until then."""


class PredictionQuery(Record):
    split: Literal["val", "test"] | None = None
    """Only this split. By default both."""
    wrong: bool = False
    """Only the examples whose answer differs from their label."""
    format: Literal["json", "csv", "jsonl"] = "json"
    """The form of the answer."""


class Prediction(Record):
    """The kept model's answer on one held-out example."""

    split: Literal["val", "test"]
    """The experiment's split that holds the example."""
    saved_in: str
    """The data set's own split that it comes from: train, val or test."""
    row: int
    """Its row in that saved split, counted from 0."""
    file: str | None
    """Its file within the data set. Null for arrays and for a plugin's data."""
    label: str
    """Its class."""
    predicted: str
    """The likeliest class."""
    confidence: float
    """The probability of that class."""
    loss: float
    """The example's cross-entropy."""


class ClassResult(Record):
    name: str
    """The class."""
    examples: int
    """The examples that have this label."""
    predicted: int
    """The answers that name this class."""
    precision: float | None
    """The share of those answers that are right. Null without any."""
    recall: float | None
    """The share of its examples that are answered rightly. Null without any."""
    f1: float | None
    """The harmonic mean of the two. Null without examples and answers."""


class Confusion(Record):
    """How each class fares on one held-out split."""

    split: Literal["val", "test"]
    """The split."""
    classes: list[ClassResult]
    """In the order of the model's outputs."""
    matrix: list[list[int]] | None
    """Counts, with a row for each label and a column for each answer. Null past 1,000 classes."""


class LogLine(Record):
    at: datetime
    """When it was recorded."""
    text: str
    """The line."""


class QueueEntry(Record):
    id: str
    """The experiment's id."""
    name: str
    """The experiment's name."""
    sweep_id: str | None
    """The sweep that submitted it."""
    status: Status
    """Running or queued."""
    status_reason: str | None
    """What it waits for."""
    priority: int
    """Higher runs first."""
    resources: str
    """What it takes of the cluster, in words."""
    position: int | None
    """Its place among those that wait, from 1. Null while it runs."""


class Queue(Record):
    cluster: str
    """What the cluster has, in words."""
    cpus: int = 0
    """The cluster's cores, as the server last saw them. 0 if it has never reached Ray."""
    gpus: int = 0
    """The cluster's GPUs."""
    waiting: int
    """How many experiments wait."""
    items: list[QueueEntry]
    """Those that run, then the first of those that wait, in order."""


class ModelEntry(Record):
    name: str
    """What to write in `model.name`."""
    description: str
    """What it is."""
    ratios: list[float]
    """The default ratio at each of its dropout sites."""
    has_views: bool
    """Whether `dropout.views` applies."""
    has_pretrained: bool
    """Whether `model.pretrained` applies."""


class DatasetEntry(Record):
    name: str
    """What to write in `dataset.name`."""
    source: Literal["built_in", "directory", "upload", "plugin"]
    """Whether it is built in, lies in the data directory, was uploaded, or is a plugin's."""
    description: str
    """What it is, in a few words."""


class Dataset(DatasetEntry):
    data: DataSummary | None = None
    """What a spec that only names it would read. Null for a plugin's, or before a download."""
    decoded: bool = False
    """Whether its image files were tried. Otherwise `data` counts any that a run will leave out."""
    warning: str | None = None
    """On an upload: why a spec with default settings would be refused. `data` then has copies."""
    image_side: int | None = None
    """The median longer side of some training images. Only the route for one data set gives it."""
    saved_splits: list[str] | None = None
    """The splits that its files give labels for, such as train alone. Likewise."""


class PluginFile(Section):
    """A Python file, with what it defined when the client ran it."""

    source: str
    """The file's text, of up to 1 MiB in UTF-8."""
    plugins: list[Plugin] = Field(min_length=1, max_length=MAX_PLUGINS)
    """Its definitions. The server sets their `file` and `sha256`."""


class PluginEntry(Plugin):
    added_at: datetime
    """When this version was added."""

    def plugin(self) -> Plugin:
        """As a spec records it."""
        return Plugin.parse(self.model_dump(exclude={"added_at"}))


class Token(Record):
    name: str
    """Recorded as the owner of what it submits."""
    created_at: datetime
    """When it was made."""
    revoked_at: datetime | None
    """When it stopped working."""


class NewToken(Token):
    token: str
    """The secret. It is shown this once."""


class Health(Record):
    database: bool
    """Whether the database answers."""
    ray: bool
    """Whether Ray answers."""
    storage: bool
    """Whether the storage can be written."""


class ProblemDocument(Record):
    """An error, as in RFC 9457."""

    type: str = "about:blank"
    """The kind of problem. The HTTP status says it."""
    title: str
    """The HTTP status, in words."""
    status: int
    """The HTTP status."""
    detail: str
    """What went wrong, and what would work."""
    errors: list[Problem] = Field(default_factory=list)
    """The fields at fault."""
