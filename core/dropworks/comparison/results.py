"""What a comparison says."""

from typing import Literal

from pydantic import Field

from dropworks.records import Record
from dropworks.schemas import Recommendation
from dropworks.spec.space import Params
from dropworks.tasks.base import Direction, Scale, Unit

Outcome = Literal["better", "worse", "equivalent", "not_distinguishable"]
Mismatch = Literal["other data", "other recipe"]
Standing = Literal["complete", "running", "eliminated", "incomplete", "pruned", "failed"]
Coverage = Literal["seeds", "seeds and examples"]

MAX_COMPARED = 1000
TOO_MANY = (
    f"A comparison takes at most {MAX_COMPARED:,} experiments: choose fewer, such as with a "
    "narrower filter, or compare their sweep by its id."
)


class Estimate(Record):
    """A mean over seeds, with its interval."""

    n: int
    """The seeds that entered the mean."""
    mean: float | None
    """Null where no seed did."""
    ci_low: float | None
    """The interval's lower end. Null with fewer than two seeds."""
    ci_high: float | None
    """The interval's upper end. Null with fewer than two seeds."""
    level: float = 0.95
    """The interval's confidence. It is higher at a confirmation's looks."""
    covers: Coverage = "seeds"
    """What the interval treats as random. It covers examples where predictions were stored."""

    @property
    def percent(self) -> str:
        """The level as text, such as `99.5%`."""
        return f"{self.level * 100:.4g}%"


class Difference(Estimate):
    """A configuration minus the baseline, paired on the seeds that both finished."""

    p_value: float | None
    """Two-sided, on its own: 1 minus the level whose interval ends at 0. Null without one."""
    p_adjusted: float | None
    """The same after Holm's correction for every configuration that was tried."""
    outcome: Outcome | None
    """What the corrected test says, at 5%, or what a confirmation's look says at its level."""
    paired: bool = True
    """False if the two share fewer than two seeds, and all runs of each were compared instead."""


class Band(Record):
    """A metric's mean over seeds at each point of a curve, with its 95% interval."""

    mean: list[float]
    """One value for each point."""
    low: list[float] | None
    """The lower edge. Null with one seed."""
    high: list[float] | None
    """The upper edge. Null with one seed."""


class Curves(Record):
    """Mean learning curves, at up to 200 evenly spaced epochs."""

    n: int
    """The runs that were averaged: the finished ones, or else those that have begun."""
    epochs: list[int]
    """The epoch of each point."""
    seconds: list[float]
    """The mean training time up to each point."""
    metrics: dict[str, Band]
    """Each metric in training and, with a validation split, on validation, by its field's name."""


class Shortfall(Record):
    """A run that is not in its configuration's mean."""

    experiment_id: str
    """The experiment."""
    seed: int
    """Its seed."""
    status: str
    """Its status."""
    reason: str | None
    """Why it is left out."""


class Row(Estimate):
    """One configuration. The mean and its interval are of the objective."""

    label: str
    """A short name, made of the params, of what they imply, and of its runs' own name."""
    params: Params
    """What sets it apart from the others, by dotted path."""
    implied: Params = Field(default_factory=dict)
    """What else sets it apart once the defaults are filled in, such as views with samples."""
    is_baseline: bool
    """Whether the others are compared with it."""
    standing: Standing
    """Only a complete one, whose every seed succeeded, can win. Eliminated: it lost a race."""
    same_data: bool
    """False if it can't be paired with the baseline. It then has no difference, and cannot win."""
    not_comparable: Mismatch | None = None
    """Why it can't: other examples, or another version of the training recipe."""
    precisions: list[str]
    """The floating-point types that its runs trained in. `auto` may choose them by node."""
    experiment_ids: list[str]
    """Its experiments, by seed. A sweep's confirmation runs are not among them."""
    best_experiment_id: str | None = None
    """The one whose model does best on validation."""
    left_out: list[Shortfall]
    """Those of them that are not in the mean."""
    difference: Difference | None = None
    """From the baseline. Null for the baseline itself, and where the runs allow none."""
    test: Estimate
    """The objective's metric on the test split, which plays no part in the ranking."""
    test_error: Estimate
    """The error on the test split, whatever the objective."""
    test_sampling_error: float | None = None
    """Half the 95% interval that the test split's finite size alone puts on that error."""
    epochs_to_target: int | None = None
    """The first epoch at which the mean validation error is at the target. Null if never."""
    seconds_to_target: float | None = None
    """The mean training time up to that epoch."""
    seconds_per_step: float | None = None
    """The median over the epochs of its finished runs."""
    relative_step_time: float | None = None
    """The same, over the baseline's."""
    seconds: float | None = None
    """The training time of one run, at the median time of a step."""
    epochs: int | None = None
    """The length of its runs."""
    still_improving: bool = False
    """Whether its mean validation curve was still improving when training ended."""
    curves: Curves | None = None
    """Null unless curves were asked for and an epoch has ended."""


