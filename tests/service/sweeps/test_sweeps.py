"""The course of a sweep, on both databases, with scripted results in place of training."""

import io
from dataclasses import replace

import numpy as np
import psycopg
import pytest
from sqlalchemy import insert, update
from sqlalchemy.exc import OperationalError

from dropworks.client import ApiError, Client
from dropworks.spec.sweep import SweepSpec
from dropworks.tasks import METRICS
from dropworks_service import datasets, sweeps
from dropworks_service.database.tables import ExperimentRow, LogRow
from dropworks_service.queue import cluster, jobs, states
from dropworks_service.queue.capacity import Capacity, Node
from dropworks_service.server import running
from dropworks_service.settings import ServerSettings
from dropworks_service.sweeps import comparisons, progress, trials
from tests.support.servers import small
from tests.support.sweeps import Stage, runs_of, small_sweep


def error(spec):
    """8 samples are best. 4 always crash, and 2 would win but for the crash of one seed."""
    samples, seed = spec["dropout"]["samples"], spec["training"]["seed"]
    if samples == 4 or (samples, seed) == (2, 1):
        return None
    return {1: 0.3, 2: 0.01, 8: 0.2}.get(samples, 0.5) + seed % 10 / 100


@pytest.fixture
def stage(service):
    return Stage(service, error)


def conclude(stage, sweep):
    stage.drain()
    assert stage.driver(sweep).request("POST", "/conclude").json()
    return sweep.comparison()


def test_a_grid_ends_in_a_confirmed_verdict_that_no_failure_wins(client, stage):
    sweep = client.submit(small_sweep([1, 2, 4, 8], seeds=[0, 1, 2], concurrency=2))
    assert sweep.get().experiments == {"queued": 6}
    assert sweep.comparison().verdict.outcome == "pending"
    found = conclude(stage, sweep)
    assert [(row.label, row.n, row.standing) for row in found.items] == [
        ("samples=8", 3, "complete"),
        ("samples=1", 3, "complete"),
        ("samples=2", 2, "incomplete"),
        ("samples=4", 0, "failed"),
    ]
    assert found.items[2].mean == pytest.approx(0.02)
    assert (found.verdict.outcome, found.verdict.challenger) == ("better", "samples=8")
    fresh = [client.experiment(id).get() for id in found.verdict.confirmation.experiment_ids]
    assert [run.spec["training"]["seed"] for run in fresh] == [1000, 1001, 1002] * 2
    state, log = sweep.get(), [line.text for line in sweep.logs()]
    assert (state.status, state.configurations_ended, state.total_experiments) == (
        "succeeded",
        4,
        18,
    )
    assert "trial 2 | samples=4 | 3 seeds failed: it crashed" in log
    assert log[-1] == found.verdict.sentence

    ids = [id for row in found.items[1::-1] for id in row.experiment_ids]
    assert client.compare(ids).items[0].difference.mean == pytest.approx(-0.1)
    sweep.delete()
    assert not [*client.experiments(), *client.sweeps()]


def test_a_sweep_fails_if_all_its_experiments_do(client, service):
    sweep = client.submit(small_sweep(seeds=[0, 1]))
    conclude(Stage(service, lambda spec: None), sweep)
    assert (sweep.get().status, sweep.get().status_reason[-10:]) == ("failed", "it crashed")


def test_a_refused_sweep_stores_nothing_and_a_repeated_key_makes_one(client):
    for path, value in [("dropout.samples", 0), ("resources.workers", 99)]:
        with pytest.raises(ApiError, match=path.split(".")[0]) as refusal:
            client.submit(small_sweep(space={path: {"values": [1, value]}}))
        assert refusal.value.status == 422
    spec = SweepSpec(**small_sweep(seeds=[0, 1]))
    [id] = {client.submit(spec, idempotency_key="once").id for _ in range(2)}
    assert [(each.id, each.spec["confirmation"]) for each in client.sweeps()] == [(id, 2)]


