"""A comparison as text, for terminals, logs and pages."""

from dropworks.comparison.results import Comparison, Estimate, Row
from dropworks.objective import TARGET_FIELD
from dropworks.tasks import metric_of
from dropworks.tasks.base import Scale

_NOTHING = "–"
_ALWAYS_SHOWN_COLUMNS = 5


def plain(value: float | None, field: str) -> str:
    """A value of a field such as `val_error`, in its metric's unit."""
    return _NOTHING if value is None else metric_of(field).format(value)


def cells(comparison: Comparison) -> list[list[str]]:
    """The header, then a line for each configuration."""
    objective, target = comparison.objective, plain(comparison.target_error, TARGET_FIELD)
    header = ["configuration", "n", objective, "vs baseline", "p"]
    header += [objective.replace("val_", "test_"), f"to {target}", "step"]
    lines = [header, *(_line(row, comparison.scale) for row in comparison.items)]
    from_runs = any(row.experiment_ids for row in comparison.items)
    return lines if from_runs else [line[:_ALWAYS_SHOWN_COLUMNS] for line in lines]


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


def _line(row: Row, scale: Scale) -> list[str]:
    gap = row.difference
    versus = "baseline" if row.is_baseline else row.not_comparable or _NOTHING
    reached = f"{row.epochs_to_target} ep, {row.seconds_to_target or 0:,.1f} s"
    return [
        row.label + ("" if row.standing == "complete" else f" ({row.standing})"),
        str(row.n),
        _with_half_width(row, scale),
        scale.format_difference(gap.mean or 0) + _half_width(gap, scale) if gap else versus,
        f"{gap.p_adjusted:.3f}" if gap and gap.p_adjusted is not None else _NOTHING,
        _with_half_width(row.test, scale),
        reached if row.epochs_to_target else _NOTHING,
        f"{row.relative_step_time:.2f}×" if row.relative_step_time else _NOTHING,
    ]


def _with_half_width(estimate: Estimate, scale: Scale) -> str:
    if estimate.mean is None:
        return _NOTHING
    return scale.format(estimate.mean) + _half_width(estimate, scale)


def _half_width(estimate: Estimate, scale: Scale) -> str:
    if estimate.mean is None or estimate.ci_high is None:
        return ""
    return f" ±{scale.format_width(estimate.ci_high - estimate.mean)}"