class Look(Record):
    """A planned test of the confirmation's runs so far."""

    pairs: int
    """The seeds that both sides have finished by then."""
    level: float
    """The confidence of the interval that may stop the confirmation there."""


class Confirmation(Record):
    """The challenger and the baseline on fresh seeds, on the test split, by the objective."""

    challenger: Estimate
    """The challenger's score on the test split."""
    baseline: Estimate
    """The baseline's score on the test split."""
    difference: Difference | None
    """The challenger minus the baseline."""
    test_sampling_error: float | None
    """Half the 95% interval that the test split's finite size puts on the baseline's error."""
    experiment_ids: list[str]
    """The challenger's runs, then the baseline's."""
    looks: list[Look] = Field(default_factory=list)
    """The plan. It stops at the first look that decides."""
    earlier: int = 0
    """How many confirmations of this sweep have used the same test split before."""


class Remedy(Record):
    """What would settle an open comparison, if the difference is as large as it seems."""

    seeds: int | None = None
    """About how many more seeds for each side. Null if no number of seeds would do."""
    folds: int | None = None
    """Cross-validation with this many folds, where the data at hand would then be enough."""
    examples: int | None = None
    """Otherwise about how many held-out examples, or groups, it would take in all."""


class Verdict(Record):
    """The answer."""

    outcome: Outcome | Literal["descriptive", "undecided", "pending"]
    """Descriptive: the test split ranked. Undecided: the runs allow no test. Pending: not yet."""
    sentence: str
    """The answer in plain words."""
    challenger: str | None
    """The label of the best complete configuration other than the baseline."""
    confirmation: Confirmation | None
    """The runs on fresh seeds, once they exist."""
    recommended: Recommendation | None = None
    """What the sentence says to use. Null if the outcome is undecided or pending."""
    remedy: Remedy | None = None
    """What would settle it, if the outcome is not_distinguishable."""


class Comparison(Record):
    """Configurations ranked on validation, and a verdict on the best of them."""

    objective: str
    """What ranks the configurations, such as `val_error`."""
    unit: Unit
    """The objective's unit. A fraction is shown as a percentage."""
    direction: Direction
    """Which of its values are better."""
    margin: float | None
    """The largest difference that counts as none. Null until there is a score to derive it from."""
    trivial: float | None
    """The objective's value for a prediction that ignores the input. Null without predictions."""
    trivial_test: float | None
    """The same on the test split."""
    last_epochs: int
    """The objective is the mean over this many of a run's last epochs."""
    planned_objective: str | None = None
    """The sweep's own objective, if `objective` or `last_epochs` was chosen afterwards."""
    target_error: float | None
    """The validation error that `epochs_to_target` refers to."""
    items: list[Row]
    """Best first. Complete configurations come before all others."""
    verdict: Verdict
    """The answer."""
    notes: list[str]
    """What the figures cover, and what they leave out."""

    @property
    def scale(self) -> Scale:
        """Formats the objective's values."""
        return Scale(self.unit, self.direction, bounded=self.unit == "fraction")

    @property
    def test_field(self) -> str:
        """The objective's metric on the test split."""
        return self.objective.replace("val_", "test_")

    @property
    def baseline(self) -> Row:
        return next(row for row in self.items if row.is_baseline)

    @property
    def recommended(self) -> Row | None:
        """The row that the verdict says to use."""
        if (use := self.verdict.recommended) is None:
            return None
        return next(row for row in self.items if (row.label, row.params) == (use.label, use.params))