def test_an_unknown_data_set_is_refused_where_the_sweep_names_it(client):
    space = {"dataset.name": {"values": ["digits", "digitz"]}}
    for field, changes in [
        ("base", {"base": small(dataset={"name": "digitz"})}),
        ("baseline", {"baseline": {"dataset.name": "digitz"}}),
        ("space", {"space": space}),
        ("space", {"space": space, "search": "tpe", "trials": 2}),
    ]:
        with pytest.raises(ApiError, match="no data set 'digitz'") as refusal:
            client.submit(small_sweep(**changes))
        assert [each.field for each in refusal.value.problem.errors] == [f"{field}.dataset.name"]
    assert not list(client.sweeps())


def test_pause_resume_and_cancel_reach_the_experiments(client, stage):
    sweep = client.submit(small_sweep([1, 8, 16], concurrency=2))
    for _ in range(3):
        stage.step()
    assert sweep.pause().status == "paused"
    stage.drain()
    assert [run.status for run in runs_of(client, sweep)] == ["succeeded", "paused", "paused"]
    sweep.resume()
    stage.step()
    assert sweep.cancel().status == "cancelled"
    assert [(run.status, run.attempt) for run in runs_of(client, sweep)] == [
        ("succeeded", 1),
        ("succeeded", 2),
        ("cancelled", 0),
    ]
    assert sweep.comparison().items[0].label == "samples=8"
    with pytest.raises(ApiError, match="has ended"):
        sweep.resume()


def test_the_time_limit_ends_the_search_but_spares_the_baseline_and_pauses(client, stage):
    sweep = client.submit(small_sweep([1, 8, 16], epochs=4, concurrency=2, time_limit="1h"))

    def turn_back(*columns):
        row = stage.do(sweeps.get, sweep.id)
        stage.do(states.change, row, **{name: getattr(row, name) - 3600 for name in columns})

    stage.step(), stage.step(), sweep.pause()
    turn_back("started_at", "paused_at")
    sweep.resume(), stage.step()
    assert runs_of(client, sweep)[1].status == "queued"
    turn_back("started_at")
    found = conclude(stage, sweep)
    assert [row.standing for row in found.items] == ["complete", "pruned"]


def test_seeds_that_take_turns_reach_each_rung_together_and_are_pruned_together(client, stage):
    sweep = client.submit(small_sweep([1, 16], epochs=16, seeds=[0, 2], stop_early="asha"))
    driver = stage.driver(sweep)

    def train_to(epochs):
        while [run.step for run in runs_of(client, sweep)] != [16, 16, *epochs]:
            assert stage.step()

    train_to([2, 2])
    first = driver.request("POST", "/trials/1/follow?after=0").json()
    assert first == {"epoch": 2, "score": pytest.approx(0.51), "prunable": True, "done": False}
    assert not driver.request("POST", "/trials/0/follow?after=0").json()["prunable"]
    stage.do(trials.change, stage.do(trials.of, stage.do(sweeps.get, sweep.id))[1], judged_epoch=2)
    train_to([4, 4])
    assert not driver.request("POST", "/trials/1/follow?after=0").json()["prunable"]
    second = driver.request("POST", "/trials/1/follow?after=2").json()
    driver.request("POST", "/trials/1/prune", json=second)
    conclude(stage, sweep)
    assert [(run.status, run.step) for run in runs_of(client, sweep)[2:]] == [("pruned", 4)] * 2


