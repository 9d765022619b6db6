"""A comparison as text, for terminals, logs and pages."""

from dropworks.comparison.results import Comparison, Estimate, Row
from dropworks.objective import TARGET_FIELD, VERDICT_FIELD
from dropworks.tasks import metric_of

_NOTHING = "–"


def plain(value: float | None, field: str) -> str:
    """A value of a field such as `val_error`, in its metric's unit."""
    return _NOTHING if value is None else metric_of(field).format(value)


def signed(value: float | None, field: str) -> str:
    return _NOTHING if value is None else metric_of(field).format_difference(value)


def _with_margin(estimate: Estimate, field: str) -> str:
    return plain(estimate.mean, field) + _margin(estimate, field)


def cells(comparison: Comparison) -> list[list[str]]:
    """The header, then a line for each configuration."""
    objective, target = comparison.objective, plain(comparison.target_error, TARGET_FIELD)
    header = ["configuration", "n", objective, "vs baseline", "p", VERDICT_FIELD]
    return [
        [*header, f"to {target}", "step"],
        *(_line(row, objective) for row in comparison.items),
    ]


def remarks(comparison: Comparison) -> list[str]:
    """What stands below the table: the runs that failed, then the notes."""
    failures = [
        f"{row.label}, seed {run.seed}, {run.status}: {run.reason}"
        for row in comparison.items
        for run in row.left_out
        if run.status in ("failed", "succeeded")
    ]
    return [*failures, *comparison.notes]


def text(comparison: Comparison) -> str:
    lines = cells(comparison)
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    table = ["  ".join(map(str.ljust, line, widths)).rstrip() for line in lines]
    return "\n".join([*table, "", *remarks(comparison), "", comparison.verdict.sentence])


def _line(row: Row, objective: str) -> list[str]:
    gap = row.difference
    versus = "baseline" if row.is_baseline else row.not_comparable or _NOTHING
    reached = f"{row.epochs_to_target} ep, {row.seconds_to_target or 0:,.1f} s"
    return [
        row.label + ("" if row.standing == "complete" else f" ({row.standing})"),
        str(row.n),
        _with_margin(row, objective),
        signed(gap.mean, objective) + _margin(gap, objective) if gap else versus,
        f"{gap.p_adjusted:.3f}" if gap and gap.p_adjusted is not None else _NOTHING,
        _with_margin(row.test_error, VERDICT_FIELD),
        reached if row.epochs_to_target else _NOTHING,
        f"{row.relative_step_time:.2f}×" if row.relative_step_time else _NOTHING,
    ]


def _margin(estimate: Estimate, field: str) -> str:
    if estimate.mean is None or estimate.ci_high is None:
        return ""
    return " ±" + signed(estimate.ci_high - estimate.mean, field).removeprefix("+")
