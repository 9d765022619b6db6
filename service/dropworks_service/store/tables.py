"""The declared schema. Alembic's revisions make the tables, and a test holds the two equal.

Times are seconds since 1970, by the database's clock.
"""

from typing import Any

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
)
from sqlalchemy.dialects.postgresql import JSONB

from dropworks.resources import Status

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


sweeps = Table("sweeps", metadata, *_work(), sqlite_autoincrement=True)

trials = Table(
    "trials",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("sweep_id", ForeignKey("sweeps.id", ondelete="CASCADE"), nullable=False),
    Column("number", Integer, nullable=False),
    Column("params", Document, nullable=False),
    UniqueConstraint("sweep_id", "number"),
)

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
    CheckConstraint("status != 'running' OR lease IS NOT NULL", name="lease"),
    sqlite_autoincrement=True,
)
Index(
    "ix_experiments_queue",
    experiments.c.status,
    experiments.c.priority.desc(),
    experiments.c.number,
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
)