def test_asha_resumes_what_it_paused_whatever_the_reason_says_and_nothing_else(client, stage):
    sweep = client.submit(small_sweep([1, 16], epochs=16, seeds=[0, 2], stop_early="asha"))
    while runs_of(client, sweep)[2].status != "paused":
        assert stage.step()
    ahead, behind = (client.experiment(run.id) for run in runs_of(client, sweep)[2:])
    asha_reason = ahead.get().status_reason
    behind.pause()
    with stage.service.database.write() as connection:
        for run, reason in ((ahead, "other words"), (behind, asha_reason)):
            reworded = update(ExperimentRow).where(ExperimentRow.id == run.id)
            connection.execute(reworded.values(status_reason=reason))
    assert sweep.get().status_reason == f"waiting for {behind.id}, which is paused"
    stage.do(progress.follow, stage.do(sweeps.get, sweep.id), 1, 2)
    assert (ahead.get().status, behind.get().status) == ("queued", "paused")


def test_the_highest_score_is_confirmed_where_higher_is_better(client, stage, monkeypatch):
    monkeypatch.setitem(METRICS, "error", replace(METRICS["error"], direction="higher"))
    sweep = client.submit(small_sweep([1, 8, 16], seeds=[0, 1]))
    confirmation = conclude(stage, sweep).verdict.confirmation
    confirmed = [client.experiment(id).get() for id in confirmation.experiment_ids]
    assert {run.spec["dropout"]["samples"] for run in confirmed} == {1, 16}


def test_drivers_that_keep_failing_fail_the_sweep(client, stage):
    sweep = client.submit(small_sweep())
    for status in ("queued", "failed"):
        stage.do(sweeps.lose_driver, sweep.id, "no memory", 1)
        assert sweep.get().status == status
    assert sweep.get().experiments == {"cancelled": 2}


def test_only_a_driver_opens_the_drivers_routes(http, service, stage):
    token = stage.do(jobs.add, "runner")[1]
    url = f"{service.url}/worker/sweep/conclude"
    assert http.post(url).status_code == 401
    assert http.post(url, headers={"Authorization": f"Bearer {token}"}).status_code == 403


def test_the_comparison_reads_at_every_step_and_counts_ticked_confirmation_runs(client, stage):
    sweep = client.submit(small_sweep([1, 8, 16], epochs=1, seeds=[0, 1], concurrency=1))
    while stage.step():
        assert sweep.comparison().verdict.outcome == "pending"
    ids = [run.id for run in runs_of(client, sweep)]
    assert len(ids) == 10
    rows = sorted((row.n, row.standing) for row in client.compare(ids).items)
    assert rows == [(2, "complete"), (4, "complete"), (4, "complete")]


def test_later_trials_get_the_hardware_of_the_first(client, stage):
    spec = small_sweep(concurrency=1)
    del spec["base"]["resources"]
    sweep = client.submit(spec)
    stage.do(cluster.saw_ray, Capacity((Node(1, 0),)), "head", "http://127.0.0.1:8265")
    client.experiment(runs_of(client, sweep)[0].id).cancel()
    stage.step()
    assert [run.spec["resources"]["cpus_per_worker"] for run in runs_of(client, sweep)] == [4, 4]


def break_results(monkeypatch, sweep, fault):
    """Have reading this sweep's results end in `fault(connection)`."""
    read = comparisons.groups

    def groups(connection, spec, rows, **options):
        if rows and rows[0].sweep_id == sweep.id:
            fault(connection)
        return read(connection, spec, rows, **options)

    monkeypatch.setattr(comparisons, "groups", groups)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (lambda connection: {}["epochs"], "KeyError: 'epochs'"),
        (lambda connection: connection.execute(insert(LogRow).values(at=0)), "IntegrityError"),
    ],
    ids=["in Python", "in SQL"],
)
def test_a_broken_sweep_fails_with_the_cause_and_later_ones_go_on(
    client, stage, monkeypatch, fault, cause
):
    broken, later = (client.submit(small_sweep([1, 8], concurrency=n)) for n in (2, 1))
    break_results(monkeypatch, broken, fault)
    conclude(stage, later)
    assert (later.get().status, broken.get().status) == ("succeeded", "failed")
    assert broken.get().experiments == {"succeeded": 1, "cancelled": 1}
    assert cause in broken.get().status_reason


