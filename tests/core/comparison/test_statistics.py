import numpy as np
import pytest
from scipy import stats

from dropworks.comparison.ranking import Question, compare
from dropworks.comparison.statistics import estimate, holm, paired, sampling_error
from dropworks.comparison.verdict import best_challenger
from tests.core.comparison.simulated import group


def test_intervals_and_tests_equal_scipys():
    ours, theirs = np.random.default_rng(0).normal(size=(2, 5))
    found, wanted = (
        paired(dict(enumerate(ours)), dict(enumerate(theirs))),
        stats.ttest_rel(ours, theirs),
    )
    assert found.p_value == pytest.approx(wanted.pvalue)
    assert (found.ci_low, found.ci_high) == pytest.approx(tuple(wanted.confidence_interval()))
    low, high = stats.binomtest(36, 360).proportion_ci(method="wilson")
    assert sampling_error(0.1, 360) == pytest.approx((high - low) / 2)


@pytest.mark.parametrize("seeds", [2, 3, 10])
def test_intervals_cover_the_truth_95_times_in_100(seeds):
    generator, means, gaps = np.random.default_rng(seeds), [], []
    for _ in range(2000):
        shared = generator.normal(0, 0.02, seeds)
        ours, theirs = generator.normal([[0.25], [0.3]], 0.01, (2, seeds)) + shared
        mean, gap = estimate(list(ours)), paired(dict(enumerate(ours)), dict(enumerate(theirs)))
        means.append(mean.ci_low <= 0.25 <= mean.ci_high)
        gaps.append(gap.ci_low <= -0.05 <= gap.ci_high)
    assert (np.mean(means), np.mean(gaps)) == pytest.approx((0.95, 0.95), abs=0.015)


@pytest.mark.parametrize("seeds", [2, 3])
def test_errors_that_tie_by_chance_do_not_pass_as_certain(seeds):
    errors = np.random.default_rng(1).binomial(144, 0.02, (2000, 2, seeds)) / 144
    found = [paired(dict(enumerate(a)), dict(enumerate(b)), 1 / 144) for a, b in errors]
    assert np.mean([each.outcome != "not_distinguishable" for each in found]) <= 0.05
    assert all(each.ci_low < each.ci_high for each in found)


def test_without_any_spread_only_the_signs_count():
    assert paired({0: 1.0, 1: 2.0}, {0: 1.0, 1: 2.0}).p_value == 1
    assert paired({0: 1.0, 1: 2.0, 2: 3.0}, {0: 2.0, 1: 3.0, 2: 4.0}).p_value == 0.25


def test_holm_counts_configurations_that_gave_no_test():
    found = [paired({0: 0.0, 1: 0.0}, {0: 1.0, 1: 2.0}) for _ in range(3)]
    for each, p_value in zip(found, [0.02, 0.01, 0.021], strict=True):
        each.p_value = p_value
    holm([*found, None])
    assert [each.p_adjusted for each in found] == pytest.approx([0.06, 0.04, 0.06])
    assert [each.outcome == "better" for each in found] == [False, True, False]


def simulated_verdicts(generator, gain):
    """A baseline and 20 others on 3 seeds. The luck of a seed carries over to its test error."""

    def trained(samples):
        truth = 0.3 - gain * (samples == 5) + generator.normal(0, 0.01, 3)
        return group(samples, truth + generator.normal(0, 0.003, 3), truth)

    groups = [trained(samples) for samples in range(1, 22)]
    unconfirmed = compare(groups, Question())
    best = best_challenger(unconfirmed.items)
    fresh = trained(best.params["dropout.samples"]), trained(1)
    confirmed = compare([groups[0], groups[1]], Question(), confirmation=fresh)
    return best.difference.ci_high < 0, unconfirmed.verdict.outcome, confirmed.verdict.outcome


def test_the_best_of_20_equal_configurations_is_rarely_called_better():
    generator = np.random.default_rng(2)
    naive, unconfirmed, confirmed = zip(
        *(simulated_verdicts(generator, 0) for _ in range(300)), strict=True
    )
    assert np.mean(naive) > 0.08
    assert unconfirmed.count("better") <= 15
    assert confirmed.count("better") <= 15


def test_a_real_gain_is_confirmed():
    generator = np.random.default_rng(3)
    assert [simulated_verdicts(generator, 0.08)[2] for _ in range(20)].count("better") >= 18
