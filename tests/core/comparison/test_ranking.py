import json
import subprocess
import sys

import numpy as np
import pytest

from dropworks.comparison.grouping import group_runs
from dropworks.comparison.ranking import Question, compare
from dropworks.comparison.table import text
from dropworks.objective import Objective
from tests.core.comparison.simulated import group, run

BASELINE = group(1, [0.30, 0.32, 0.34])
GOOD = group(8, [0.20, 0.221, 0.239])


def ranked(*groups, **question):
    return compare([BASELINE, *groups], Question(**question))


def order(comparison):
    return [row.params["dropout.samples"] for row in comparison.items]


def test_ranking_ignores_the_test_error():
    comparison = ranked(group(2, [0.2] * 3, [0.9] * 3), group(4, [0.25] * 3, [0.0] * 3))
    assert order(comparison) == [2, 4, 1]
    assert comparison.items[0].test_error.mean == pytest.approx(0.9)


def test_the_baseline_wins_a_tie():
    assert order(ranked(group(2, [0.34, 0.32, 0.30]))) == [1, 2]


def test_a_failed_seed_is_shown_and_ranks_its_configuration_after_complete_ones():
    comparison = ranked(group(2, [0.01, run(1, 0.0, status="failed"), 0.03]), GOOD)
    row = comparison.items[-1]
    assert order(comparison) == [8, 1, 2]
    assert (row.n, row.mean, row.standing) == (2, pytest.approx(0.02), "incomplete")
    assert (row.difference.n, row.difference.mean) == (2, pytest.approx(-0.30))
    assert "samples=2, seed 1, failed: The loss diverged in epoch 2." in text(comparison)
    assert comparison.verdict.challenger == "samples=8"


@pytest.mark.parametrize("status", ["failed", "pruned", "cancelled"])
def test_a_run_that_led_and_then_stopped_never_wins(status):
    comparison = ranked(group(2, [0.0] * 3, status=status), curves=True)
    assert order(comparison) == [1, 2]
    assert (comparison.items[1].n, comparison.items[1].mean) == (0, None)
    assert (comparison.verdict.outcome, comparison.verdict.challenger) == ("undecided", None)
    json.dumps(comparison.model_dump(), allow_nan=False)


def test_one_seed_gives_no_interval_and_no_verdict():
    comparison = compare([group(1, [0.3]), group(8, [0.1])], Question(curves=True))
    best = comparison.items[0]
    assert (best.ci_low, best.difference.ci_low, best.difference.p_value) == (None, None, None)
    assert best.curves.metrics["val_error"].low is None
    assert "one seed gives no interval" in comparison.verdict.sentence


@pytest.mark.parametrize(
    ("tests", "outcome"),
    [
        ([0.1, 0.11, 0.12], "better"),
        ([0.3, 0.31, 0.32], "worse"),
        ([0.1, 0.3, 0.2], "not_distinguishable"),
    ],
)
def test_the_verdict_follows_the_confirmation_and_the_ranking_does_not(tests, outcome):
    fresh = group(8, [0.9] * 3, tests), group(1, [0.0] * 3, [0.2, 0.21, 0.22])
    comparison = compare([BASELINE, GOOD], Question(), confirmation=fresh)
    assert comparison.verdict.outcome == outcome
    assert f" is {outcome.replace('_', ' ')}" in comparison.verdict.sentence
    assert comparison.verdict.recommended.label == f"samples={1 if outcome == 'worse' else 8}"
    assert comparison.items == ranked(GOOD).items


def test_a_challenger_that_fails_a_confirmation_run_is_not_called_better():
    challenger = group(8, [0.1, 0.1, 0.1, run(3, 0.1, status="failed")], [0.1] * 4)
    fresh = challenger, group(1, [0.3] * 4, [0.3] * 4)
    assert compare([BASELINE, GOOD], Question(), confirmation=fresh).verdict.outcome == "undecided"


def test_there_is_no_verdict_while_runs_wait():
    assert ranked(GOOD, group(2, [[]] * 3, status="queued")).verdict.outcome == "pending"


def test_ranking_on_the_test_split_is_descriptive():
    on_test = {"params": {"dataset.validation": "test"}}
    groups = [group(1, [0.3, 0.31], **on_test), group(8, [0.1, 0.11], **on_test)]
    assert compare(groups, Question()).verdict.outcome == "descriptive"


def test_the_objective_can_be_the_mean_of_the_last_epochs():
    groups = [group(1, [[0.9, 0.2, 0.2]]), group(2, [[0.9, 0.5, 0.1]])]
    assert order(compare(groups, Question())) == [2, 1]
    rows = compare(groups, Question(Objective("val_loss", last_epochs=2))).items
    assert [row.mean for row in rows] == pytest.approx([0.6, 0.9])


def test_time_to_the_target_and_time_per_step():
    slow = group(1, [[0.5, 0.4, 0.3, 0.2]] * 2)
    fast = group(8, [[0.3, 0.1, 0.1, 0.1], [0.2, 0.2, 0.1, 0.1]], seconds=1.5)
    best, baseline = compare([slow, fast], Question()).items
    assert (best.epochs_to_target, best.seconds_to_target) == (2, 3.0)
    assert (baseline.epochs_to_target, baseline.seconds_to_target) == (4, 4.0)
    assert best.relative_step_time == pytest.approx(1.5)
    assert compare([slow, fast], Question(target_error=0.15)).items[1].epochs_to_target is None


