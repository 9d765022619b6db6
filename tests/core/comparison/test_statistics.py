from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from dropworks.comparison import resampling
from dropworks.comparison.statistics import Sample, Spread, differences, gap, sampling_error, spread
from dropworks.tasks.classification import ERROR, LOSS


def of_terms(terms, groups=None):
    return Sample(range(len(terms)), terms.mean(1), resampling.of_terms(terms, groups))


def terms(seeds=6, examples=400):
    generator = np.random.default_rng(0)
    return generator.normal(size=(seeds, examples)) + generator.normal(size=examples)


def test_over_seeds_alone_intervals_and_tests_equal_scipys():
    ours, theirs = np.random.default_rng(0).normal(size=(2, 5))
    found = gap(Sample(range(5), ours), Sample(range(5), theirs)).difference(LOSS, 0)
    wanted = stats.ttest_rel(ours, theirs)
    assert found.p_value == pytest.approx(wanted.pvalue)
    assert (found.ci_low, found.ci_high) == pytest.approx(tuple(wanted.confidence_interval()))
    low, high = stats.binomtest(36, 360).proportion_ci(method="wilson")
    assert sampling_error(0.1, 360) == pytest.approx((high - low) / 2)


def test_the_interval_adds_the_parts_of_seeds_and_examples():
    table, seeds, examples = terms(), 6, 400
    residuals = table - table.mean(0) - table.mean(1, keepdims=True) + table.mean()
    noise = (residuals**2).sum() / ((seeds - 1) * (examples - 1) * seeds * examples)
    parts = [table.mean(1).var(ddof=1) / seeds, table.mean(0).var(ddof=1) / examples - noise]
    wanted = np.sqrt(stats.t.ppf(0.975, [seeds - 1, examples - 1]) ** 2 @ parts)
    assert spread(of_terms(table)).half_width() == pytest.approx(wanted)


@pytest.mark.parametrize("copies", [1, 4])
def test_the_bootstrap_agrees_with_the_closed_form_and_a_group_counts_once(copies):
    as_any = replace(LOSS, each=None, weighted=LOSS.resampled)
    groups = np.arange(400).repeat(copies)
    columns = [{"loss": row.repeat(copies), "group": groups} for row in terms()]
    wanted = spread(of_terms(terms())).half_width()
    for metric, tolerance in ((LOSS, 1e-9), (as_any, 0.15)):
        sample = Sample(range(6), terms().mean(1), resampling.of_predictions(metric, columns))
        assert spread(sample).half_width() == pytest.approx(wanted, rel=tolerance)


def test_folds_widen_the_examples_part_for_the_training_data_that_they_share():
    table = terms()
    table -= table.reshape(6, 5, 80).mean((0, 2)).repeat(80)
    folds = [[{"loss": part} for part in np.split(row, 5)] for row in table]
    found = spread(resampling.of_folds(LOSS, range(6), folds, train_examples=320))
    assert found.example_variance == pytest.approx(2.25 * spread(of_terms(table)).example_variance)


def test_runs_on_other_seeds_are_compared_unpaired():
    ours, theirs = np.array([1.0, 2, 4]), np.array([5.0, 6, 9, 7])
    found = gap(Sample([0, 1, 2], ours), Sample([5, 6, 7, 8], theirs))
    welch = stats.ttest_ind(ours, theirs, equal_var=False).statistic
    assert (found.paired, found.mean / found.seed_variance**0.5) == (False, pytest.approx(welch))


@pytest.mark.parametrize("seeds", [2, 3])
def test_errors_that_tie_by_chance_do_not_pass_as_certain(seeds):
    errors = np.random.default_rng(1).binomial(144, 0.02, (1000, 2, seeds)) / 144
    found = [gap(*(Sample(range(seeds), side, None, 1 / 144) for side in each)) for each in errors]
    assert np.mean([each.outcome(ERROR, 0) != "not_distinguishable" for each in found]) <= 0.05
    assert all(each.has_interval for each in found)


def test_holm_counts_configurations_that_gave_no_test():
    gaps = [Spread(-stats.t.isf(p / 2, 9), 10, 1) for p in (0.02, 0.01, 0.021)]
    *found, nothing = differences([*gaps, None], LOSS, 0)
    assert [each.p_adjusted for each in found] == pytest.approx([0.06, 0.04, 0.06])
    assert ([each.outcome == "better" for each in found], nothing) == ([False, True, False], None)
