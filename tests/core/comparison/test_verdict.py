from dataclasses import replace

import numpy as np
import pytest

from dropworks.comparison import ranking, samples
from dropworks.comparison.confirmation import Plan
from dropworks.comparison.grouping import group_runs
from dropworks.comparison.ranking import Question, compare
from dropworks.comparison.runs import Group
from dropworks.comparison.table import text
from dropworks.objective import Objective
from dropworks.predictions import Predictions
from dropworks.tasks import METRICS
from tests.core.comparison.simulated import group, predicting, run

LABELS = np.arange(600) % 3


def trained(samples, skill, seeds=range(4), labels=LABELS, bias=0, **options):
    def logits(seed):
        noise = np.random.default_rng([samples, seed]).normal(size=(len(labels), 3))
        return noise + skill * np.eye(3)[labels] + [bias, 0, 0]

    runs = [predicting(seed, logits(seed), labels, **options) for seed in seeds]
    return Group({"dropout.samples": samples}, runs, seeds)


@pytest.mark.parametrize("name", [name for name in METRICS if name != "ece"])
def test_one_metric_ranks_and_decides_over_seeds_and_examples(name):
    fresh = trained(8, 2.5, range(10, 14)), trained(1, 1, range(10, 14))
    groups = [trained(1, 1), trained(8, 2.5, seconds=2.0)]
    found = compare(groups, Question(Objective(f"val_{name}"), plan=Plan()), confirmation=fresh)
    verdict, kept = found.verdict, [each.summary.values[f"val_{name}"] for each in groups[1].runs]
    assert verdict.sentence.startswith("Use samples=8. It is better than the baseline, samples=1")
    assert f"its test {name.replace('_', ' ')} differs" in verdict.sentence
    assert "99.5% interval" in verdict.sentence
    assert "2.00 times as long" in verdict.sentence
    assert verdict.confirmation.difference.covers == found.items[0].covers == "seeds and examples"
    assert found.items[0].mean == pytest.approx(np.mean(kept))
    best = kept.index(min(kept, key=METRICS[name].cost))
    assert verdict.recommended.experiment_id == groups[1].runs[best].id


@pytest.mark.parametrize("objective", ["val_error", "val_ece"])
def test_models_that_always_give_the_commonest_class_get_no_verdict(objective):
    uneven = {"labels": (np.arange(600) < 30).astype(int), "bias": 20}
    found = compare(
        [trained(1, 0, **uneven), trained(8, 0, **uneven)], Question(Objective(objective))
    )
    assert (found.verdict.outcome, found.verdict.recommended) == ("undecided", None)
    assert "ignores the input. That has a validation error of 5.00%" in found.verdict.sentence
    assert "±0.00" not in text(found)


@pytest.mark.parametrize(("seconds", "use"), [(0.5, "samples=8"), (0.95, "samples=1")])
def test_of_two_equivalents_the_clearly_cheaper_is_recommended(seconds, use):
    verdict = compare([trained(1, 9), trained(8, 9, seconds=seconds)], Question()).verdict
    assert (verdict.outcome, verdict.recommended.label) == ("equivalent", use)


def test_an_open_verdict_names_a_remedy_ties_worse_rows_and_short_training():
    errors = np.array([[0.9, 0.301], [0.9, 0.322], [0.9, 0.343]])
    near = errors + np.array([[0.011], [-0.012], [0.016]])
    groups = [group(1, errors), group(2, near), group(4, near), group(8, errors + 0.3)]
    sentence = compare(groups, Question()).verdict.sentence
    assert sentence.startswith("Use the baseline, samples=1, for now.")
    assert "more seeds for each would settle it" in sentence
    assert "samples=2 ties with samples=4" in sentence
    assert "samples=8 is worse than the baseline" in sentence
    assert "validation was still improving" in sentence
    assert "over seeds only" in sentence


def test_damaged_predictions_leave_an_interval_over_seeds_that_says_so():
    ours = trained(8, 2)
    runs = [replace(ours.runs[0], predictions=Predictions.from_bytes(b"")), *ours.runs[1:]]
    found = compare([trained(1, 1), replace(ours, runs=runs)], Question())
    assert found.items[0].difference.covers == "seeds"
    assert "starting with samples=8, cover seeds only" in text(found)


def test_the_bootstrap_is_bounded_for_a_run_and_for_the_table(monkeypatch):
    def coverage(objective):
        found = compare([trained(n, n) for n in (1, 2, 3)], Question(Objective(objective)))
        return [row.covers == "seeds and examples" for row in found.items], text(found)

    monkeypatch.setattr(ranking, "_MOST_RESAMPLED", 4 * len(LABELS))
    assert coverage("val_auc")[0] == [True, False, True]
    monkeypatch.setattr(samples, "_MOST_RESAMPLED", len(LABELS))
    covered, shown = coverage("val_auc")
    assert (covered, "seeds only" in shown) == ([False] * 3, True)
    assert (coverage("val_f1")[0], coverage("val_error")[0]) == ([True, False, True], [True] * 3)


def test_any_runs_are_cross_validated_only_if_every_seed_has_every_fold():
    def runs(fold):
        params = {"dataset.folds": 2, "dataset.fold": fold}
        return trained(1, 1, fold=fold, first=600 * fold, params=params, data=f"{fold}a{fold}").runs

    [whole] = group_runs([*runs(0), *runs(1)])
    assert (whole.folds, len(whole.counted), whole.standing) == (2, 8, "complete")
    [partial] = group_runs([*runs(0), *runs(1)[:1]])
    assert (partial.folds, len(partial.counted), partial.standing) == (1, 4, "complete")
    assert partial.left_out[0].reason.startswith("Only fold 0 counts")


def test_a_seed_counts_once_all_its_folds_have_succeeded():
    def folded(samples, skill):
        parts = [trained(samples, skill, fold=fold, first=600 * fold).runs for fold in range(2)]
        return Group({"dropout.samples": samples}, parts[0] + parts[1][:3], range(4), folds=2)

    fresh = folded(8, 3), folded(1, 1)
    verdict = compare([trained(1, 1), trained(8, 3)], Question(), confirmation=fresh).verdict
    assert (verdict.outcome, verdict.confirmation.difference.n) == ("better", 3)
    assert "every fold" in fresh[0].left_out[0].reason


def test_a_configuration_that_lost_the_race_cannot_win_by_one_lucky_seed():
    lost = replace(group(2, [0.0]), eliminated=True)
    found = compare([group(1, [0.3, 0.31]), lost, group(8, [0.2, 0.22])], Question())
    assert (found.verdict.challenger, found.items[-1].standing) == ("samples=8", "eliminated")


def test_labels_show_what_a_setting_implies():
    base = {"model.name": "cnn8", "dataset.name": "cifar10"}
    groups = [group(n, [0.1], params=base | {"dropout.samples": n}) for n in (1, 8)]
    labels = [row.label for row in compare(groups, Question()).items]
    assert labels == ["samples=1 views=false", "samples=8 views=true"]


def test_any_runs_compare_across_seeds_and_cpu_counts():
    runs = [
        run(seed, 0.3 + seed / 97, params={"resources.cpus_per_worker": seed}) for seed in (1, 2)
    ]
    runs += [run(seed, seed / 97, params={"optimizer.lr_schedule": "cosine"}) for seed in (5, 6)]
    best, baseline = compare(group_runs(runs), Question()).items
    assert (best.standing, best.difference.paired, baseline.n) == ("complete", False, 2)
    assert baseline.label == "optimizer.lr_schedule.kind=constant"
