"""Which finished runs a claim offers for reuse, on both databases."""

from itertools import pairwise

import pytest
from sqlalchemy import event

from dropworks.models import catalog
from dropworks.nested import merged
from dropworks.protocol import Outcome, Report
from dropworks_service import experiments, sweeps
from dropworks_service.queue import leases, reuse, states
from tests.support.plugins import plugin_file
from tests.support.servers import small
from tests.support.sweeps import ENVIRONMENT, Stage, runs_of, small_sweep


@pytest.fixture
def stage(service):
    return Stage(service, lambda spec: 0.5 / spec["dropout"]["samples"])


def one_run(changes=None, **fields):
    """A sweep whose only run has the spec `small(**changes)`."""
    return merged(small_sweep([1], seeds=[0]), {"base": changes or {}, **fields})


def claim(stage):
    return stage.do(leases.claim, stage.runner, stage.service.settings)


def report(stage, assignment, **fields):
    row = stage.do(experiments.get, assignment.experiment_id)
    message = Report(lease=assignment.lease, sequence=row.report_sequence + 1, **fields)
    return stage.do(leases.record, row, message, stage.service.settings)


def offered(client, stage, spec):
    """The ids that the first run of this submission is offered. It is cancelled afterwards."""
    handle, assignment = client.submit(spec), claim(stage)
    handle.cancel()
    report(stage, assignment, outcome=Outcome(kind="stopped"))
    return [each.id for each in assignment.offers]


def test_only_an_equal_spec_is_offered_whatever_its_labels(client, stage):
    source = client.submit(small(name="alone", tags=["old"], priority=3))
    stage.drain()
    assert offered(client, stage, one_run()) == [source.id]
    assert offered(client, stage, one_run({"optimizer": {"lr": 0.001}})) == [source.id]
    for different in (
        one_run(seeds=[1]),
        one_run({"training": {"epochs": 3}}),
        one_run({"training": {"precision": "float32"}}),
        one_run({"dataset": {"train_limit": 500}}),
        one_run({"model": {"name": "cnn8"}}),
        one_run({"dropout": {"ratios": 0.11}}),
        one_run({"optimizer": {"lr": 0.002}}),
    ):
        assert offered(client, stage, different) == [], different


def test_reuse_is_for_sweeps_that_have_not_turned_it_off(client, stage):
    sweep = client.submit(one_run(reuse=False))
    stage.drain()
    assert offered(client, stage, one_run(reuse=False)) == []
    assert offered(client, stage, small()) == []
    assert offered(client, stage, one_run()) == [run.id for run in runs_of(client, sweep)]


def test_a_run_that_has_not_succeeded_is_not_offered(client, stage):
    source = client.submit(small())
    stage.step()
    source.pause()
    stage.drain()
    assert offered(client, stage, one_run()) == []


def test_a_fork_is_not_offered(client, stage):
    client.submit(small(training={"epochs": 1}))
    stage.drain()
    [first] = client.experiments()
    fork = stage.do(experiments.get, client.submit(small()).id)
    checkpoint = stage.do(experiments.get, first.id).checkpoint
    stage.do(states.change, fork, forked_from=first.id, checkpoint=checkpoint)
    stage.drain()
    assert client.experiment(fork.id).get().status == "succeeded"
    assert offered(client, stage, one_run()) == []


def test_a_confirmation_run_neither_reuses_nor_is_offered(client, stage):
    client.submit(small(dropout={"samples": 2}, training={"seed": 1000}))
    sweep = client.submit(small_sweep(seeds=[0, 1]))
    stage.drain()
    stage.step()
    fresh = [run for run in runs_of(client, sweep) if run.spec["training"]["seed"] >= 1000]
    assert [(run.status, run.reused_from) for run in fresh] == [("succeeded", None)] * 4
    assert offered(client, stage, one_run(seeds=[1000])) == []
    assert len(offered(client, stage, one_run(seeds=[1]))) == 1


