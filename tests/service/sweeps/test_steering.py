"""The pilot, the race, the looks, the budget and the final fit, with simulated runs."""

from collections import Counter

import pytest

from dropworks.errors import StorageError
from dropworks_service import sweeps
from dropworks_service.sweeps import progress, steps
from dropworks_service.sweeps.budget import discount_downtime
from tests.support.servers import small
from tests.support.simulation import Simulation
from tests.support.sweeps import runs_of, small_sweep

PHASES = (
    "pilot",
    "search",
    "round 2 of the race",
    "look 1 of the confirmation",
    "final fit",
    "verdict",
)
on_sqlite = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


def noise(spec):
    """Up to ±0.001, by the seed and the configuration."""
    return (spec["training"]["seed"] * (spec["dropout"]["samples"] + 1) % 5 - 2) / 2000


def by_samples(spec, epoch=None):
    """More samples are better, by a point each."""
    return 0.3 - spec["dropout"]["samples"] / 100 + noise(spec)


def learning(spec, epoch):
    """Learns for 100 epochs times its ratio."""
    return by_samples(spec) + 0.2 * max(1 - epoch / (100 * spec["dropout"]["ratios"][0] + 1), 0)


def unclear(spec):
    """A test error that swings so with the seed that no look can decide."""
    return 0.2 + (spec["dropout"]["samples"] > 1) * (-1) ** spec["training"]["seed"] * 0.05


def racing(samples=(1, 2, 8), epochs=1, **fields):
    return small_sweep(samples, epochs, seeds="auto", **fields)


def seeds_by_samples(client, sweep, fresh=False):
    runs = [run.spec for run in runs_of(client, sweep)]
    wanted = [spec for spec in runs if (spec["training"]["seed"] >= 1000) == fresh]
    return Counter(spec["dropout"]["samples"] for spec in wanted)


@on_sqlite
def test_a_race_halves_the_field_and_the_first_look_confirms_a_clear_winner(client, service):
    sweep = client.submit(racing(range(1, 8)))
    found = Simulation(service, by_samples).finish(sweep)
    assert seeds_by_samples(client, sweep) == {1: 8, 2: 1, 3: 1, 4: 1, 5: 2, 6: 8, 7: 8}
    assert seeds_by_samples(client, sweep, fresh=True) == {7: 4, 1: 4}
    assert [row.standing for row in found.items] == ["complete"] * 3 + ["eliminated"] * 4
    difference, state = found.verdict.confirmation.difference, sweep.get()
    assert (difference.n, difference.covers) == (4, "seeds and examples")
    assert (state.verdict.outcome, state.verdict.sentence) == ("better", found.verdict.sentence)
    assert state.verdict.recommended == found.verdict.recommended
    assert state.verdict.recommended.params == {"dropout.samples": 7}


@on_sqlite
@pytest.mark.parametrize(
    ("test_error", "outcome", "pairs"),
    [
        (lambda spec: 0.2 + noise(spec), "equivalent", 4),
        (lambda spec: 0.5 - by_samples(spec), "worse", 4),
        (unclear, "not_distinguishable", 16),
    ],
)
def test_looks_go_on_until_the_outcome_is_clear(client, service, test_error, outcome, pairs):
    sweep = client.submit(racing([1, 8]))
    verdict = Simulation(service, by_samples, test_error).finish(sweep).verdict
    assert (verdict.outcome, verdict.confirmation.difference.n) == (outcome, pairs)
    assert seeds_by_samples(client, sweep, fresh=True) == {8: pairs, 1: pairs}
    assert (verdict.remedy is not None) == (outcome == "not_distinguishable")


@on_sqlite
@pytest.mark.parametrize("seeds", ["auto", 2])
def test_the_best_candidate_on_validation_is_the_baseline_whatever_the_test_split_says(
    client, service, seeds
):
    def error(spec, epoch=None):
        return 0.2 + abs(spec["dropout"]["ratios"][0] - 0.3) / 2 - spec["dropout"]["samples"] / 100

    baseline = [{"dropout.method": "none"}, *({"dropout.ratios": r} for r in (0.1, 0.3, 0.6))]
    listed = [{"dropout.samples": n, "dropout.ratios": 0.3} for n in (2, 4)]
    spec = {"base": small(), "baseline": baseline, "configurations": listed, "seeds": seeds}
    sweep = client.submit(spec)
    found = Simulation(service, error, lambda s: 0.5 - error(s) + noise(s)).finish(sweep)
    [chosen] = (row for row in found.items if row.is_baseline)
    assert chosen.params == {"dropout.ratios": 0.3}
    assert (found.verdict.outcome, "samples=4" in found.verdict.challenger) == ("worse", True)
    [none] = (row for row in found.items if row.params == baseline[0])
    assert (none.standing, none.n) == ("complete", chosen.n)


