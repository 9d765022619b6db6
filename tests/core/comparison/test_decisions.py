import numpy as np
import pytest

from benchmarks.statistics import CLAIMS, racing_and_grid
from dropworks.comparison.confirmation import Plan, decide, detectable, remedy
from dropworks.comparison.pilot import choose_length
from dropworks.comparison.racing import Finalists, Round, race, race_runs
from dropworks.comparison.statistics import Sample, Spread
from dropworks.tasks.classification import ERROR, F1, LOSS


@pytest.mark.parametrize("claim", CLAIMS, ids=lambda claim: claim.name)
def test_simulated_sweeps_keep_their_error_rates_and_power(claim):
    sweeps = 200 if claim.world.metric.is_mean else 40
    assert claim.holds(claim.measure(sweeps)[0], sweeps)


def test_racing_chooses_as_well_as_a_grid_of_twice_the_runs():
    runs, regret, grids_regret, _ = racing_and_grid(32, 1000)
    assert runs == race_runs(32, []) == 80
    assert regret <= grids_regret


def test_a_race_keeps_the_best_of_each_family_and_drops_a_failure():
    truth = {"none": 0.1, "weak": 0.3, "strong": 0.2, "a": 0.5, "b": 0.6, "c": 0.7, "d": None}
    seen, rounds = {key: [] for key in truth}, []
    while isinstance(step := race(seen, F1, [["none"], ["weak", "strong"]]), Round):
        rounds.append((step.seeds, len(step.survivors)))
        seen |= {key: [truth[key]] * step.seeds for key in step.survivors}
    assert rounds == [(1, 7), (2, 4), (4, 4), (8, 4)]
    assert step == Finalists("weak", "c", ["none", "weak", "c", "b"])


def decided(gaps, **options):
    seeds = range(len(gaps))
    sides = Sample(seeds, np.array(gaps, float)), Sample(seeds, np.zeros(len(gaps)))
    found = decide(*sides, LOSS, 0.1, Plan(), **options)
    return found.outcome, found.pairs


def test_a_confirmation_stops_only_at_a_planned_look_or_when_the_budget_is_spent():
    assert decided([]) == decided([-5, -5.1, -5]) == (None, 4)
    assert decided([-5, -5.1, -5, -5.1, 99]) == ("better", 4)
    assert decided([0.01, -0.01] * 2) == ("equivalent", 4)
    assert decided([1, -1] * 3) == (None, 8)
    assert decided([1, -1] * 3, spent=True) == ("not_distinguishable", 6)
    assert decided([1, -1] * 8) == ("not_distinguishable", 16)


def test_extensions_share_the_last_percent():
    plans = [Plan().extended(), Plan().extended().extended()]
    assert [sum(plan.alphas) for plan in plans] == pytest.approx([0.005, 0.0025])


def test_a_remedy_is_seeds_then_folds_then_more_data():
    noisy_seeds, few_examples = Spread(1, 4, 1, 0.01, 100), Spread(1, 16, 0.01, 0.3, 100)
    seeds = 4 + remedy(noisy_seeds, 0, 0.05).seeds
    assert (
        noisy_seeds.with_seeds(seeds).half_width()
        < 1
        < noisy_seeds.with_seeds(seeds - 1).half_width()
    )
    assert remedy(few_examples, 0, 0.05, unfolded=1000).folds == 5
    assert remedy(few_examples, 0, 0.05, unfolded=400).examples == 240


def test_the_detectable_difference_is_found_about_four_times_in_five():
    size, generator = detectable(Plan(), 1, 0, 1000), np.random.default_rng(0)
    outcomes = [decided(generator.normal(-size, 1, 16))[0] for _ in range(300)]
    assert outcomes.count("better") / 300 == pytest.approx(0.8, abs=0.06)


def test_the_pilot_waits_for_the_slowest_learner_and_for_one_that_has_not_begun():
    fast, slow = (0.1 + 0.8 * np.exp(-np.arange(100) / pace) for pace in (2, 10))
    assert choose_length([fast], ERROR, 0.01).epochs < 30
    epochs, settled = choose_length([fast, slow], ERROR, 0.01)
    assert settled
    assert slow[epochs - 1] < 0.101 < slow[epochs // 2]
    assert choose_length([fast[:30], slow[:30]], ERROR, 0.01) == (30, False)
    assert not choose_length([[0.9] * 30], ERROR, 0.01, trivial=0.9).settled


def test_a_slow_but_steady_learner_has_not_settled():
    assert not choose_length([0.3 - 0.002 * np.arange(10)], ERROR, 0.01).settled
    noise = np.random.default_rng(0).normal(0.3, 0.002, (50, 10))
    assert sum(choose_length([curve], ERROR, 0.01).settled for curve in noise) >= 48


def test_a_baseline_outlasts_one_failed_run():
    scores = {"none": [0.3] * 8, "tuned": [0.2, None] + [0.2] * 6, "new": [0.25] * 8}
    found = race(scores, ERROR, [["none"], ["tuned"]])
    assert (found.baseline, found.challenger) == ("tuned", "new")
