"""Record a sweep's phase and verdict, and write the defaults of 0.1.0 into its spec."""

import hashlib
import json
from importlib import import_module
from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import JSONB

revision = "0004"
down_revision = "0003"

DOCUMENT = sa.JSON(none_as_null=True).with_variant(JSONB(none_as_null=True), "postgresql")
OLD_EPOCHS = 10
OLD_DATASET = {"duplicates": "keep", "folds": None, "fold": None}
OLD_SWEEP: dict[str, Any] = {
    "configurations": [],
    "margin": None,
    "folds": None,
    "budget": None,
    "reuse": False,
}
# A released revision never changes, so this one can rely on its functions.
earlier = import_module("dropworks_migrations.versions.0002_recipes")


def upgrade() -> None:
    _add_phases()
    _add_reuse()
    _fill_in_sweeps()
    _keep_duplicates()


def _add_phases() -> None:
    for column in (
        sa.Column("phase", sa.Text(), nullable=False, server_default="search"),
        sa.Column("phase_number", sa.Integer()),
        sa.Column("epochs", sa.Integer()),
        sa.Column("epochs_note", sa.Text()),
        sa.Column("baseline_trial", sa.Integer(), nullable=False, server_default="0"),
        sa.Column("extension", sa.Integer(), nullable=False, server_default="0"),
        sa.Column("verdict", DOCUMENT),
    ):
        op.add_column("sweeps", column)
    op.add_column("trials", sa.Column("seeds", DOCUMENT))
    sweeps = sa.table("sweeps", *map(sa.column, ("phase", "search_ended", "status")))
    op.execute(sweeps.update().where(sweeps.c.search_ended).values(phase="confirmation"))
    op.execute(sweeps.update().where(sweeps.c.status == "succeeded").values(phase="verdict"))
    op.drop_column("sweeps", "search_ended")


def _add_reuse() -> None:
    for column in (
        sa.Column("reused_from", sa.Text()),
        sa.Column("spec_key", sa.Text()),
        sa.Column("reusable", sa.Boolean(), nullable=False, server_default=sa.false()),
    ):
        op.add_column("experiments", column)
    op.create_index("ix_experiments_spec_key", "experiments", ["spec_key", "sweep_id"])


def _fill_in_sweeps() -> None:
    sweeps = sa.table("sweeps", sa.column("number"), sa.column("spec", DOCUMENT))
    connection = op.get_bind()
    for number in connection.scalars(sa.select(sweeps.c.number)).all():
        this = sweeps.c.number == number
        spec = connection.execute(sa.select(sweeps.c.spec).where(this)).scalar_one()
        training = spec["base"]["training"] = spec["base"].get("training") or {}
        training["epochs"] = training.get("epochs") or OLD_EPOCHS
        connection.execute(sweeps.update().where(this).values(spec=spec | OLD_SWEEP))


def _keep_duplicates() -> None:
    def experiment(row: dict[str, Any]) -> None:
        row["spec"]["dataset"].update(OLD_DATASET)

    def trial(row: dict[str, Any]) -> None:
        experiment(row)
        row["key"] = _training_key(row["spec"])

    def sweep(row: dict[str, Any]) -> None:
        spec = row["spec"]
        replacements = spec["space"].get("dataset", {}).get("values") or []
        for dataset in (spec["base"]["dataset"], spec["baseline"].get("dataset"), *replacements):
            if dataset is not None:
                dataset["duplicates"] = "keep"

    earlier._rewrite("experiments", "number", {"spec": DOCUMENT}, experiment)
    earlier._rewrite("trials", "id", {"spec": DOCUMENT, "key": sa.Text()}, trial)
    earlier._rewrite("sweeps", "number", {"spec": DOCUMENT}, sweep)


def _training_key(spec: dict[str, Any]) -> str:
    """`training_key` as of this revision. A search that goes on knows its old trials by it."""
    fields, dropout = earlier._flattened(spec), spec["dropout"]
    for path in ("name", "tags", "priority", "training.seed"):
        del fields[path]
    plugins = fields.pop("plugins", [])
    fields |= {f"plugins.{each['kind']}": each["sha256"] for each in plugins if each["sha256"]}
    if dropout["method"] == "malicious":
        if dropout["schedule"]["otherwise"] != "standard" or dropout["schedule"]["period"] == 1:
            fields["dropout.ratios"] = dropout["ratios"][:-1]
    elif dropout["method"] in ("standard", "dropconnect") and not any(dropout["ratios"]):
        fields["dropout.method"] = "none"
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()