@on_sqlite
def test_a_failed_run_leaves_the_race_and_ends_the_confirmation(client, service):
    def error(spec, epoch):
        crashes = (spec["dropout"]["samples"], spec["training"]["seed"]) in [(8, 1), (2, 1002)]
        return None if crashes else by_samples(spec)

    sweep = client.submit(racing())
    verdict = Simulation(service, error, unclear).finish(sweep).verdict
    assert (verdict.outcome, verdict.challenger) == ("undecided", "samples=2")
    assert seeds_by_samples(client, sweep, fresh=True) == {2: 4, 1: 4}


@on_sqlite
def test_tpe_proposes_during_the_pilot_and_its_trials_then_race(client, service):
    space = {"dropout.samples": {"integers": [2, 9]}}
    sweep = client.submit(racing(epochs="auto", space=space, search="tpe", trials=3))
    stage = Simulation(service, by_samples)
    driver = stage.driver(sweep)
    driver.request("POST", "/trials", json={"dropout.samples": 9})
    stage.drain()
    search = driver.request("GET", "").json()
    assert (str(sweep.get().phase), search["takes_trials"]) == ("search", True)
    assert search["spec"]["base"]["training"]["epochs"] == sweep.get().epochs == 2
    for samples in (9, 2, 3):
        driver.request("POST", "/trials", json={"dropout.samples": samples})
    assert stage.finish(sweep).verdict.challenger == "samples=9"
    searched = [run.spec for run in runs_of(client, sweep) if run.spec["training"]["epochs"] == 2]
    assert Counter(spec["dropout"]["samples"] for spec in searched) == {1: 12, 9: 12, 3: 8, 2: 1}


@on_sqlite
def test_a_pilot_gives_all_runs_the_length_of_the_slowest_learner(client, service):
    annealed = {"dropout.method": "malicious", "dropout.schedule.kind": "forward_annealing"}
    listed = [{"dropout.ratios": 0.2}, annealed | {"dropout.ratios": 0.1}]
    base = small(training={"epochs": None}, dropout={"ratios": 0.0})
    sweep = client.submit({"base": base, "configurations": listed})
    assert sweep.comparison(curves=True).verdict.outcome == "pending"
    Simulation(service, learning).finish(sweep)
    epochs, runs = sweep.get().epochs, [run.spec for run in runs_of(client, sweep)]
    assert 21 < epochs <= 40
    assert [spec["training"]["epochs"] for spec in runs] == [10, 10, 20, 20, 40, 40, *[epochs] * 3]
    assert {spec["training"]["keep"] for spec in runs} == {"best"}
    assert runs[-1]["dropout"]["schedule"]["rate"] == pytest.approx(8 / (epochs - 1))


@on_sqlite
def test_a_pilot_keeps_to_a_fifth_of_the_budget_and_the_verdict_says_so(client, service):
    spec = small_sweep([1, 8], "auto", seeds=2, budget=200)
    spec["base"]["dropout"] = {"ratios": 0.4}
    sweep, stage = client.submit(spec), Simulation(service, learning)
    stage.until(sweep, "search")
    assert stage.seconds <= 200 / 5 + 20 / 4  # The search's first run has ended too.
    sentence = stage.finish(sweep).verdict.sentence
    assert sentence.endswith(
        "cut the pilot short at 20 epochs, before validation stopped improving."
    )


@on_sqlite
@pytest.mark.parametrize("budget", [500, 1000])
def test_a_budget_is_kept_and_leaves_the_confirmation_its_share(client, service, budget):
    sweep = client.submit(racing(range(1, 17), epochs=100, budget=budget))
    stage = Simulation(service, by_samples, unclear)
    verdict = stage.finish(sweep).verdict
    assert 0.7 * budget < stage.seconds <= budget
    assert 4 <= verdict.confirmation.difference.n < 16
    assert ("pruned" in sweep.get().experiments) == (budget == 500)


@on_sqlite
def test_folds_run_each_seed_in_each_fold_and_the_winner_is_fitted_on_everything(client, service):
    sweep = client.submit(small_sweep([1, 8], seeds=4, folds=2))
    verdict = Simulation(service, by_samples).finish(sweep).verdict
    *runs, fit = runs_of(client, sweep)
    assert [run.spec["dataset"]["fold"] for run in runs] == [0, 1] * 16
    assert (verdict.outcome, verdict.confirmation.difference.n) == ("better", 4)
    assert (fit.spec["dataset"]["fold"], fit.spec["dropout"]["samples"]) == ("all", 8)
    assert sweep.get().verdict.recommended.experiment_id == fit.id


