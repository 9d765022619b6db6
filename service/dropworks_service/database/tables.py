"""The declared schema. Alembic's revisions make the tables, and a test holds the two equal.

Times are seconds since 1970, by the database's clock.
"""

from collections.abc import Mapping
from typing import Any, ClassVar

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
    false,
)
from sqlalchemy.dialects.postgresql import JSONB
from sqlalchemy.orm import DeclarativeBase, Mapped, MappedAsDataclass, mapped_column

from dropworks.nested import value_at
from dropworks.schemas import Status

metadata = MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
        "ck": "ck_%(table_name)s_%(constraint_name)s",
    }
)

Document = JSON(none_as_null=True).with_variant(JSONB(none_as_null=True), "postgresql")
Serial = BigInteger().with_variant(Integer(), "sqlite")


class Row(MappedAsDataclass, DeclarativeBase, kw_only=True):
    """A row as it was read. Statements change rows, and assigning to a field changes nothing."""

    metadata = metadata
    type_annotation_map: ClassVar = {str: Text, float: Double, dict[str, Any]: Document}


def _work() -> list[Any]:
    """The columns that experiments and sweeps share."""
    statuses = ", ".join(f"'{status}'" for status in Status)
    return [
        Column("number", Serial, primary_key=True),  # the order of arrival
        Column("id", Text, nullable=False, unique=True),
        Column("name", Text, nullable=False),
        Column("status", Text, nullable=False),
        Column("status_reason", Text),
        Column("owner", Text, nullable=False),
        Column("priority", Integer, nullable=False),
        Column("spec", Document, nullable=False),
        Column("created_at", Double, nullable=False),
        Column("started_at", Double),
        Column("finished_at", Double),
        Column("fruitless_attempts", Integer, nullable=False, default=0),
        Column("ray_job_id", Text),
        Column("needs_follower", Boolean, nullable=False, default=False, index=True),
        CheckConstraint(f"status IN ({statuses})", name="status"),
    ]


sweeps = Table(
    "sweeps",
    metadata,
    *_work(),
    Column("takes_trials", Boolean, nullable=False, default=False),  # TPE may add more
    Column("nodes", Document, nullable=False),  # the cluster's, at submission
    Column("followed", Integer, nullable=False, default=0),  # the last trial that Tune took up
    Column("search_ended", Boolean, nullable=False, default=False),
    Column("deleted", Boolean, nullable=False, server_default=false()),  # while its rows go
    Column("paused_at", Double),
    Column("paused_seconds", Double, nullable=False, default=0),
    sqlite_autoincrement=True,
)

trials = Table(
    "trials",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("sweep_id", ForeignKey("sweeps.id", ondelete="CASCADE"), nullable=False),
    Column("number", Integer, nullable=False),
    Column("role", Text, nullable=False),  # baseline, search or confirmation
    Column("phase", Text, nullable=False),  # planned, open or ended
    Column("point", Document),
    Column("params", Document, nullable=False),
    Column("spec", Document, nullable=False),
    Column("key", Text, nullable=False),
    Column("cleared", Integer, nullable=False, default=0),  # the last rung at which it was judged
    Column("score", Double),
    Column("standing", Text),
    UniqueConstraint("sweep_id", "number"),
)

# The fields that the history is most often searched by are copied to columns, for its index.
COPIES: dict[tuple[str | int, ...], str] = {
    ("spec", "dataset", "name"): "dataset",
    ("spec", "model", "name"): "model",
    ("spec", "dropout", "method"): "method",
    ("spec", "dropout", "samples"): "samples",
    ("summary", "train_error"): "train_error",
    ("summary", "val_error"): "val_error",
    ("summary", "test_error"): "test_error",
}


def copies(values: Mapping[str, Any]) -> dict[str, Any]:
    """The columns that copy fields of the documents among these values."""
    return {name: value_at(values, keys) for keys, name in COPIES.items() if keys[0] in values}


def _copy(name: str, type_: Any) -> Column[Any]:
    return Column(name, type_, default=lambda row: copies(row.get_current_parameters()).get(name))


