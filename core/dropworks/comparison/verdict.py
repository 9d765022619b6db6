"""The answer in plain words."""

from collections.abc import Sequence
from dataclasses import dataclass

from dropworks.comparison.results import (
    Confirmation,
    Difference,
    Estimate,
    Mismatch,
    Remedy,
    Row,
    Verdict,
)
from dropworks.comparison.statistics import ALPHA
from dropworks.messages import counted, listed
from dropworks.objective import Objective
from dropworks.schemas import Recommendation
from dropworks.tasks import spoken
from dropworks.tasks.base import Scale

_RELATIONS = {
    "better": "better than",
    "worse": "worse than",
    "equivalent": "equivalent to",
    "not_distinguishable": "not distinguishable from",
}
_MISMATCHES = {
    "other data": "the data changed during the sweep, or the two have different test examples",
    "other recipe": "they were not all trained by the same version of the recipe",
}
_NOISE_IN_TIME = 0.1
_NAMED_ROWS = 3


@dataclass(frozen=True)
class Learning:
    """The two sides beside the prediction that ignores the input."""

    scale: Scale
    field: str
    trivial: float
    sides: Sequence[Estimate]

    @property
    def is_shown(self) -> bool:
        """Whether either side's whole interval is better than the trivial score."""
        cost = self.scale.cost
        return any(
            max(cost(side.ci_low), cost(side.ci_high)) < cost(self.trivial)
            for side in self.sides
            if side.ci_low is not None and side.ci_high is not None
        )


@dataclass(frozen=True)
class Case:
    """All that a verdict rests on."""

    rows: Sequence[Row]
    """Best first."""
    scale: Scale
    field: str
    """What decides, such as `test_error`."""
    margin: float
    challenger: Row | None
    learning: Learning | None = None
    remedy: Remedy | None = None
    confirmation: Confirmation | None = None
    mismatch: Mismatch | None = None
    """Why the confirmation's runs can't be paired."""
    challenger_failed: bool = False
    descriptive: bool = False
    pending: bool = False
    planned: Objective | None = None
    """The objective that chose the runs, if another one is asked about afterwards."""

    @property
    def baseline(self) -> Row:
        return next(row for row in self.rows if row.is_baseline)

    @property
    def difference(self) -> Difference | None:
        decides = self.confirmation or self.challenger
        return decides.difference if decides else None

    @property
    def alpha(self) -> float:
        """What the best of the table's differences has to meet."""
        return ALPHA / max(len(self.rows) - 1, 1)


def best_challenger(ranked: Sequence[Row]) -> Row | None:
    able = (row for row in ranked if row.standing == "complete" and row.same_data and row.n)
    return next((row for row in able if not row.is_baseline), None)


def judge(case: Case) -> Verdict:
    challenger, difference = case.challenger, case.difference

    def verdict(outcome: str, sentence: str, use: Row | None = None) -> Verdict:
        recommended = use and Recommendation(
            label=use.label, params=use.params, experiment_id=use.best_experiment_id
        )
        return Verdict.model_validate(
            {
                "outcome": outcome,
                "sentence": sentence + _afterwards(case.planned),
                "challenger": challenger and challenger.label,
                "confirmation": case.confirmation,
                "recommended": recommended,
                "remedy": case.remedy if outcome == "not_distinguishable" else None,
            }
        )

    if case.pending:
        doing = "runs are to come"
        if challenger and case.confirmation:
            doing = f"{challenger.label} and the baseline run again on fresh seeds"
        return verdict("pending", f"No verdict yet: {doing}.")
    if challenger is None:
        return verdict("undecided", f"No verdict: {_why_no_challenger(case.rows)}.")
    if case.descriptive:
        first = case.rows[0]
        sentence = f"{first.label} ranks first, but on the test split, so nothing can confirm it"
        return verdict("descriptive", f"Descriptive only: {sentence}.{_ties(case, first)}", first)
    obstacle = _obstacle(case)
    if obstacle or difference is None or difference.outcome is None:
        sides = f"{challenger.label} and the baseline, {case.baseline.label}"
        return verdict("undecided", f"No verdict on {sides}: {obstacle}.")
    use = _choice(case, challenger, difference)
    parts = (
        _answer(case, challenger, difference, use),
        _time(case, challenger),
        _settling(case, difference),
        _ties(case, challenger),
        _in_the_table(case, challenger, difference),
        _length(case, challenger),
    )
    return verdict(difference.outcome, "".join(parts), use)


def advice(use: Row, outcome: str) -> str:
    """The words that a verdict opens with."""
    is_open = outcome == "not_distinguishable"
    if use.is_baseline:
        return f"Use the baseline, {use.label}" + ", for now" * is_open
    return f"Use {use.label}" + " for now" * is_open


def _why_no_challenger(rows: Sequence[Row]) -> str:
    others = [row for row in rows if not row.is_baseline]
    if not others:
        return "there is only one configuration"
    if any(row.not_comparable == "other recipe" for row in others):
        return f"the runs can't be paired, since {_MISMATCHES['other recipe']}"
    if any(row.standing == "complete" and not row.n for row in rows):
        return "runs without a validation split, or without this metric, cannot be ranked"
    if all(row.standing == "pruned" for row in others):
        return "every configuration but the baseline was pruned"
    if all(row.not_comparable for row in others):
        return "every other configuration saw other data than the baseline"
    return "each configuration but the baseline was pruned, lost a run or saw other data"


