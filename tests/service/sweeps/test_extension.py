"""Extending a sweep, with scripted results in place of training."""

from collections import Counter

import pytest

from dropworks.client import ApiError
from dropworks.nested import merged
from dropworks.protocol import TrialScore
from dropworks_service import experiments
from dropworks_service.queue import jobs, states
from tests.support.plugins import plugin_file
from tests.support.servers import log_of
from tests.support.simulation import Simulation
from tests.support.sweeps import ENVIRONMENT, Stage, runs_of, small_sweep

on_sqlite = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


def error(spec, epoch=None):
    """More samples are better."""
    samples, seed = spec["dropout"]["samples"], spec["training"]["seed"]
    return 0.3 - samples / 100 + seed * (samples + 1) % 5 / 2000


def longer(epochs):
    return {"base": {"training": {"epochs": epochs}}}


def with_samples(*values):
    return {"space": {"dropout.samples": {"values": list(values)}}}


@pytest.fixture
def stage(service):
    return Stage(service, error)


def finish(stage, sweep):
    stage.drain()
    assert stage.driver(sweep).request("POST", "/conclude").json()
    return sweep.comparison()


@pytest.fixture
def extend(client, stage):
    """Extend a sweep to its end. Gives the runs that were added, apart from the confirmation's."""

    def extend(sweep, changes=None):
        before = runs_of(client, sweep)
        assert sweep.extend(changes).id == sweep.id
        state = sweep.get()
        assert (state.status, state.finished_at, state.verdict) == ("queued", None, None)
        finish(stage, sweep)
        after = runs_of(client, sweep)
        assert after[: len(before)] == before
        return [run for run in after[len(before) :] if run.spec["training"]["seed"] < 1000]

    return extend


@pytest.fixture
def finished(client, stage):
    def finished(*arguments, changes=None, **fields):
        spec = small_sweep(*arguments, **{"seeds": 2, "reuse": False} | fields)
        finish(stage, sweep := client.submit(merged(spec, changes or {})))
        return sweep

    return finished


def named(runs):
    return sorted((run.spec["dropout"]["samples"], run.spec["training"]["seed"]) for run in runs)


def went_on(client, runs):
    return ["Going on from the checkpoint" in log_of(client.experiment(run.id)) for run in runs]


def test_more_seeds_run_alone_and_are_confirmed_on_fresh_ones(client, finished, extend):
    sweep = finished()
    assert named(extend(sweep, {"seeds": 3})) == [(1, 2), (2, 2)]
    assert named(extend(sweep, {"seeds": [7, 0, 1, 2]})) == [(1, 7), (2, 7)]
    found, state = sweep.comparison(), sweep.get()
    assert [(row.n, row.standing) for row in found.items] == [(4, "complete")] * 2
    confirmation = found.verdict.confirmation
    fresh = [client.experiment(id).get() for id in confirmation.experiment_ids]
    assert named(fresh) == [(samples, 3000 + at) for samples in (1, 2) for at in range(4)]
    assert (confirmation.earlier, state.total_experiments) == (2, 8 + 4 + 6 + 8)
    assert state.verdict.sentence == found.verdict.sentence
    sweep.delete()
    assert not [*client.experiments(), *client.sweeps()]


def test_more_configurations_join_the_ranking(finished, extend):
    sweep = finished()
    assert named(extend(sweep, with_samples(8, 2, 1))) == [(8, 0), (8, 1)]
    assert named(extend(sweep, {"configurations": [{"dropout.samples": 4}]})) == [(4, 0), (4, 1)]
    rates = extend(sweep, {"space": {"optimizer.lr": {"values": [0.01, 0.001]}}})
    assert [run.spec["optimizer"]["lr"] for run in rates] == [0.01] * 6
    found = sweep.comparison()
    assert [row.n for row in found.items] == [2] * 7
    assert found.verdict.recommended.label == "samples=8 lr=0.001"


def test_longer_runs_go_on_from_their_checkpoints(client, finished, extend):
    sweep = finished(changes={"base": {"optimizer": {"lr_schedule": "exponential"}}})
    for epochs in (3, 5):
        runs = extend(sweep, longer(epochs))
        assert named(runs) == [(1, 0), (1, 1), (2, 0), (2, 1)]
        for run in (client.experiment(run.id) for run in runs):
            assert f"at step {2 if epochs == 3 else 3}" in log_of(run)
            assert [each.epoch for each in run.metrics()] == [*range(1, epochs + 1)]
        assert [(row.n, row.epochs) for row in sweep.comparison().items] == [(2, epochs)] * 2


@on_sqlite
def test_runs_whose_schedule_follows_the_length_start_anew(client, finished, extend, tmp_path):
    client.add_plugins(plugin_file(tmp_path))
    malicious = {"dropout.method": "malicious"}
    listed = [
        {"optimizer.lr_schedule": "cosine"},
        {"optimizer.lr_schedule": "one_cycle"},
        malicious | {"dropout.schedule.kind": "forward_annealing"},
        {"dropout.method": "jitter"},
        malicious | {"dropout.schedule.kind": "periodic"},
        malicious | {"dropout.schedule": {"kind": "forward_annealing", "rate": 1}},
    ]
    sweep = finished([1], seeds=1, configurations=listed)
    assert went_on(client, extend(sweep, longer(4))) == [True, *[False] * 4, True, True]