def test_with_keep_best_the_baselines_mean_curve_reaches_the_default_target():
    def kept(seed, errors):
        found = run(seed, errors, params={"training.keep": "best"})
        found.summary.values["val_error"] = min(errors)
        return found

    found = compare([group(1, [kept(0, [0.5, 0.1, 0.4]), kept(1, [0.5, 0.3, 0.2])])], Question())
    assert (found.target_error, found.items[0].epochs_to_target) == (pytest.approx(0.2), 2)


def test_a_mean_of_the_last_epochs_counts_also_where_the_best_epoch_is_kept():
    kept = run(0, [0.5, 0.1, 0.4], params={"training.keep": "best"})
    kept.summary.values["val_error"] = 0.1
    assert kept.score(Objective()) == 0.1
    assert kept.score(Objective(last_epochs=2)) == pytest.approx(0.25)


def test_long_curves_are_thinned_and_keep_their_ends():
    errors = np.linspace(0.9, 0.1, 2000)
    curves = compare([group(1, [errors, errors + 0.02])], Question(curves=True)).items[0].curves
    band = curves.metrics["val_error"]
    assert (len(curves.epochs), curves.epochs[0], curves.epochs[-1]) == (200, 1, 2000)
    assert curves.seconds[-1] == 2000
    assert (band.mean[-1], band.high[-1]) == pytest.approx((0.11, 0.11 + 0.12706), abs=1e-4)


def test_any_runs_are_grouped_by_what_they_train_and_a_repeated_seed_counts_once():
    malicious = {"dropout.method": "malicious"}
    runs = [
        run(0, 0.3, params={"name": "first", "priority": 3}),
        run(0, 0.2, params=malicious),
        run(0, 0.2, params=malicious | {"dropout.omega": 0.5}),
        run(1, 0.4, params={"name": "second"}),
        run(1, 0.4),
    ]
    rows = compare(group_runs(runs), Question()).items
    assert sorted((row.label, row.n, row.standing) for row in rows) == [
        ("first, second: method=standard", 2, "complete"),
        ("method=malicious", 1, "complete"),
        ("method=malicious omega=0.5", 1, "complete"),
    ]
    assert "repeats a seed" in rows[-1].left_out[0].reason


def test_data_that_changed_under_its_name_is_not_compared():
    comparison = ranked(group(8, [0.1] * 3, data="b"), group(2, [0.4, 0.4, run(2, 0.0, data="b")]))
    _, other, mixed = comparison.items
    assert (other.same_data, other.difference, other.epochs_to_target) == (False, None, None)
    assert (mixed.n, mixed.standing) == (2, "incomplete")
    assert comparison.verdict.outcome == "undecided"


@pytest.mark.parametrize(
    ("params", "data", "compared"),
    [
        ({"dataset.train_limit": 500}, "baa", True),
        ({"dataset.train_limit": 500}, "bba", False),
        ({"dataset.test_limit": 50}, "aab", True),
        ({"dataset.image_size": 16}, "aaa", True),
        ({"dataset.image_size": 16}, "bbb", False),
        ({"dataset.augment.flip": True}, "baa", False),
        ({"dataset.name": "mnist", "dataset.train_limit": 500}, "baa", False),
    ],
)
def test_a_difference_needs_equal_held_out_examples_and_the_training_data_asked_for(
    params, data, compared
):
    rows = ranked(group(2, [0.5] * 3, data=data, params=params)).items
    assert (rows[1].difference is not None) == compared


@pytest.mark.parametrize(
    ("fresh_data", "outcome"), [("aa", "better"), ("bb", "undecided"), ("ab", "undecided")]
)
def test_a_confirmation_gives_no_verdict_across_a_change_of_the_data(fresh_data, outcome):
    challenger = group(8, [0.1] * 3, [0.10, 0.11, 0.12], data=fresh_data[0])
    baseline = group(1, [0.3] * 3, [0.3] * 3, data=fresh_data[1])
    searched = [group(1, [0.3] * 3), group(8, [0.1] * 3)]
    verdict = compare(searched, Question(), confirmation=(challenger, baseline)).verdict
    assert verdict.outcome == outcome
    assert ("the data changed" in verdict.sentence) == (outcome == "undecided")


def test_runs_of_different_recipes_are_neither_pooled_nor_paired():
    runs = [run(seed, 0.3, recipe="1") for seed in (0, 1)] + [run(seed, 0.1) for seed in (0, 1, 2)]
    comparison = compare(group_runs(runs), Question())
    rows = [(row.label, row.n, row.not_comparable) for row in comparison.items]
    assert rows == [("recipe=1", 2, None), ("recipe=2", 3, "other recipe")]
    assert comparison.verdict.outcome == "undecided"
    mixed = ranked(group(2, [0.4, 0.4, run(2, 0.0, recipe="1+2")])).items[1]
    assert (mixed.n, mixed.mean) == (2, pytest.approx(0.4))
    assert "recipe 1+2" in mixed.left_out[0].reason


def test_a_precision_that_came_out_differently_by_node_is_shown():
    comparison = ranked(group(2, [0.4, 0.4, run(2, 0.4, precision="bfloat16")]))
    assert comparison.items[1].precisions == ["bfloat16", "float32"]
    assert "bfloat16 for samples=2; float32 for samples=1, samples=2" in comparison.notes[-1]
    assert "precision" not in " ".join(ranked(group(2, [0.4] * 3)).notes)


def test_runs_without_a_validation_split_are_not_ranked():
    comparison = compare([group(1, [np.nan] * 2), group(2, [np.nan] * 2)], Question(curves=True))
    assert "without a validation split" in comparison.verdict.sentence
    json.dumps(comparison.model_dump(), allow_nan=False)


def test_reading_a_comparison_needs_no_scipy():
    code = "import sys, dropworks.comparison.table; sys.exit('scipy' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