def _obstacle(case: Case) -> str | None:
    difference, learning = case.difference, case.learning
    if case.mismatch:
        return f"{_MISMATCHES[case.mismatch]}. Run the sweep again"
    if case.challenger_failed:
        return "one of the challenger's confirmation runs failed"
    if difference is None:
        return "they share no finished seed. Run both on several seeds"
    if difference.n < 2:
        return "one seed gives no interval. Run both on several seeds"
    if learning and not learning.is_shown:
        scores = " and ".join(learning.scale.format(side.mean or 0) for side in learning.sides)
        return (
            f"by its interval, neither beats a prediction that ignores the input. That has a "
            f"{spoken(learning.field)} of {learning.scale.format(learning.trivial)}, and "
            f"they have {scores}. Train for longer, add seeds or data, or with uneven classes use "
            "a balanced metric and class weights"
        )
    if difference.outcome is None:
        return "every seed gave the same difference, so there is no interval. Check the seeding"
    return None


def _choice(case: Case, challenger: Row, difference: Difference) -> Row:
    """The baseline is what the user would do anyway, so the challenger needs a reason."""
    if difference.outcome == "equivalent":
        preferred = (_time_ratio(case, challenger) or 1) < 1 - _NOISE_IN_TIME
    elif difference.outcome == "not_distinguishable":
        leader = next(row for row in case.rows if row.is_baseline or row is challenger)
        preferred = leader is challenger and case.scale.cost(difference.mean or 0) < 0
    else:
        preferred = difference.outcome == "better"
    return challenger if preferred else case.baseline


def _answer(case: Case, challenger: Row, difference: Difference, use: Row) -> str:
    assert difference.outcome
    relation = _RELATIONS[difference.outcome]
    if use is challenger:
        claim = f"It is {relation} the baseline, {case.baseline.label}"
    else:
        claim = f"The challenger, {challenger.label}, is {relation} it"
    figures = difference.mean, difference.ci_low, difference.ci_high
    mean, low, high = (case.scale.format_difference(value or 0) for value in figures)
    details = f"{difference.percent} interval {low} to {high}, over {difference.covers}"
    details += " only" * (difference.covers == "seeds")
    if difference.outcome == "equivalent":
        details += f", within the margin of ±{case.scale.format_width(case.margin)}"
    elif difference.p_adjusted != difference.p_value:
        details += f", corrected p = {difference.p_adjusted:.2g}"
    seeds = "fresh seeds" if case.confirmation else "seeds, without confirmation runs"
    evidence = f"its {spoken(case.field)} differs by {mean}{case.scale.points} ({details})"
    return f"{advice(use, difference.outcome)}. {claim}: {evidence} on {difference.n} {seeds}."


def _time_ratio(case: Case, challenger: Row) -> float | None:
    ours, theirs = challenger.seconds, case.baseline.seconds
    return ours / theirs if ours and theirs else None


def _time(case: Case, challenger: Row) -> str:
    if (ratio := _time_ratio(case, challenger)) is None:
        return ""
    if abs(ratio - 1) <= _NOISE_IN_TIME:
        return " Both take about as long to train."
    return f" The challenger takes {ratio:.2f} times as long as the baseline to train."


def _settling(case: Case, difference: Difference) -> str:
    remedy = case.remedy
    if remedy is None or difference.outcome != "not_distinguishable":
        return ""
    if remedy.seeds:
        how = f", as extend with confirmation={remedy.seeds} runs" * bool(case.confirmation)
        return f" About {counted(remedy.seeds, 'more seed')} for each would settle it{how}."
    if remedy.folds:
        return (
            f" More seeds won't settle it, but cross-validation with {remedy.folds} folds should."
        )
    if remedy.examples:
        return (
            f" More seeds won't settle it: that takes about {remedy.examples:,} held-out examples."
        )
    return " Settling it would take over a hundred seeds, or a wider margin."


def _ties(case: Case, row: Row) -> str:
    tied = [
        other
        for other in case.rows
        if other is not row
        and other.standing == "complete"
        and other.same_data
        and (case.descriptive or not other.is_baseline)
        and other.mean is not None
        and case.scale.format(other.mean) == case.scale.format(row.mean or 0)
    ]
    return f" In the table, {row.label} ties with {_listed(tied)}." if tied else ""


def _in_the_table(case: Case, challenger: Row, difference: Difference) -> str:
    """The table's own findings, which the verdict must not seem to deny."""
    said = ""
    for outcome in ("better", "worse"):
        rows = [row for row in case.rows if row.difference and row.difference.outcome == outcome]
        if outcome == difference.outcome:
            rows = [row for row in rows if row is not challenger]
        if rows:
            verb = "is" if len(rows) == 1 else "are"
            said += f" In the table, {_listed(rows)} {verb} {outcome} than the baseline."
    if said and case.confirmation:
        said += " The table is of the validation split, and the fresh runs decide."
    return said


def _length(case: Case, challenger: Row) -> str:
    improving = [row for row in (challenger, case.baseline) if row.still_improving and row.epochs]
    if not improving:
        return ""
    epochs = counted(improving[0].epochs or 0, "epoch")
    return f" This holds for {epochs} only: validation was still improving when training ended."


def _afterwards(planned: Objective | None) -> str:
    if planned is None:
        return ""
    averaged = f" over the last {planned.last_epochs} epochs" * (planned.last_epochs > 1)
    return (
        " This objective was chosen afterwards, so take the result as exploratory: the sweep chose "
        f"its runs by {spoken(planned.field)}{averaged}."
    )


def _listed(rows: Sequence[Row]) -> str:
    names = [row.label for row in rows]
    if len(names) > _NAMED_ROWS:
        names[_NAMED_ROWS - 1 :] = [f"{len(names) - _NAMED_ROWS + 1} others"]
    return listed(names)