@on_sqlite
def test_a_random_search_draws_up_to_its_new_number_of_trials(finished, extend):
    sweep = finished(range(2, 12), search="random", trials=2, seeds=1)
    assert len(extend(sweep, {"trials": 4})) == 2
    assert len(extend(sweep, {"trials": 5} | with_samples(*range(2, 30)))) == 1
    assert len({row.label for row in sweep.comparison().items}) == 6
    for changes in ({"trials": 4}, with_samples(*range(29, 1, -1))):
        with pytest.raises(ApiError, match=r"at least the sweep's 5|more values at its end"):
            sweep.extend(changes)


@on_sqlite
def test_tpe_gets_a_new_driver_that_may_propose_more(client, stage):
    sweep = client.submit(small_sweep([2, 4, 8], search="tpe", trials=1))
    stage.driver(sweep).request("POST", "/trials", json={"dropout.samples": 0})
    finish(stage, sweep)
    sweep.extend({"trials": 2})
    assert all(job.retired_at for job in stage.do(jobs.alive) if job.work_id == sweep.id)
    driver = stage.driver(sweep)
    for place in (0, 2, 1):
        driver.request("POST", "/trials", json={"dropout.samples": place})
    finish(stage, sweep)
    assert named(runs_of(client, sweep)) == [(1, 0), (2, 0), (8, 0)]


@on_sqlite
def test_what_asha_pruned_gets_no_more_seeds_but_another_chance_at_a_new_length(
    client, stage, extend
):
    sweep = client.submit(small_sweep([1, 2, 4], epochs=4, stop_early="asha", concurrency=3))
    score = TrialScore(epoch=1, score=0.9, prunable=True, done=False)
    stage.driver(sweep).request("POST", "/trials/1/prune", json=score.model_dump())
    finish(stage, sweep)
    assert named(extend(sweep, {"seeds": 2, "confirmation": 0})) == [(1, 1), (4, 1)]
    assert sweep.comparison().items[-1].standing == "pruned"
    sweep.extend(longer(8))
    assert sweep.get().experiments["queued"] == 6


def test_a_cancelled_sweep_goes_on_where_it_stopped(client, stage, extend):
    sweep = client.submit(small_sweep([1, 2, 4], seeds=1, concurrency=2, reuse=False))
    for _ in range(3):
        stage.step()
    sweep.cancel()
    with pytest.raises(ApiError, match="still stopping"):
        sweep.extend()
    stage.drain()
    runs = extend(sweep)
    assert (named(runs), went_on(client, runs)) == ([(2, 0), (4, 0)], [True, False])
    assert [row.standing for row in sweep.comparison().items] == ["complete"] * 3


@on_sqlite
def test_an_undecided_race_gets_its_next_confirmation_and_a_budget_of_its_own(client, service):
    def unclear(spec):
        seed, is_baseline = spec["training"]["seed"], spec["dropout"]["samples"] == 1
        return 0.3 if is_baseline else (0.3 if seed < 2000 else 0.1) + (-1) ** seed * 0.05

    cluster = Simulation(service, error, unclear)
    sweep = client.submit(small_sweep([1, 8], epochs=1, seeds="auto", budget="1h"))
    first, before = cluster.finish(sweep).verdict, len(runs_of(client, sweep))
    assert (first.outcome, first.confirmation.earlier) == ("not_distinguishable", 0)
    cluster.wait(7200)
    second = cluster.finish(sweep.extend()).verdict
    assert named(runs_of(client, sweep)[before:]) == [
        (samples, 2000 + at) for samples in (1, 8) for at in range(8)
    ]
    assert (second.outcome, second.confirmation.earlier) == ("better", 1)
    assert second.confirmation.difference.level > first.confirmation.difference.level
    with pytest.raises(ApiError, match=r"has its answer.*training.epochs=2"):
        sweep.extend()


@on_sqlite
def test_a_race_takes_new_entries_and_then_fixed_seeds(client, service):
    cluster = Simulation(service, error)
    sweep = client.submit(small_sweep([1, 2, 3, 4], epochs=1, seeds="auto", reuse=False))
    cluster.finish(sweep)
    found = cluster.finish(sweep.extend(with_samples(1, 2, 3, 4, 8)))
    assert found.verdict.recommended.label == "samples=8"
    with pytest.raises(ApiError, match=r"should include the sweep's own, \[0, 1, 2, 3, 4, 5, 6, 7"):
        sweep.extend({"seeds": 4})
    assert [row.n for row in cluster.finish(sweep.extend({"seeds": 8})).items] == [8] * 5
    assert set(Counter(named(runs_of(client, sweep))).values()) == {1}


