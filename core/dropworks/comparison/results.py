"""What a comparison says."""

from typing import Literal

from dropworks.records import Record
from dropworks.spec.space import Params
from dropworks.spec.sweep import ObjectiveName

Outcome = Literal["better", "worse", "not_distinguishable"]
Mismatch = Literal["other data", "other recipe"]
Standing = Literal["complete", "running", "incomplete", "pruned", "failed"]


class Estimate(Record):
    """A mean over seeds, with Student's 95% interval."""

    n: int
    """The seeds that entered the mean."""
    mean: float | None
    """Null where no seed did."""
    ci_low: float | None
    """The interval's lower end. Null with fewer than two seeds."""
    ci_high: float | None
    """The interval's upper end. Null with fewer than two seeds."""


class Difference(Estimate):
    """A configuration minus the baseline, paired on the seeds that both finished."""

    p_value: float | None
    """Of the two-sided paired t-test, on its own. Null with fewer than two pairs."""
    p_adjusted: float | None
    """The same after Holm's correction for every configuration that was tried."""
    outcome: Outcome | None
    """What the corrected test says, at 5%."""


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
    """A short name, made of the params."""
    params: Params
    """What sets it apart from the others, by dotted path."""
    is_baseline: bool
    """Whether the others are compared with it."""
    standing: Standing
    """Only a complete configuration, whose every seed succeeded, can win."""
    same_data: bool
    """False if it can't be paired with the baseline. It then has no difference, and cannot win."""
    not_comparable: Mismatch | None
    """Why it can't: other examples, or another version of the training recipe."""
    precisions: list[str]
    """The floating-point types that its runs trained in. `auto` may choose them by node."""
    experiment_ids: list[str]
    """Its experiments, by seed. Confirmation runs are not among them."""
    left_out: list[Shortfall]
    """Those of them that are not in the mean."""
    difference: Difference | None
    """From the baseline. Null for the baseline itself, and without a shared seed."""
    test_error: Estimate
    """The error on the test split, which plays no part in the ranking."""
    test_sampling_error: float | None
    """Half the 95% interval that the test split's finite size alone puts on that error."""
    epochs_to_target: int | None
    """The first epoch at which the mean validation error is at the target. Null if never."""
    seconds_to_target: float | None
    """The mean training time up to that epoch."""
    seconds_per_step: float | None
    """The median over the epochs of its finished runs."""
    relative_step_time: float | None
    """The same, over the baseline's."""
    curves: Curves | None
    """Null unless curves were asked for and an epoch has ended."""


class Confirmation(Record):
    """The best challenger and the baseline on fresh seeds, measured by their test errors."""

    challenger: Estimate
    """The challenger's test error."""
    baseline: Estimate
    """The baseline's test error."""
    difference: Difference | None
    """The challenger minus the baseline."""
    test_sampling_error: float | None
    """Half the 95% interval that the test split's finite size puts on the baseline's error."""
    experiment_ids: list[str]
    """The challenger's runs, then the baseline's."""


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


class Comparison(Record):
    """Configurations ranked on validation, and a verdict on the best of them."""

    objective: ObjectiveName
    """What ranks the configurations."""
    last_epochs: int
    """The objective is the mean over this many of a run's last epochs."""
    target_error: float | None
    """The validation error that `epochs_to_target` refers to."""
    items: list[Row]
    """Best first. Complete configurations come before all others."""
    verdict: Verdict
    """The answer."""
    notes: list[str]
    """What the figures cover, and what they leave out."""
