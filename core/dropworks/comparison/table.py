"""The cells of a comparison's tables, which the terminal, the log and every report show."""

from collections.abc import Mapping
from typing import NamedTuple

from dropworks.comparison.results import Comparison, Difference, Estimate, Row
from dropworks.objective import TARGET_FIELD
from dropworks.tasks import metric_of
from dropworks.tasks.base import Scale

NOTHING = "–"
_SMALLEST_SHOWN_P = 0.001


class _Cell(NamedTuple):
    title: str
    text: str
    values: Mapping[str, object]
    """What the text shows, unrounded and by name, for spreadsheets."""


def plain(value: float | None, field: str) -> str:
    """A value of a field such as `val_error`, in its metric's unit."""
    return NOTHING if value is None else metric_of(field).format(value)


def cells(comparison: Comparison) -> list[list[str]]:
    """The header, then a line for each configuration."""
    lines = _lines(comparison)
    return [[cell.title for cell in lines[0]], *([cell.text for cell in line] for line in lines)]


def records(comparison: Comparison) -> list[dict[str, object]]:
    """The same lines, with each number in a column of its own."""
    return [
        {name: value for cell in line for name, value in cell.values.items()}
        for line in _lines(comparison)
    ]


def confirmation_cells(comparison: Comparison) -> list[list[str]]:
    """The header, then the challenger and the baseline on fresh seeds. Empty without those runs."""
    confirmation, scale = comparison.verdict.confirmation, comparison.scale
    if confirmation is None or (gap := confirmation.difference) is None:
        return []
    sides = (
        (comparison.verdict.challenger or NOTHING, confirmation.challenger, _signed(gap, scale)),
        (comparison.baseline.label, confirmation.baseline, "baseline"),
    )
    return [
        ["configuration", "n", comparison.test_field, f"vs baseline ({gap.percent})"],
        *([label, str(side.n), _estimate(side, scale), versus] for label, side, versus in sides),
    ]


def remarks(comparison: Comparison) -> list[str]:
    """What stands below the table."""
    return [*shortfalls(comparison), *comparison.notes]


def shortfalls(comparison: Comparison) -> list[str]:
    """The runs that failed, or that succeeded and don't count, each with the reason."""
    return [
        f"{row.label}, seed {run.seed}, {run.status}: {run.reason}"
        for row in comparison.items
        for run in row.left_out
        if run.status in ("failed", "succeeded")
    ]


def text(comparison: Comparison) -> str:
    lines = cells(comparison)
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    table = ["  ".join(map(str.ljust, line, widths)).rstrip() for line in lines]
    return "\n".join([*table, "", *remarks(comparison), "", comparison.verdict.sentence])


def _lines(comparison: Comparison) -> list[list[_Cell]]:
    from_runs = any(row.experiment_ids for row in comparison.items)
    return [
        _ranking(row, comparison) + (_of_runs(row, comparison) if from_runs else [])
        for row in comparison.items
    ]


def _ranking(row: Row, comparison: Comparison) -> list[_Cell]:
    gap, scale, objective = row.difference, comparison.scale, comparison.objective
    label = row.label + ("" if row.standing == "complete" else f" ({row.standing})")
    identity = {
        "configuration": row.label,
        "standing": row.standing,
        "baseline": row.is_baseline,
        "recommended": row is comparison.recommended,
    }
    versus = "baseline" if row.is_baseline else row.not_comparable or NOTHING
    p = gap.p_adjusted if gap else None
    return [
        _Cell("configuration", label, identity),
        _Cell("n", str(row.n), {"n": row.n}),
        _Cell(objective, _estimate(row, scale), _ends(objective, row)),
        _Cell("vs baseline", _signed(gap, scale) if gap else versus, _ends("difference", gap)),
        _Cell("p", _p_value(p), {"p": p, "outcome": gap.outcome if gap else row.not_comparable}),
    ]


def _of_runs(row: Row, comparison: Comparison) -> list[_Cell]:
    """The cells that results from a user's own loop don't have."""
    tested, target, step = comparison.test_field, comparison.target_error, row.relative_step_time
    goal = "target" if target is None else plain(target, TARGET_FIELD)
    if target is not None and comparison.objective != TARGET_FIELD:
        goal += f" {metric_of(TARGET_FIELD).name}"
    reached = f"{row.epochs_to_target} ep, {row.seconds_to_target or 0:,.1f} s"
    return [
        _Cell(tested, _estimate(row.test, comparison.scale), _ends(tested, row.test)),
        _Cell(
            f"to {goal}",
            reached if row.epochs_to_target else NOTHING,
            {"epochs_to_target": row.epochs_to_target, "seconds_to_target": row.seconds_to_target},
        ),
        _Cell("step", f"{step:.2f}×" if step else NOTHING, {"relative_step_time": step}),
    ]


def _ends(name: str, estimate: Estimate | None) -> dict[str, float | None]:
    parts = {name: "mean", f"{name}_low": "ci_low", f"{name}_high": "ci_high"}
    return {column: getattr(estimate, part, None) for column, part in parts.items()}


def _p_value(p: float | None) -> str:
    if p is None:
        return NOTHING
    return f"<{_SMALLEST_SHOWN_P}" if p < _SMALLEST_SHOWN_P else f"{p:.3f}"


def _estimate(estimate: Estimate, scale: Scale) -> str:
    if estimate.mean is None:
        return NOTHING
    return scale.format(estimate.mean) + _half_width(estimate, scale)


def _signed(gap: Difference, scale: Scale) -> str:
    return scale.format_difference(gap.mean or 0) + _half_width(gap, scale)


def _half_width(estimate: Estimate, scale: Scale) -> str:
    if estimate.mean is None or estimate.ci_high is None:
        return ""
    return f" ±{scale.format_width(estimate.ci_high - estimate.mean)}"