@on_sqlite
def test_the_length_that_a_pilot_chose_stays_until_a_longer_one_is_set(client, service):
    cluster = Simulation(service, error)
    sweep = client.submit(small_sweep(epochs="auto", seeds=1, folds=2))
    cluster.finish(sweep)
    chosen = sweep.get().epochs
    found = cluster.finish(sweep.extend({"seeds": 2}))
    assert [(row.n, row.epochs) for row in found.items] == [(2, chosen)] * 2
    found = cluster.finish(sweep.extend(longer(chosen + 1)))
    assert [(row.n, row.epochs) for row in found.items] == [(2, chosen + 1)] * 2
    fit = client.experiment(found.verdict.recommended.experiment_id).get()
    assert (sweep.get().epochs, fit.spec["dataset"]["fold"]) == (None, "all")


@on_sqlite
def test_a_change_that_is_no_extension_is_refused_and_loses_nothing(client, finished):
    sweep = finished(configurations=[{"dropout.samples": 4}])
    before = sweep.get(), sweep.comparison(), sweep.logs(), runs_of(client, sweep)
    for field, words, changes in [
        ("base.dataset.name", 'stay "digits"', {"base": {"dataset": {"name": "mnist"}}}),
        ("base.model.name", "submit a new sweep", {"base": {"model": {"name": "cnn8"}}}),
        ("base.plugins", "stay unset", {"base": {"plugins": [{"kind": "model", "name": "a"}]}}),
        ("objective", 'stay "val_error"', {"objective": "val_loss", "seeds": 3}),
        ("margin", "stay unset", {"margin": 0.5}),
        ("baseline.dropout.samples", "stay unset", {"baseline": {"dropout.samples": 2}}),
        ("seeds", "the sweep's own, [0, 1]", {"seeds": 1}),
        ("seeds", "full list or count", {"seeds": [2, 3]}),
        ("seeds", "a list or a count", {"seeds": "auto"}),
        ("base.training.epochs", "at least the sweep's 2", longer(1)),
        ("base.training.epochs", "at least the sweep's 2", longer("auto")),
        ("space", "still include samples=2", with_samples(1, 8)),
        ("configurations", "still include samples=4", {"configurations": []}),
        ("sedes", "seeds", {"sedes": 3}),
        ("", "should be a mapping", [3]),
    ]:
        with pytest.raises(ApiError) as refusal:
            sweep.extend(changes)
        [problem] = refusal.value.problem.errors
        assert (refusal.value.status, problem.field) == (422, field)
        assert words in problem.message
    for changes, words in [
        ({"configurations": [{"dropout.samples": 4}, {"dataset.name": "nil"}]}, "dataset.name"),
        ({"configurations": [{"dropout.samples": 4}, {"resources.workers": 9}]}, "resources"),
        ({"seeds": 2}, "set seeds=4"),
        (None, "has run all that this asks for"),
    ]:
        with pytest.raises(ApiError, match=words):
            sweep.extend(changes)
    assert (sweep.get(), sweep.comparison(), sweep.logs(), runs_of(client, sweep)) == before


def test_a_sweep_that_cannot_go_on_is_refused_with_what_would_work(client, stage, finished):
    def refusal(sweep):
        with pytest.raises(ApiError) as refused:
            sweep.extend({"seeds": 3})
        assert refused.value.status == 409
        return str(refused.value)

    old = finished()
    run = stage.do(experiments.get, runs_of(client, old)[0].id)
    stage.do(states.change, run, environment=ENVIRONMENT.model_dump(exclude={"recipe"}))
    assert "under recipe 1" in refusal(old)
    sweep = client.submit(small_sweep(epochs="auto"))
    assert "still queued: let it end, or cancel it" in refusal(sweep)
    sweep.pause()
    assert "resume it" in refusal(sweep)
    sweep.cancel()
    assert "before its pilot chose a length" in refusal(sweep)


@on_sqlite
def test_a_repeated_key_extends_once(client, stage, finished):
    sweep = finished()
    for _ in range(2):
        sweep.extend({"seeds": 3}, idempotency_key="once")
    finish(stage, sweep)
    ended = sweep.get()
    assert sweep.extend({"seeds": 3}, idempotency_key="once").get() == ended
    assert log_of(sweep).count("Extended with 2 configurations to go on.") == 1
    with pytest.raises(ApiError, match="with another body"):
        sweep.extend({"seeds": 4}, idempotency_key="once")


@on_sqlite
def test_an_extension_keeps_the_versions_of_its_plugins(client, finished, extend, tmp_path):
    first = client.add_plugins(plugin_file(tmp_path))[0].sha256
    sweep = finished([1], seeds=1, changes={"base": {"model": {"name": "tiny"}}})
    second = client.add_plugins(plugin_file(tmp_path))[0].sha256
    [run] = extend(sweep, {"configurations": [{"dropout.method": "jitter"}]})
    versions = {each["name"]: each["sha256"] for each in run.spec["plugins"]}
    assert versions == {"tiny": first, "jitter": second}
