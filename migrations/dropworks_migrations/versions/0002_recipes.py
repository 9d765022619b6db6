"""Record each run's data and recipe, and write the defaults of 0.1.0 into its specs."""

import hashlib
import json
from collections.abc import Callable
from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import JSONB

revision = "0002"
down_revision = "0001"

Document = dict[str, Any]

DOCUMENT = sa.JSON(none_as_null=True).with_variant(JSONB(none_as_null=True), "postgresql")
DATASET_DEFAULTS = {"fit": "crop", "validation_from": "subset"}
WITHOUT_BACKBONE_DROPOUT = ("cnn8", "poster_cnn", "mlp", "vgg16", "squeezenet")
ROWS_AT_ONCE = 1000


def upgrade() -> None:
    op.add_column("experiments", sa.Column("data", DOCUMENT))
    op.add_column(
        "experiments",
        sa.Column("gpus_by_default", sa.Boolean(), nullable=False, server_default=sa.false()),
    )
    op.add_column("cluster", sa.Column("storage_fault", sa.Text()))
    op.add_column("jobs", sa.Column("storage_fault", sa.Text()))
    op.add_column(
        "sweeps", sa.Column("deleted", sa.Boolean(), nullable=False, server_default=sa.false())
    )
    _rewrite("experiments", "number", {"spec": DOCUMENT, "environment": DOCUMENT}, _experiment)
    _rewrite("trials", "id", {"spec": DOCUMENT, "key": sa.Text()}, _trial)
    _rewrite("sweeps", "number", {"spec": DOCUMENT}, _sweep)


def _rewrite(
    name: str, serial: str, columns: dict[str, Any], change: Callable[[Document], None]
) -> None:
    """Let `change` edit each row in place, a bounded number of rows at a time."""
    table = sa.table(name, sa.column(serial), *map(sa.column, columns, columns.values()))
    number, connection = table.c[serial], op.get_bind()
    query = sa.select(number.label("row"), *table.c[tuple(columns)]).order_by(number)
    last = 0
    while found := connection.execute(query.where(number > last).limit(ROWS_AT_ONCE)).all():
        rows = [row._asdict() for row in found]
        for row in rows:
            change(row)
        connection.execute(sa.update(table).where(number == sa.bindparam("row")), rows)
        last = rows[-1]["row"]


def _experiment(row: Document) -> None:
    _fill_in(row["spec"])
    if row["environment"]:
        row["environment"]["recipe"] = "1"


def _trial(row: Document) -> None:
    _fill_in(row["spec"])
    row["key"] = _training_key(row["spec"])


def _sweep(row: Document) -> None:
    """A sweep's base is kept as it was written, and a change may replace its whole `dataset`."""
    spec = row["spec"]
    spec["base"]["dataset"] = spec["base"].get("dataset") or {}
    replacements = spec["space"].get("dataset", {}).get("values") or []
    for dataset in (spec["base"]["dataset"], spec["baseline"].get("dataset"), *replacements):
        if dataset is not None:
            dataset.update(DATASET_DEFAULTS)


def _fill_in(spec: Document) -> None:
    spec["dataset"].update(DATASET_DEFAULTS)
    is_off = spec["dropout"]["method"] == "none" or spec["model"]["freeze"]
    has_dropout = spec["model"]["name"] not in WITHOUT_BACKBONE_DROPOUT
    spec["dropout"]["backbone"] = (0.0 if is_off else "auto") if has_dropout else None


def _training_key(spec: Document) -> str:
    """`training_key` as of this revision. A search that goes on knows its old trials by it."""
    fields, dropout = _flattened(spec), spec["dropout"]
    for path in ("name", "tags", "priority", "training.seed"):
        del fields[path]
    if schedule := dropout["schedule"]:
        if schedule["otherwise"] != "standard" or schedule["period"] == 1:
            fields["dropout.ratios"] = dropout["ratios"][:-1]
    elif not any(dropout["ratios"]):
        fields["dropout.method"] = "none"
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()


def _flattened(document: Document, prefix: str = "") -> Document:
    found: Document = {}
    for key, value in document.items():
        if isinstance(value, dict):
            found |= _flattened(value, f"{prefix}{key}.")
        elif value is not None:
            found[prefix + key] = value
    return found