def test_a_pause_or_a_crash_in_any_step_repeats_no_run(client, service, monkeypatch):
    take, crashed = steps.take, set()

    def crash_once(connection, sweep, step):
        taken = take(connection, sweep, step)
        if (mark := (step.phase, step.number)) not in crashed:
            crashed.add(mark)
            raise SystemExit
        return taken

    def advance(*arguments):
        while True:
            try:
                return progress.advance(*arguments, sweep.id)
            except SystemExit:
                pass

    monkeypatch.setattr(steps, "take", crash_once)
    monkeypatch.setattr(sweeps, "advance_all", advance)
    sweep = client.submit(racing([1, 8], "auto", folds=2, reuse=False))
    stage = Simulation(service, by_samples)
    seen = []
    while not seen or seen[-1] != "verdict":
        if (phase := str(sweep.get().phase)) not in seen:
            seen.append(phase)
            sweep.pause()
            assert not stage.step()
            sweep.resume()
        advance(service.database, service.storage)
        if str(sweep.get().phase) == phase:
            stage.step()
    assert stage.finish(sweep).verdict.outcome == "better"
    assert (tuple(seen), len(crashed)) == (PHASES, len(PHASES) - 1)
    runs = runs_of(client, sweep)
    assert len(runs) == 2 + 2 * 2 * (2 + 4) + 1
    assert {(run.status, run.attempt) for run in runs} == {("succeeded", 1)}


@on_sqlite
@pytest.mark.parametrize("phase", PHASES[:-1])
def test_a_sweep_that_is_cancelled_in_any_phase_stops_and_can_be_compared(client, service, phase):
    sweep = client.submit(racing([1, 8], "auto", folds=2))
    stage = Simulation(service, by_samples)
    while str(sweep.get().phase) != phase:
        sweeps.advance_all(service.database, service.storage)
        assert str(sweep.get().phase) == phase or stage.step()
    sweep.cancel()
    assert not stage.step()
    assert sweep.comparison().verdict.outcome == ("better" if phase == "final fit" else "undecided")


@on_sqlite
def test_a_look_waits_for_the_storage_and_does_not_leave_the_examples_out(
    client, service, monkeypatch
):
    def away(key):
        raise StorageError("can't read from the storage")

    sweep, stage = client.submit(racing([1, 8])), Simulation(service, by_samples)
    stage.until(sweep, "look 1 of the confirmation")
    with monkeypatch.context() as patch:
        patch.setattr(service.storage, "local_path", lambda key: None)
        patch.setattr(service.storage, "read", away)
        stage.drain()
        assert sweep.get().status_reason.startswith("waiting for the storage")
    assert stage.finish(sweep).verdict.confirmation.difference.covers == "seeds and examples"


@on_sqlite
def test_the_runs_of_a_race_share_the_cores(client):
    spec = racing()
    del spec["base"]["resources"]
    runs = runs_of(client, client.submit(spec))
    assert {run.spec["resources"]["cpus_per_worker"] for run in runs} == {1}


@on_sqlite
def test_cancelling_after_a_look_keeps_that_looks_strict_level(client, service):
    cluster, sweep = Simulation(service, by_samples, unclear), client.submit(racing())
    cluster.until(sweep, "look 2 of the confirmation")
    sweep.cancel()
    cluster.drain()
    assert sweep.comparison().verdict.confirmation.difference.level == pytest.approx(0.995)


@on_sqlite
def test_an_extension_that_is_cancelled_gives_no_verdict_on_validation_alone(client, service):
    cluster, sweep = Simulation(service, by_samples, unclear), client.submit(racing())
    cluster.finish(sweep)
    sweep.extend({"space": {"dropout.samples": {"values": [1, 2, 4, 8]}}})
    sweep.cancel()
    cluster.drain()
    verdict = sweep.comparison().verdict
    assert (verdict.outcome, verdict.recommended) == ("undecided", None)
    assert (
        cluster.finish(sweep.extend({"confirmation": 40})).verdict.confirmation.looks[-1].pairs
        == 40
    )


@on_sqlite
def test_time_without_a_server_is_not_taken_from_the_budget(client, service):
    cluster, sweep = Simulation(service, by_samples), client.submit(racing(budget="10m"))
    cluster.until(sweep, "round 2 of the race")
    cluster.wait(3600)
    with service.database.write() as connection:
        discount_downtime(connection, 3600)
    assert cluster.finish(sweep).verdict.confirmation.difference.n == 4
    assert seeds_by_samples(client, sweep)[8] == 8