def test_a_plugin_counts_by_its_hash_and_its_data_is_never_reused(client, stage, tmp_path):
    model, data = {"model": {"name": "tiny"}}, {"dataset": {"name": "blobs"}}
    client.add_plugins(plugin_file(tmp_path))
    source, _ = client.submit(small(**model)), client.submit(small(**model, **data))
    stage.drain()
    assert offered(client, stage, one_run(model)) == [source.id]
    assert offered(client, stage, one_run(model | data)) == []
    client.add_plugins(plugin_file(tmp_path))
    assert offered(client, stage, one_run(model)) == []


def test_the_model_of_an_installed_package_is_never_reused(client, stage, monkeypatch):
    monkeypatch.setitem(catalog.models(), "installed", catalog.model_info("mlp"))
    source = client.submit(small(model={"name": "installed"}))
    stage.drain()
    assert source.get().status == "succeeded"
    assert offered(client, stage, one_run({"model": {"name": "installed"}})) == []


@pytest.mark.parametrize(("threads", "offers"), [(1, 1), (2, 0)])
def test_a_resumed_run_is_offered_only_if_its_environment_stayed(client, stage, threads, offers):
    source = client.submit(small())
    stage.step()
    source.pause()
    stage.step()
    source.resume()
    report(stage, claim(stage), environment=ENVIRONMENT.model_copy(update={"threads": threads}))
    stage.drain()
    assert len(offered(client, stage, one_run())) == offers


def test_the_latest_run_of_each_environment_is_offered(client, stage):
    ids = [client.submit(small()).id for _ in range(4)]
    stage.drain()
    on_gpu = ENVIRONMENT.model_dump() | {"device": "a GPU"}
    stage.do(states.change, stage.do(experiments.get, ids[0]), environment=on_gpu)
    assert set(offered(client, stage, one_run())) == {ids[0], ids[3]}


def test_a_sweep_that_is_being_deleted_gives_nothing_more(client, stage):
    first = client.submit(one_run())
    stage.drain()
    second, assignment = client.submit(one_run()), claim(stage)
    stage.do(states.change, stage.do(sweeps.get, first.id), deleted=True)
    [source] = assignment.offers
    row = report(stage, assignment, outcome=Outcome(kind="reused", reused_from=source.id))
    assert (row.status, row.attempts_without_progress, second.get().reused) == ("queued", 0, 0)
    assert claim(stage).offers == []


def test_asha_judges_a_trial_of_which_one_seed_is_reused(client, stage, monkeypatch):
    monkeypatch.setattr("dropworks_service.api.drivers._LONG_POLL_SECONDS", 0)
    client.submit(small(dropout={"samples": 2}, training={"epochs": 8, "seed": 1}))
    stage.drain()
    fields = {"seeds": [0, 1, 2], "confirmation": 0, "stop_early": "asha", "concurrency": 2}
    sweep = client.submit(small_sweep(epochs=8, **fields))
    driver = stage.driver(sweep)
    for after, rung in pairwise([0, 1, 2, 4, 8]):
        for _ in ("let it go on", "read its score"):
            stage.drain()
            score = driver.request("POST", "/trials/1/follow", params={"after": after}).json()
        assert (score["epoch"], score["score"]) == (rung, 0.25)
    assert (sweep.get().experiments, sweep.get().reused) == ({"succeeded": 6}, 1)


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_the_search_for_offers_uses_the_index_of_keys(client, stage, service):
    client.submit(one_run())
    row, statements = stage.do(experiments.get, claim(stage).experiment_id), []
    with service.database.read() as connection:
        event.listen(
            connection, "before_cursor_execute", lambda *seen: statements.append(seen[2:4])
        )
        reuse.offers(connection, row)
        [(text, parameters)] = statements
        plan = connection.exec_driver_sql(f"EXPLAIN QUERY PLAN {text}", parameters).all()
    assert "USING INDEX ix_experiments_spec_key" in plan[0][-1]
