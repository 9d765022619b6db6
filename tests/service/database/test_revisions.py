"""What single revisions do to rows that the recorded releases lack."""

import math

from alembic import command
from sqlalchemy import MetaData, select

from dropworks.spec.sweep import SweepSpec
from dropworks_service.database import metrics, rows
from dropworks_service.database.engine import Database
from dropworks_service.database.migration import alembic_config, migrate
from dropworks_service.database.tables import ExperimentRow, SummaryValueRow, SweepRow
from tests.support import histories

EPOCHS = 1500
ASHA_REASON = "waiting for its other seeds, so that ASHA can judge them together"


def old_epoch(experiment_id, epoch):
    """Its floats need all 17 digits."""
    names = ("train_loss", "train_error", "val_error", "lr", "seconds", "images_per_second")
    values = {name: math.sqrt(epoch + at / 7) * 10.0**-at for at, name in enumerate(names)}
    rest = {"val_loss": math.inf if epoch == 2 else 1e300, "rho": None}
    return {"experiment_id": experiment_id, "epoch": epoch, "step": epoch} | values | rest


def test_0003_keeps_every_bit_of_the_metrics_and_marks_ashas_pauses(database_url):
    database, config = Database(database_url), alembic_config()
    counters = {"fruitless_attempts": 2, "attempt": 1, "report_sequence": 0, "step": 0}
    reasons = [ASHA_REASON, "paused by admin"]
    made = [
        row | counters | {"status": "paused", "status_reason": reason, "needs_follower": False}
        for row, reason in zip(histories.rows(2), reasons, strict=True)
    ]
    made[0]["summary"], made[1]["summary"] = {"val_error": 1 / 3, "rho": None, "epoch": 4}, None
    epochs = [old_epoch(row["id"], epoch) for row in made for epoch in range(1, EPOCHS + 1)]
    with database.write() as connection:
        config.attributes["connection"] = connection
        command.upgrade(config, "0002")
        (old := MetaData()).reflect(connection)
        connection.execute(old.tables["experiments"].insert(), made)
        connection.execute(old.tables["metrics"].insert(), epochs)

    migrate(database)
    with database.read() as connection:
        runs = rows.every(connection, select(ExperimentRow).order_by(ExperimentRow.number))
        [indexed] = rows.every(connection, select(SummaryValueRow))
        found = [
            {"experiment_id": run.id} | epoch.model_dump(exclude_none=True)
            for run in runs
            for epoch in metrics.curve(connection, run.id)
        ]
    database.close()
    assert found == [{k: v for k, v in e.items() if v not in (None, math.inf)} for e in epochs]
    assert [(run.paused_by_asha, run.attempts_without_progress) for run in runs] == [
        (True, 2),
        (False, 2),
    ]
    assert indexed == SummaryValueRow(
        name="val_error", experiment_number=runs[0].number, value=1 / 3
    )


def test_0004_keeps_the_length_and_the_place_of_a_stored_sweep(database_url):
    database, config = Database(database_url), alembic_config()
    space = {"dropout.samples": {"values": [1, 2]}}
    spec = {"base": {"dataset": {"name": "digits"}}, "space": space, "baseline": {}}
    row = {"name": "old", "status": "paused", "owner": "admin", "priority": 0, "spec": spec}
    row |= {"created_at": 0, "nodes": [], "needs_follower": False, "takes_trials": False}
    row |= dict.fromkeys(["attempts_without_progress", "last_followed_trial", "paused_seconds"], 0)
    with database.write() as connection:
        config.attributes["connection"] = connection
        command.upgrade(config, "0003")
        (old := MetaData()).reflect(connection)
        made = [row | {"id": f"s{ended}", "search_ended": ended} for ended in (False, True)]
        connection.execute(old.tables["sweeps"].insert(), made)

    migrate(database)
    with database.read() as connection:
        found = rows.every(connection, select(SweepRow).order_by(SweepRow.number))
    database.close()
    assert [each.phase for each in found] == ["search", "confirmation"]
    again = SweepSpec.parse(found[0].spec)
    assert (again.base["training"], again.reuse) == ({"epochs": 10}, False)
