"""Reusing and extending finished runs, with a real server, real training and real files."""

import pytest

from dropworks import predictions
from dropworks.export import load_model
from dropworks.records import Environment
from dropworks_service import experiments
from dropworks_service.queue import states
from dropworks_service.sweeps import deletion
from dropworks_workers.runner.reuse import ReusingReporter
from tests.support.records import untimed
from tests.support.runners import working
from tests.support.servers import log_of
from tests.support.sweeps import runs_of, small_sweep


@pytest.fixture
def run_sweep(service, client, config):
    """Submit a sweep of one run, and wait for that run. Gives the sweep and the run."""

    def run_sweep():
        sweep = client.submit(small_sweep([2], baseline={"dropout.samples": 2}, seeds=[0]))
        [run] = (client.experiment(run.id) for run in runs_of(client, sweep))
        assert run.wait(60).status == "succeeded"
        sweep.cancel()  # No driver ends it.
        return sweep, run

    with working(service, config):
        yield run_sweep


def row_of(service, run):
    with service.database.read() as connection:
        return experiments.get(connection, run.id)


def test_an_equal_run_is_reused_and_outlives_its_source(run_sweep, tmp_path):
    first, source = run_sweep()
    original, epochs = source.get(), source.metrics()
    model = source.export(tmp_path / "source").read_bytes()
    second, copy = run_sweep()
    assert (first.get().reused, second.get().reused) == (0, 1)
    first.delete()

    state, same = copy.get(), ("summary", "environment", "data", "step", "total_steps")
    assert (state.reused_from, state.attempt) == (source.id, 1)
    assert state.model_dump(include=same) == original.model_dump(include=same)
    assert copy.metrics() == epochs  # with the original's times
    assert f"Reused {source.id}" in log_of(copy)
    assert "Training on" not in log_of(copy)
    assert copy.export(tmp_path / "copy").read_bytes() == model
    assert load_model(tmp_path / "copy").classes == state.data.classes
    assert copy.fork({"training": {"epochs": 3}}).wait(60).summary.epoch == 3
    assert run_sweep()[1].get().reused_from == copy.id


def test_any_difference_in_the_environment_prevents_reuse(service, run_sweep):
    source = run_sweep()[1]
    true = source.get().environment.model_dump()
    others = dict.fromkeys(Environment.model_fields, "another") | {"threads": 99}
    others["versions"] = true["versions"] | {"torch": "0.1"}
    for name, value in others.items():
        row = row_of(service, source)
        with service.database.write() as connection:
            states.change(connection, row, environment=true | {name: value})
        source = run_sweep()[1]
        assert source.get().reused_from is None, name
    assert run_sweep()[1].get().reused_from == source.id


@pytest.mark.parametrize("file", ["model", "predictions", "checkpoint"])
def test_a_run_whose_file_is_gone_or_damaged_is_trained_again(service, run_sweep, file):
    storage, source = service.storage, run_sweep()[1]

    def damage(key):
        content = storage.read(key)
        storage.write(key, content[:-1] + bytes([content[-1] ^ 1]))

    for spoil in (damage, storage.delete):
        row = row_of(service, source)
        keys = {"model": row.model_key, "checkpoint": row.checkpoint["key"]}
        spoil(key := keys.get(file) or predictions.key_beside(row.model_key))
        run = run_sweep()[1]
        assert (run.get().reused_from, run.get().attempt) == (None, 1)
        assert f"Can't reuse {source.id}, since {key} is missing or damaged" in log_of(run)
        assert untimed(*run.metrics()) == untimed(*source.metrics())
        source = run


@pytest.mark.parametrize("moment", ["on_start", "finish"])
def test_a_source_that_is_deleted_during_the_reuse_costs_only_time(
    service, run_sweep, monkeypatch, moment
):
    service.settings.max_retries = 0
    first, source = run_sweep()
    epochs, doomed, go_on = source.metrics(), [first.id], getattr(ReusingReporter, moment)

    def delete_first(*arguments):
        if doomed:
            deletion.delete_sweep(service.database, service.storage, doomed.pop())
        go_on(*arguments)

    monkeypatch.setattr(ReusingReporter, moment, delete_first)
    sweep, run = run_sweep()
    assert f"Can't reuse {source.id}" in log_of(run)
    assert (run.get().reused_from, sweep.get().reused) == (None, 0)
    assert untimed(*run.metrics()) == untimed(*epochs)


@pytest.mark.parametrize("is_lost", [False, True])
def test_an_extended_run_ends_as_one_that_was_long_from_the_start(
    service, client, run_sweep, is_lost
):
    sweep, short = run_sweep()
    checkpoint = row_of(service, short).checkpoint["key"]
    if is_lost:
        service.storage.delete(checkpoint)
    sweep.extend({"base": {"training": {"epochs": 4}}})
    long = client.experiment(runs_of(client, sweep)[-1].id)
    state = long.wait(60)
    straight = client.submit(state.spec)
    assert untimed(state.summary) == untimed(straight.wait(60).summary)
    assert untimed(*long.metrics()) == untimed(*straight.metrics())
    assert ("Starting anew" in log_of(long)) == is_lost
    assert (long.metrics()[:2] == short.metrics()) != is_lost
    assert service.storage.exists(checkpoint) != is_lost
    assert not row_of(service, long).reusable
