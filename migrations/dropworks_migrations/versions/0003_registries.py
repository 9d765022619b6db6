"""Store metrics by name, add plugins, and give ASHA's pause a column."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import JSONB

revision = "0003"
down_revision = "0002"

DOCUMENT = sa.JSON(none_as_null=True).with_variant(JSONB(none_as_null=True), "postgresql")
SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
ROWS_AT_ONCE = 2000

EPOCH_FIELDS = ("experiment_id", "epoch", "step", "lr", "seconds", "images_per_second")
EPOCH_METRICS = ("train_loss", "train_error", "val_loss", "val_error", "rho")
SUMMARY_METRICS = (*EPOCH_METRICS, "test_loss", "test_error")
ASHA_REASON = "waiting for its other seeds, so that ASHA can judge them together"


def upgrade() -> None:
    _add_plugins()
    _move_epochs()
    _index_summaries()
    _mark_pauses_by_asha()
    for table, old, new in (
        ("experiments", "fruitless_attempts", "attempts_without_progress"),
        ("sweeps", "fruitless_attempts", "attempts_without_progress"),
        ("sweeps", "followed", "last_followed_trial"),
        ("trials", "cleared", "judged_epoch"),
    ):
        op.alter_column(table, old, new_column_name=new)


def _add_plugins() -> None:
    op.create_table(
        "plugins",
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("file", sa.Text(), nullable=False),
        sa.Column("sha256", sa.Text(), nullable=False),
        sa.Column("plugin", DOCUMENT, nullable=False),
        sa.Column("added_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("kind", "name", name="pk_plugins"),
    )


def _move_epochs() -> None:
    """The rows pass through Python, because SQLite's own JSON keeps only 15 digits of a float."""
    epochs = op.create_table(
        "epochs",
        sa.Column("experiment_id", sa.Text(), nullable=False),
        sa.Column("epoch", sa.Integer(), nullable=False),
        sa.Column("step", sa.BigInteger(), nullable=False),
        sa.Column("lr", sa.Double(), nullable=False),
        sa.Column("seconds", sa.Double(), nullable=False),
        sa.Column("images_per_second", sa.Double(), nullable=False),
        sa.Column("metrics", DOCUMENT, nullable=False),
        sa.PrimaryKeyConstraint("experiment_id", "epoch", name="pk_epochs"),
        sa.ForeignKeyConstraint(
            ["experiment_id"], ["experiments.id"], "fk_epochs_experiment_id", ondelete="CASCADE"
        ),
    )
    old = sa.table("metrics", *map(sa.column, (*EPOCH_FIELDS, *EPOCH_METRICS)))
    for batch in _batches(old, "experiment_id", "epoch"):
        rows = [
            {name: row[name] for name in EPOCH_FIELDS} | {"metrics": _measured(row, EPOCH_METRICS)}
            for row in batch
        ]
        op.get_bind().execute(epochs.insert(), rows)
    op.drop_table("metrics")


def _index_summaries() -> None:
    values = op.create_table(
        "summary_values",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("experiment_number", SERIAL, nullable=False),
        sa.Column("value", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("name", "experiment_number", name="pk_summary_values"),
        sa.ForeignKeyConstraint(
            ["experiment_number"],
            ["experiments.number"],
            "fk_summary_values_experiment_number",
            ondelete="CASCADE",
        ),
        sqlite_with_rowid=False,
    )
    experiments = sa.table("experiments", sa.column("number"), sa.column("summary", DOCUMENT))
    for batch in _batches(experiments, "number"):
        if rows := [
            {"name": name, "experiment_number": row["number"], "value": value}
            for row in batch
            for name, value in _measured(row["summary"] or {}, SUMMARY_METRICS).items()
        ]:
            op.get_bind().execute(values.insert(), rows)
    op.create_index("ix_summary_values_order", values.name, ["name", "value", "experiment_number"])
    op.create_index("ix_summary_values_experiment_number", values.name, ["experiment_number"])

    op.drop_index("ix_experiments_history", "experiments")
    for column in ("train_error", "val_error", "test_error"):
        op.drop_column("experiments", column)
    searched = ["created_at", "number", "status", "started_at", "finished_at"]
    searched += ["dataset", "model", "method", "samples"]
    op.create_index("ix_experiments_history", "experiments", searched)


def _mark_pauses_by_asha() -> None:
    op.add_column(
        "experiments",
        sa.Column("paused_by_asha", sa.Boolean(), nullable=False, server_default=sa.false()),
    )
    table = sa.table("experiments", sa.column("status_reason"), sa.column("paused_by_asha"))
    op.execute(
        table.update().where(table.c.status_reason == ASHA_REASON).values(paused_by_asha=sa.true())
    )


def _batches(table: sa.TableClause, *key: str) -> Iterator[Sequence[sa.RowMapping]]:
    """All rows, a bounded number at a time, in the order of a unique key."""
    columns = [table.c[name] for name in key]
    rest = first = table.select().order_by(*columns).limit(ROWS_AT_ONCE)
    while batch := op.get_bind().execute(rest).mappings().all():
        yield batch
        rest = first.where(sa.tuple_(*columns) > tuple(batch[-1][name] for name in key))


def _measured(row: Mapping[Any, Any], names: Sequence[str]) -> dict[str, float]:
    """JSON has no NaN and no infinity, which the API has always shown as null."""
    found = {name: row.get(name) for name in names}
    return {name: each for name, each in found.items() if each is not None and math.isfinite(each)}
