"""Sweeps through a real Ray Tune and real runners."""

import json
from contextlib import suppress
from pathlib import Path

import psutil

from dropworks.comparison import table
from tests.support.servers import endless, small, until
from tests.support.sweeps import runs_of, small_sweep

EXAMPLE = Path(__file__).parents[2] / "examples" / "digits-sweep.yaml"
TRIAL_TITLES = "ray::QueuedTrial", "ray::ResourceTrainable"  # between steps, and in one


def processes(server, name="dropworks_workers.sweep"):
    found = []
    for process in server.descendants():
        with suppress(psutil.Error):
            found += [process] * any(part.startswith(name) for part in process.cmdline())
    return found


def test_one_command_runs_a_grid_to_its_table_and_the_dashboard_shows_the_same(server):
    changes = ["--set", "resources.cpus_per_worker=1", "--set", "training.epochs=2"]
    ran = server.command("run", EXAMPLE, *changes, "--set", "concurrency=3")
    assert ran.returncode == 0, ran.stdout + ran.stderr
    id = ran.stdout.splitlines()[-1].split()[0]
    sweep = server.client.sweep(id)
    found = sweep.comparison(curves=True)
    assert [(row.n, row.curves.epochs) for row in found.items] == [(3, [1, 2])] * 4
    assert found.verdict.confirmation.difference.n == 3
    assert table.text(found) in ran.stdout

    assert found.verdict.sentence in server.command("compare", id[:6]).stdout
    grouped = server.command("compare", "--filter", f"sweep_id = '{id}'", "--json")
    seeds = [row["curves"]["n"] for row in json.loads(grouped.stdout)["items"]]
    assert sorted(seeds) == [3, 3, 6, 6]  # Two configurations also have the confirmation's runs.
    assert id in server.command("list", "--sweeps").stdout

    server.until_job_is(sweep, "SUCCEEDED")
    assert server.ray_job(sweep)["metadata"]["job_name"] == "digits-sweep"
    shown = server.ray_job(sweep, "/logs")["logs"].splitlines()
    log = [line.text for line in sweep.logs()]
    ending = ["", "digits-sweep: succeeded", sweep.get().links.page]
    assert shown[shown.index(log[0]) :] == log + ending


def test_a_tpe_sweep_whose_driver_is_killed_ends_with_all_its_trials_run_once(server):
    space = {"optimizer.lr": {"log_uniform": [1e-4, 1e-1]}}
    sweep = server.client.submit(small_sweep(space=space, search="tpe", trials=6, concurrency=1))
    trials, drivers = until(lambda: processes(server, TRIAL_TITLES)), processes(server)
    assert not any(
        "libtorch" in part.path for each in trials + drivers for part in each.memory_maps()
    )
    until(lambda: sweep.get().configurations_ended >= 4)
    for driver in drivers:
        driver.kill()
    before = {run.id for run in runs_of(server.client, sweep)}
    assert sweep.wait(240).status == "succeeded"
    runs = runs_of(server.client, sweep)
    assert [(run.status, run.attempt) for run in runs] == [("succeeded", 1)] * 7
    assert before < {run.id for run in runs}
    assert any("driver was lost" in line.text for line in sweep.logs())


def test_asha_prunes_a_poor_configuration_and_never_the_baseline_or_a_diverged_one_wins(server):
    """The poor one could not finish by itself, and the baseline is worse than the winner."""
    space = {
        "optimizer.lr": {"values": [1e-3, 1e30, 1e-12]},
        "training.epochs": {"values": [100_000], "when": {"optimizer.lr": 1e-12}},
    }
    fields = {"baseline": {"optimizer.lr": 1e-5}, "seeds": [0, 1], "confirmation": 0}
    spec = small_sweep(epochs=8, space=space, stop_early="asha", concurrency=1, **fields)
    sweep = server.client.submit(spec)
    assert sweep.wait(240).status == "succeeded"
    assert [(row.params["optimizer.lr"], row.standing) for row in sweep.comparison().items] == [
        (1e-3, "complete"),
        (1e-5, "complete"),
        (1e-12, "pruned"),
        (1e30, "failed"),
    ]


def test_two_sweeps_share_the_cluster_with_a_job_that_goes_ahead_of_their_trials(server):
    client = server.client
    blockers = [client.submit(endless()) for _ in range(2)]
    until(lambda: all(each.get().status == "running" for each in blockers))
    grid = client.submit(small_sweep([1, 2, 4], concurrency=2))
    drawn = client.submit(small_sweep(range(2, 20), search="random", trials=2))
    urgent = client.submit(small(priority=1))
    blockers[0].cancel()
    assert [each.wait(240).status for each in (urgent, grid, drawn)] == ["succeeded"] * 3
    trials = runs_of(client, grid) + runs_of(client, drawn)
    assert len(trials) == 6
    assert urgent.get().started_at < min(run.started_at for run in trials)


def test_pausing_stops_the_driver_and_the_runs_and_resuming_goes_on(server):
    sweep = server.client.submit(small_sweep(epochs=100_000, concurrency=1))
    [run] = (server.client.experiment(run.id) for run in runs_of(server.client, sweep))
    until(run.metrics)
    sweep.pause()
    until(lambda: run.get().status == "paused")
    server.until_job_is(sweep, "STOPPED")
    step = run.get().step
    sweep.resume()
    until(lambda: run.get().step > step)
    server.until_job_is(sweep, "RUNNING")
    sweep.cancel()
    assert run.wait(60).status == "cancelled"
    until(lambda: not processes(server))


def test_a_pilot_a_race_and_folds_lead_to_a_model_though_the_driver_is_killed(server):
    spec = small_sweep([1, 4], "auto", seeds="auto", folds=2, confirmation=4, margin=0.2)
    spec["base"] |= {"dataset": {"name": "digits", "train_limit": 400}, "optimizer": {"lr": 0.01}}
    sweep = server.client.submit(spec)
    until(lambda: sweep.get().epochs)
    for driver in until(lambda: processes(server)):
        driver.kill()
    state = sweep.wait(240)
    assert (state.status, state.experiments.keys()) == ("succeeded", {"succeeded"})
    difference = sweep.comparison().verdict.confirmation.difference
    assert (difference.n, difference.covers) == (4, "seeds and examples")
    *runs, fit = runs_of(server.client, sweep)
    assert [run.spec["training"]["epochs"] for run in runs[-24:]] == [state.epochs] * 24
    assert (state.verdict.recommended.experiment_id, fit.data.train) == (fit.id, 400)
