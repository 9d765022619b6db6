"""The answer in plain words, and the small print."""

from collections import defaultdict
from collections.abc import Sequence

from dropworks.comparison.results import Confirmation, Difference, Estimate, Mismatch, Row, Verdict
from dropworks.comparison.runs import Group
from dropworks.comparison.statistics import estimate, paired, sampling_error
from dropworks.comparison.table import signed
from dropworks.objective import VERDICT_FIELD
from dropworks.spec.configuration import label
from dropworks.tasks import metric_of

_RELATIONS = {
    "better": "better than",
    "worse": "worse than",
    "not_distinguishable": "not distinguishable from",
}
_MISMATCHES = {
    "other data": "the data changed during the sweep, or the two have different test examples",
    "other recipe": "they were not all trained by the same version of the recipe",
}


def best_challenger(ranked: Sequence[Row]) -> Row | None:
    able = (row for row in ranked if row.standing == "complete" and row.same_data and row.n)
    return next((row for row in able if not row.is_baseline), None)


def on_test(group: Group) -> tuple[Estimate, float | None]:
    """A group's test error over seeds, and the test split's own sampling error."""
    found = estimate(list(group.test_scores.values()), _resolution(group))
    if found.mean is None:
        return found, None
    return found, sampling_error(found.mean, round(1 / _resolution(group)))


def confirmation_mismatch(
    searched: Sequence[Group], challenger: Group, baseline: Group
) -> Mismatch | None:
    """The fresh runs must pair with each other, and see the data that the search saw."""
    originals = [(baseline, searched[0])]
    originals += [(challenger, each) for each in searched[1:] if each.params == challenger.params]
    for again, original in originals:
        if again.finished and original.finished and again.example.data != original.example.data:
            return "other data"
    return challenger.mismatch(baseline, "test")


def judge(
    ranked: Sequence[Row],
    objective: str,
    fresh: tuple[Group, Group] | None,
    *,
    mismatch: Mismatch | None,
    descriptive: bool,
    pending: bool,
) -> Verdict:
    best = best_challenger(ranked)
    name = label(fresh[0].params) if fresh else best and best.label
    confirmation = fresh and _confirm(*fresh, pairable=mismatch is None)

    def verdict(outcome: str, sentence: str) -> Verdict:
        said = {"outcome": outcome, "sentence": sentence}
        return Verdict.model_validate(said | {"challenger": name, "confirmation": confirmation})

    if pending or any(row.standing == "running" for row in ranked):
        doing = f"{name} and the baseline run again on fresh seeds" if fresh else "runs are to come"
        return verdict("pending", f"No verdict yet: {doing}.")
    if fresh and confirmation:
        if mismatch:
            reason = f"{_MISMATCHES[mismatch]}. Run the sweep again"
            return verdict("undecided", f"No verdict on {name} and the baseline: {reason}.")
        if fresh[0].standing != "complete":
            return verdict("undecided", f"No verdict: {name} did not finish its confirmation runs.")
        difference, measure = confirmation.difference, VERDICT_FIELD
        basis = "fresh seeds"
    elif best is None:
        reason = "no configuration but the baseline finished all its seeds on the same data"
        if len(ranked) == 1:
            reason = "there is only one configuration"
        elif any(row.not_comparable == "other recipe" for row in ranked):
            reason = f"the runs can't be paired, since {_MISMATCHES['other recipe']}"
        elif any(row.standing == "complete" and not row.n for row in ranked):
            reason = "runs without a validation split cannot be ranked"
        return verdict("undecided", f"No verdict: {reason}.")
    elif descriptive:
        sentence = (
            f"{ranked[0].label} ranks first, but on the test split, so nothing can confirm it"
        )
        return verdict("descriptive", f"Descriptive only: {sentence}.")
    else:
        difference, measure = best.difference, objective
        basis = "seeds, without confirmation runs"
    if difference is None or difference.outcome is None:
        reason = (
            "one seed gives no interval" if difference else "it shares no seed with the baseline"
        )
        return verdict("undecided", f"No verdict on {name}: {reason}. Run both on several seeds.")
    relation = f"{name} is {_RELATIONS[difference.outcome]} the baseline"
    evidence = f"{_figures(difference, measure)} on {difference.n} {basis}"
    return verdict(difference.outcome, f"{relation}: {evidence}.")


def notes(rows: Sequence[Row], last_epochs: int) -> list[str]:
    found = ["Intervals are 95% and cover the variation over seeds only, on one split of the data."]
    if last_epochs > 1:
        found.append(
            f"A run's score is the mean of its last {last_epochs} epochs, or of all it has."
        )
    baseline = next(row for row in rows if row.is_baseline)
    if baseline.test_sampling_error is not None:
        size = f"±{baseline.test_sampling_error * 100:.2f} points"
        found.append(f"The test split's own sampling error is {size} on the baseline's error.")
    if len(rows) > 2:
        found.append(
            f"Differences are paired by seed. p is corrected for {len(rows) - 1} comparisons "
            "(Holm); their intervals are not."
        )
    found.append("Times compare only as far as the runs had their machines to themselves.")
    if not all(row.same_data for row in rows):
        found.append(
            "Configurations that saw other data than the baseline, or were trained by another "
            "version of the recipe, are not compared with it."
        )
    return found


def precision_notes(searched: Sequence[Group], fresh: Sequence[Group]) -> list[str]:
    """Say where `precision: auto` came out differently, as it can from node to node."""
    chosen: dict[str, list[str]] = defaultdict(list)
    for group in (*searched, *fresh):
        if group.finished and group.example.spec.training.precision != "float32":
            for precision in group.precisions:
                chosen[precision].append(label(group.params))
    if len(chosen) < 2:
        return []
    uses = [f"{name} for {', '.join(dict.fromkeys(chosen[name]))}" for name in sorted(chosen)]
    return [f"The runs differ in precision, which training.precision can set: {'; '.join(uses)}."]


def _confirm(challenger: Group, baseline: Group, *, pairable: bool) -> Confirmation:
    difference = paired(challenger.test_scores, baseline.test_scores, _resolution(baseline))
    reference, test_sampling_error = on_test(baseline)
    return Confirmation(
        challenger=on_test(challenger)[0],
        baseline=reference,
        difference=difference if pairable else None,
        test_sampling_error=test_sampling_error,
        experiment_ids=[run.id for run in (*challenger.runs, *baseline.runs)],
    )


def _figures(difference: Difference, measure: str) -> str:
    mean, low, high = (
        signed(value, measure) for value in (difference.mean, difference.ci_low, difference.ci_high)
    )
    name = measure.replace("val_", "validation ").replace("_", " ")
    unit = " points" if metric_of(measure).unit == "fraction" else ""
    p = "p" if difference.p_adjusted == difference.p_value else "corrected p"
    return (
        f"its {name} differs by {mean}{unit} "
        f"(95% interval {low} to {high}, {p} = {difference.p_adjusted:.2g})"
    )


def _resolution(group: Group) -> float:
    return max((1 / summary.test_examples for summary in group.summaries.values()), default=0)