experiments = Table(
    "experiments",
    metadata,
    *_work(),
    Column("sweep_id", ForeignKey("sweeps.id", ondelete="CASCADE"), index=True),
    Column("trial_id", ForeignKey("trials.id", ondelete="CASCADE"), index=True),
    Column("forked_from", Text),
    Column("workers", Integer, nullable=False),
    Column("cpus", Integer, nullable=False),
    Column("gpus", Double, nullable=False),
    Column("fits", Boolean, nullable=False),  # on the nodes that the cluster has now
    Column("attempt", Integer, nullable=False, default=0),
    Column("runner_id", Text),
    Column("lease", Text),
    Column("lease_expires_at", Double),
    Column("report_sequence", Integer, nullable=False, default=0),
    Column("stop_as", Text),  # the status to take once the runner has stopped
    Column("stop_by", Double),
    Column("step", BigInteger, nullable=False, default=0),
    Column("total_steps", BigInteger),
    Column("checkpoint", Document),
    Column("model_key", Text),
    Column("summary", Document),
    Column("environment", Document),
    *(_copy(name, Text) for name in ("dataset", "model", "method")),
    _copy("samples", Integer),
    *(_copy(name, Double) for name in ("train_error", "val_error", "test_error")),
    Column("data", Document),
    # The spec left `gpus_per_worker` open, so a worker whose GPU is unusable may take the CPU.
    Column("gpus_by_default", Boolean, nullable=False, server_default=false()),
    CheckConstraint("status != 'running' OR lease IS NOT NULL", name="lease"),
    sqlite_autoincrement=True,
)
Index(
    "ix_experiments_queue",
    experiments.c.status,
    experiments.c.priority.desc(),
    experiments.c.number,
)
Index(
    "ix_experiments_history",
    *experiments.c["created_at", "number", "status", "started_at", "finished_at", *COPIES.values()],
)

metrics = Table(
    "metrics",
    metadata,
    Column("experiment_id", ForeignKey("experiments.id", ondelete="CASCADE"), primary_key=True),
    Column("epoch", Integer, primary_key=True),
    Column("step", BigInteger, nullable=False),
    Column("train_loss", Double, nullable=False),
    Column("train_error", Double, nullable=False),
    Column("val_loss", Double),
    Column("val_error", Double),
    Column("lr", Double, nullable=False),
    Column("rho", Double),
    Column("seconds", Double, nullable=False),
    Column("images_per_second", Double, nullable=False),
)

logs = Table(
    "logs",
    metadata,
    Column("number", Serial, primary_key=True),
    Column("work_id", Text, nullable=False),
    Column("at", Double, nullable=False),
    Column("text", Text, nullable=False),
    Index(None, "work_id", "number"),
)

idempotency_keys = Table(
    "idempotency_keys",
    metadata,
    Column("owner", Text, primary_key=True),
    Column("key", Text, primary_key=True),
    Column("digest", Text, nullable=False),
    Column("work_id", Text, nullable=False, index=True),
)

tokens = Table(
    "tokens",
    metadata,
    Column("name", Text, primary_key=True),
    Column("digest", Text, nullable=False, unique=True),
    Column("created_at", Double, nullable=False),
    Column("revoked_at", Double),
)

sessions = Table(
    "sessions",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("token_digest", Text, nullable=False),
    Column("expires_at", Double, nullable=False),
)

# The Ray Jobs that should be alive. A row goes when its Job has ended.
jobs = Table(
    "jobs",
    metadata,
    Column("id", Text, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("work_id", Text),
    Column("workers", Integer),
    Column("cpus", Integer),
    Column("gpus", Double),
    Column("digest", Text, nullable=False, unique=True),
    Column("created_at", Double, nullable=False),
    Column("seen_at", Double),
    Column("worked_at", Double),
    Column("retired_at", Double),
    Column("fault", Text),
    Column("storage_fault", Text),  # why a runner can't write to the storage, while it can't
)

# One row: who dispatches, and what that dispatcher last saw of Ray.
cluster = Table(
    "cluster",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("dispatcher", Text),
    Column("dispatched_at", Double),
    Column("nodes", Document),
    Column("head_id", Text),
    Column("ray_seen_at", Double),
    Column("dashboard_url", Text),
    Column("storage_fault", Text),  # why the storage can't be written, for as long as it can't
)


class PluginRow(Row):
    """The version of a plugin that new experiments get. The storage holds its file, by hash."""

    __tablename__ = "plugins"

    kind: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(primary_key=True)
    file: Mapped[str]
    sha256: Mapped[str]
    plugin: Mapped[dict[str, Any]]
    """A `dropworks.plugins.description.Plugin`."""
    added_at: Mapped[float]
