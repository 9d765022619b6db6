"""The declared schema, with a class for each table.

A class's attributes are the columns in statements, and an instance is a row that `rows` has read.
Alembic's revisions make the tables, and a test holds the two equal. Times are seconds since 1970,
by the database's clock.
"""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

from sqlalchemy import (
    JSON,
    BigInteger,
    CheckConstraint,
    Dialect,
    Double,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    TypeDecorator,
    UniqueConstraint,
    false,
)
from sqlalchemy.dialects.postgresql import JSONB
from sqlalchemy.orm import DeclarativeBase, Mapped, MappedAsDataclass, mapped_column

from dropworks.nested import value_at
from dropworks.protocol import JobKind
from dropworks.schemas import PhaseName, Status

metadata = MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
        "ck": "ck_%(table_name)s_%(constraint_name)s",
    }
)

Document = dict[str, Any]
Nodes = list[dict[str, int]]
Role = Literal["pilot", "baseline", "search", "confirmation", "final fit"]
SEARCHED: tuple[Role, ...] = ("baseline", "search")
"""The roles of the trials that are ranked."""
Phase = Literal["planned", "open", "ended"]

_JSON = JSON(none_as_null=True).with_variant(JSONB(none_as_null=True), "postgresql")
_SERIAL = BigInteger().with_variant(Integer(), "sqlite")
_KNOWN_STATUS = f"status IN ({', '.join(repr(status.value) for status in Status)})"


class _StatusText(TypeDecorator[Status]):
    impl = Text
    cache_ok = True

    def process_result_value(self, value: str | None, dialect: Dialect) -> Status | None:
        return None if value is None else Status(value)


class Row(MappedAsDataclass, DeclarativeBase, kw_only=True):
    """A row as it was read. Statements change rows, and assigning to a field changes nothing."""

    __table__: ClassVar[Table]
    metadata = metadata
    type_annotation_map: ClassVar = {
        str: Text,
        Literal: Text,
        float: Double,
        Status: _StatusText,
        Document: _JSON,
        Nodes: _JSON,
        list[int]: _JSON,
    }


class WorkRow(Row):
    """The columns that experiments and sweeps share."""

    __abstract__ = True

    number: Mapped[int] = mapped_column(_SERIAL, primary_key=True)
    """The order of submission."""
    id: Mapped[str] = mapped_column(unique=True)
    name: Mapped[str]
    status: Mapped[Status]
    status_reason: Mapped[str | None]
    """A sentence for people. No decision depends on its words."""
    owner: Mapped[str]
    priority: Mapped[int]
    spec: Mapped[Document]
    created_at: Mapped[float]
    started_at: Mapped[float | None]
    finished_at: Mapped[float | None]
    attempts_without_progress: Mapped[int] = mapped_column(insert_default=0)
    """Attempts since an experiment's last checkpoint, or drivers since a sweep's last result."""
    ray_job_id: Mapped[str | None]
    needs_follower: Mapped[bool] = mapped_column(insert_default=False, index=True)


class SweepRow(WorkRow):
    __tablename__ = "sweeps"
    __table_args__ = (CheckConstraint(_KNOWN_STATUS, "status"), {"sqlite_autoincrement": True})

    takes_trials: Mapped[bool] = mapped_column(insert_default=False)
    """Whether TPE may add more trials."""
    nodes: Mapped[Nodes]
    """The cluster's nodes when it was submitted."""
    last_followed_trial: Mapped[int] = mapped_column(insert_default=0)
    """The number of the last trial that Tune has taken up."""
    phase: Mapped[PhaseName] = mapped_column(server_default="search")
    phase_number: Mapped[int | None]
    """The round of the race, or the look of the confirmation."""
    epochs: Mapped[int | None]
    """The length that its pilot chose."""
    epochs_note: Mapped[str | None]
    """Why that length may be too short, if it may."""
    baseline_trial: Mapped[int] = mapped_column(server_default="0")
    """The number of the baseline's trial: of the first candidate, until the search has chosen."""
    extension: Mapped[int] = mapped_column(server_default="0")
    """How many of its confirmations came before the present one."""
    verdict: Mapped[Document | None]
    """A `dropworks.schemas.SweepVerdict`, once it has succeeded."""
    deleted: Mapped[bool] = mapped_column(server_default=false())
    """Hides it while its experiments are being removed."""
    paused_at: Mapped[float | None]
    paused_seconds: Mapped[float] = mapped_column(insert_default=0)

    @property
    def search_ended(self) -> bool:
        """Whether its baseline and challenger are fixed."""
        return self.phase not in ("pilot", "search", "race")