def test_a_sweep_that_the_database_fails_says_so_once_and_then_goes_on(client, stage, monkeypatch):
    def time_out(connection):
        raise OperationalError("SELECT", None, Exception("statement timeout"))

    waiting, later = (
        client.submit(small_sweep([1, 8], concurrency=1, reuse=False)) for _ in range(2)
    )
    with monkeypatch.context() as patch:
        break_results(patch, waiting, time_out)
        conclude(stage, later)
    assert waiting.get().status_reason == "waiting for the database: statement timeout"
    assert sum("statement timeout" in line.text for line in waiting.logs()) == 1
    stage.step()
    assert waiting.get().status_reason is None
    conclude(stage, waiting)
    assert waiting.get().status == "succeeded"


def test_an_outage_of_postgresql_fails_no_sweep(postgres, tmp_path, monkeypatch):
    url = postgres.new_database()

    def cut_off(connection):
        with psycopg.connect(postgres.url("postgres"), autocommit=True) as admin:
            name = url.rpartition("/")[2]
            admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
            ours = (
                "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE datname = %s"
            )
            admin.execute(ours, [name])

    with (
        running(ServerSettings(home=tmp_path, database_url=url), trains=False) as service,
        Client(service.url, service.settings.admin_token(), patience=0) as client,
    ):
        stage = Stage(service, error)
        stage.do(cluster.saw_ray, Capacity((Node(4, 0),)), "head", "http://127.0.0.1:8265")
        sweep = client.submit(small_sweep([1, 8]))
        with monkeypatch.context() as patch:
            break_results(patch, sweep, cut_off)
            with pytest.raises(OperationalError):
                stage.drain()
        with psycopg.connect(postgres.url("postgres"), autocommit=True) as admin:
            admin.execute(f"ALTER DATABASE {url.rpartition('/')[2]} ALLOW_CONNECTIONS true")
        conclude(stage, sweep)
        assert sweep.get().status == "succeeded"


def test_a_data_set_is_in_use_while_a_trial_is_planned_on_it_or_may_be_confirmed(client, stage):
    space = {"dataset.name": {"values": ["digits", "mnist", "svhn", "cifar10"]}}
    sweep = client.submit(small_sweep(space=space, epochs=1, seeds=[0, 1], concurrency=1))
    stage.error = lambda spec: {"mnist": 0.1, "svhn": None}.get(spec["dataset"]["name"], 0.5)

    def in_use(after_runs):
        for _ in range(after_runs):
            stage.step()
        sweeps.advance_all(stage.service.database, stage.service.storage)
        names = space["dataset.name"]["values"]
        return [name for name in names if stage.do(datasets.unfinished_on, name)]

    assert in_use(after_runs=0) == ["digits", "mnist", "svhn", "cifar10"]
    assert stage.do(datasets.unfinished_on, "svhn") == sweep.id
    assert in_use(after_runs=6) == ["digits", "mnist", "cifar10"]
    assert in_use(after_runs=2) == ["digits", "mnist"]
    assert in_use(after_runs=2) == ["digits"]
    sweep.cancel()
    assert in_use(after_runs=0) == []


def test_an_upload_that_tpe_may_yet_choose_is_not_deleted(client, http):
    images = np.random.default_rng(0).integers(256, size=(40, 8, 8), dtype=np.uint8)
    np.savez(file := io.BytesIO(), images=images, labels=np.arange(40) % 2)
    http.post("/datasets?name=mine", content=file.getvalue()).raise_for_status()
    space = {"dataset": {"values": [{"name": "digits"}, {"name": "mine"}]}}
    sweep = client.submit(small_sweep(space=space, search="tpe", trials=2))
    sweep.pause()
    refusal = http.delete("/datasets/mine")
    assert (refusal.status_code, refusal.json()["detail"].split()[0]) == (409, sweep.id)
    sweep.cancel()
    assert http.delete("/datasets/mine").status_code == 204
