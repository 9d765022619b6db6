"""However large a sweep is, each write does little, so that no other write waits for long."""

from contextlib import contextmanager
from itertools import pairwise

import pytest
from sqlalchemy import event, func, select

from dropworks.client import ApiError
from dropworks.protocol import attempt_folder
from dropworks.spec import ExperimentSpec
from dropworks.spec.configuration import Configuration
from dropworks_service import sweeps
from dropworks_service.database.tables import EpochRow, ExperimentRow, LogRow, SweepRow
from dropworks_service.queue import states
from dropworks_service.sweeps import deletion
from tests.support.sweeps import Stage, runs_of, succeed_all, wide_sweep


class Writes:
    """What each write of a database did: its statements, its costly calls, and the rows it left."""

    def __init__(self, database, monkeypatch):
        self.statements, self.specs, self.rows = [], [], [(0, 0, 0)]
        self._writing, write = False, database.write

        @contextmanager
        def observed(**options):
            with write(**options) as connection:
                self.statements.append(0), self.specs.append(0)
                self._writing = True
                event.listen(connection, "before_cursor_execute", self._count_statement)
                try:
                    yield connection
                finally:
                    self._writing = False
                counted = ExperimentRow, EpochRow, LogRow
                self.rows.append(
                    [connection.scalar(select(func.count()).select_from(t)) for t in counted]
                )

        monkeypatch.setattr(database, "write", observed)
        validate = self._counting(ExperimentSpec.model_validate)
        monkeypatch.setattr(ExperimentSpec, "model_validate", validate)
        monkeypatch.setattr(Configuration, "key", property(self._counting(Configuration.key.fget)))

    def _count_statement(self, *_):
        self.statements[-1] += self._writing

    def _counting(self, function):
        def counted(*arguments, **options):
            if self._writing:
                self.specs[-1] += 1
            return function(*arguments, **options)

        return counted

    def changes(self, table):
        at = ["experiments", "metrics", "logs"].index(table)
        return [after[at] - before[at] for before, after in pairwise(self.rows)]

    def assert_short(self):
        assert max(self.statements) <= 120
        assert max(self.specs) <= 20
        assert max(map(abs, self.changes("experiments"))) <= 200


@pytest.fixture
def writes(service, monkeypatch):
    return Writes(service.database, monkeypatch)


def settle(service, sweep):
    before = None
    while before != (before := sweep.get()):
        sweeps.advance_all(service.database, service.storage)
    return before


def test_queueing_pausing_resuming_and_cancelling_go_in_batches(
    service, client, writes, monkeypatch
):
    monkeypatch.setattr(states, "BATCH_MOVES", 250)
    sweep = client.submit(wide_sweep(6, 100))
    assert settle(service, sweep).experiments == {"queued": 600}
    assert sweep.pause().experiments == {"paused": 600}
    assert sweep.resume().experiments == {"queued": 600}
    assert sweep.cancel().experiments == {"cancelled": 600}
    writes.assert_short()
    assert [lines for lines in writes.changes("logs") if lines > 1] == [250, 250, 101] * 2
    runs = runs_of(client, sweep)
    assert [run.spec["training"]["seed"] for run in runs] == [*range(100)] * 6
    assert all(run.finished_at for run in runs)
    assert [line.text for line in client.experiment(runs[-1].id).logs()] == [
        "Paused: its sweep is paused",
        "Cancelled: its sweep is cancelled",
    ]


def test_the_time_limit_prunes_in_batches(service, client, writes, monkeypatch):
    monkeypatch.setattr(states, "BATCH_MOVES", 250)
    sweep = client.submit(wide_sweep(4, 100, time_limit="1h"))
    settle(service, sweep)
    with service.database.write() as connection:
        states.change(connection, sweeps.get(connection, sweep.id), status="running", started_at=0)
    state = settle(service, sweep)
    assert (state.experiments, state.configurations_ended) == ({"queued": 100, "pruned": 300}, 3)
    writes.assert_short()
    assert max(writes.changes("logs")) <= 250


def test_many_trials_end_in_batches_and_the_best_is_confirmed(service, client, database, writes):
    sweep = client.submit(wide_sweep(70, 2))
    settle(service, sweep)
    succeed_all(database, sweep)
    assert settle(service, sweep).experiments == {"succeeded": 140, "queued": 4}
    writes.assert_short()
    log = [line.text for line in sweep.logs()]
    assert [line.split(" | ")[0] for line in log[2:-1]] == [f"trial {n}" for n in range(1, 70)]
    assert log[-1] == "Running lr=0.001069 and the baseline on 2 fresh seeds."


def test_deleting_removes_a_few_rows_at_a_time_and_leaves_nothing(
    service, client, database, writes
):
    other, sweep = client.submit(wide_sweep(2, 1)), client.submit(wide_sweep(3, 80))
    settle(service, sweep)
    succeed_all(database, other), succeed_all(database, sweep, epochs=60)
    for run in (runs_of(client, other)[0], runs_of(client, sweep)[-1]):
        service.storage.write(f"{attempt_folder(run.id, 1)}/model", b"")
    sweep.cancel(), sweep.delete()
    writes.assert_short()
    assert min(writes.changes("metrics") + writes.changes("logs")) >= -5000
    assert writes.rows[-1] == [2, 4, 4 + len(other.logs())]
    assert service.storage.names("experiments") == [runs_of(client, other)[0].id]


def test_a_deletion_that_was_cut_short_stays_hidden_and_is_finished(
    service, client, database, monkeypatch
):
    sweep = client.submit(wide_sweep(2, 60), idempotency_key="once")
    succeed_all(database, sweep), sweep.pause()
    deleted = []

    def fail_in_the_second_batch(key):
        if len(deleted) == 110:
            raise SystemError("the storage is gone")
        deleted.append(key)

    with monkeypatch.context() as patch, pytest.raises(SystemError):  # noqa: PT012
        patch.setattr(service.storage, "delete", fail_in_the_second_batch)
        deletion.delete_sweep(database, service.storage, sweep.id)
    assert (len(runs_of(client, sweep)), list(client.sweeps())) == (20, [])
    for ask in (sweep.get, sweep.comparison, sweep.resume):
        with pytest.raises(ApiError, match="There is no sweep"):
            ask()
    assert client.submit(wide_sweep(2, 60), idempotency_key="once").id != sweep.id
    for _ in range(2):
        deletion.continue_deleting(database, service.storage)
    assert runs_of(client, sweep) == []
    assert Stage(service, None).do(states.tally, SweepRow)["paused"] == 0