class TrialRow(Row):
    """One configuration of a sweep."""

    __tablename__ = "trials"
    __table_args__ = (UniqueConstraint("sweep_id", "number"),)

    id: Mapped[int] = mapped_column(_SERIAL, primary_key=True)
    sweep_id: Mapped[str] = mapped_column(ForeignKey("sweeps.id", ondelete="CASCADE"))
    number: Mapped[int]
    role: Mapped[Role]
    phase: Mapped[Phase]
    point: Mapped[Document | None]
    params: Mapped[Document]
    spec: Mapped[Document]
    key: Mapped[str]
    seeds: Mapped[list[int] | None]
    """The seeds that it is to run on. Null for those that the sweep's spec gives its role."""
    judged_epoch: Mapped[int] = mapped_column(insert_default=0)
    """The last rung at which ASHA judged it."""
    score: Mapped[float | None]
    standing: Mapped[str | None]


COPIED_FIELDS: Mapping[tuple[str | int, ...], str] = {
    ("spec", "dataset", "name"): "dataset",
    ("spec", "model", "name"): "model",
    ("spec", "dropout", "method"): "method",
    ("spec", "dropout", "samples"): "samples",
}
"""The fields of a spec that are searched most often, and the indexed columns that copy them."""


def _copied(column: str) -> Any:
    """A column that an insert fills in from the spec."""
    [keys] = (keys for keys, name in COPIED_FIELDS.items() if name == column)
    return mapped_column(insert_default=lambda row: value_at(row.get_current_parameters(), keys))


class ExperimentRow(WorkRow):
    __tablename__ = "experiments"
    __table_args__ = (
        CheckConstraint(_KNOWN_STATUS, "status"),
        CheckConstraint("status != 'running' OR lease IS NOT NULL", "lease"),
        Index(
            "ix_experiments_history",
            *("created_at", "number", "status", "started_at", "finished_at"),
            *COPIED_FIELDS.values(),
        ),
        Index("ix_experiments_spec_key", "spec_key", "sweep_id"),
        {"sqlite_autoincrement": True},
    )

    sweep_id: Mapped[str | None] = mapped_column(
        ForeignKey("sweeps.id", ondelete="CASCADE"), index=True
    )
    trial_id: Mapped[int | None] = mapped_column(
        _SERIAL, ForeignKey("trials.id", ondelete="CASCADE"), index=True
    )
    forked_from: Mapped[str | None]
    reused_from: Mapped[str | None]
    spec_key: Mapped[str | None]
    """From its first attempt on, a hash that is equal for specs that differ only in length."""
    reusable: Mapped[bool] = mapped_column(server_default=false())
    """Whether its spec and its environment alone decide its result, so that copies may stand in."""
    workers: Mapped[int]
    cpus: Mapped[int]
    gpus: Mapped[float]
    gpus_by_default: Mapped[bool] = mapped_column(server_default=false())
    """The spec left `gpus_per_worker` open, so a worker whose GPU is unusable may take the CPU."""
    fits: Mapped[bool]
    """Whether the nodes that the cluster has now can hold it."""
    attempt: Mapped[int] = mapped_column(insert_default=0)
    runner_id: Mapped[str | None]
    lease: Mapped[str | None]
    lease_expires_at: Mapped[float | None]
    report_sequence: Mapped[int] = mapped_column(insert_default=0)
    stop_as: Mapped[Status | None]
    """The status that it takes once its runner has stopped."""
    stop_by: Mapped[float | None]
    paused_by_asha: Mapped[bool] = mapped_column(server_default=false())
    """It is paused or pausing at a rung, and ASHA resumes it once its trial has been judged."""
    step: Mapped[int] = mapped_column(BigInteger, insert_default=0)
    total_steps: Mapped[int | None] = mapped_column(BigInteger)
    checkpoint: Mapped[Document | None]
    model_key: Mapped[str | None]
    summary: Mapped[Document | None]
    environment: Mapped[Document | None]
    data: Mapped[Document | None]
    dataset: Mapped[str | None] = _copied("dataset")
    model: Mapped[str | None] = _copied("model")
    method: Mapped[str | None] = _copied("method")
    samples: Mapped[int | None] = _copied("samples")


Index(
    "ix_experiments_queue",
    ExperimentRow.status,
    ExperimentRow.priority.desc(),
    ExperimentRow.number,
)


class EpochRow(Row):
    __tablename__ = "epochs"

    experiment_id: Mapped[str] = mapped_column(
        ForeignKey("experiments.id", ondelete="CASCADE"), primary_key=True
    )
    epoch: Mapped[int] = mapped_column(primary_key=True)
    step: Mapped[int] = mapped_column(BigInteger)
    lr: Mapped[float]
    seconds: Mapped[float]
    images_per_second: Mapped[float]
    metrics: Mapped[dict[str, float]] = mapped_column(_JSON)
    """`EpochMetrics.values`, without those that are null."""


class SummaryValueRow(Row):
    """A copy of one metric in an experiment's summary, by which the history is searched."""

    __tablename__ = "summary_values"
    __table_args__ = (
        Index("ix_summary_values_order", "name", "value", "experiment_number"),
        {"sqlite_with_rowid": False},
    )

    name: Mapped[str] = mapped_column(primary_key=True)
    experiment_number: Mapped[int] = mapped_column(
        _SERIAL, ForeignKey("experiments.number", ondelete="CASCADE"), primary_key=True, index=True
    )
    value: Mapped[float]


class LogRow(Row):
    __tablename__ = "logs"
    __table_args__ = (Index(None, "work_id", "number"),)

    number: Mapped[int] = mapped_column(_SERIAL, primary_key=True)
    work_id: Mapped[str]
    at: Mapped[float]
    text: Mapped[str]


class IdempotencyKeyRow(Row):
    __tablename__ = "idempotency_keys"

    owner: Mapped[str] = mapped_column(primary_key=True)
    key: Mapped[str] = mapped_column(primary_key=True)
    digest: Mapped[str]
    work_id: Mapped[str] = mapped_column(index=True)


class TokenRow(Row):
    __tablename__ = "tokens"

    name: Mapped[str] = mapped_column(primary_key=True)
    digest: Mapped[str] = mapped_column(unique=True)
    created_at: Mapped[float]
    revoked_at: Mapped[float | None]


class SessionRow(Row):
    __tablename__ = "sessions"

    digest: Mapped[str] = mapped_column(primary_key=True)
    token_digest: Mapped[str]
    expires_at: Mapped[float]


class JobRow(Row):
    """A Ray Job that should be alive. The row is removed when the Job has ended."""

    __tablename__ = "jobs"

    id: Mapped[str] = mapped_column(primary_key=True)
    kind: Mapped[JobKind]
    work_id: Mapped[str | None]
    """The sweep that a driver drives, or the work that a follower shows."""
    workers: Mapped[int | None]
    cpus: Mapped[int | None]
    gpus: Mapped[float | None]
    digest: Mapped[str] = mapped_column(unique=True)
    created_at: Mapped[float]
    seen_at: Mapped[float | None]
    worked_at: Mapped[float | None]
    retired_at: Mapped[float | None]
    fault: Mapped[str | None]
    storage_fault: Mapped[str | None]
    """Why a runner can't write to the storage, for as long as it can't."""


class ClusterRow(Row):
    """The table's only row: who dispatches, and what that dispatcher last saw of Ray."""

    __tablename__ = "cluster"

    id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    dispatcher: Mapped[str | None]
    dispatched_at: Mapped[float | None]
    nodes: Mapped[Nodes | None]
    head_id: Mapped[str | None]
    ray_seen_at: Mapped[float | None]
    dashboard_url: Mapped[str | None]
    storage_fault: Mapped[str | None]
    """Why the dispatcher can't write to the storage, for as long as it can't."""


class PluginRow(Row):
    """The version of a plugin that new experiments get. The storage holds its file, by hash."""

    __tablename__ = "plugins"

    kind: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(primary_key=True)
    file: Mapped[str]
    sha256: Mapped[str]
    plugin: Mapped[Document]
    """A `dropworks.plugins.description.Plugin`."""
    added_at: Mapped[float]
