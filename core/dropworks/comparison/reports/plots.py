"""Where the marks of a report's plots go, in percent of the plot's width and height."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from dropworks.comparison.results import Band, Comparison, Curves, Difference, Row
from dropworks.tasks import metric_of, spoken

MOST_DIFFERENCES = 30
MOST_CURVES = 6
_MOST_TICKS = 6


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    factor: int = 1
    """What the labels multiply values by: 100 for fractions."""
    whole: bool = False
    """Whether only whole numbers get a tick."""

    @classmethod
    def around(cls, values: Sequence[float], factor: int, least: float = -math.inf) -> Self:
        low, high = min(values), max(values)
        padding = 0.06 * (high - low or abs(high) or 1)
        return cls(max(low - padding, least), high + padding, factor)

    def place(self, value: float) -> float:
        return round(100 * (value - self.low) / (self.high - self.low), 2)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        """The place and the label of each multiple of a round step."""
        least = max((self.high - self.low) / _MOST_TICKS, self.whole)
        power = 10.0 ** math.floor(math.log10(least))
        step = next(power * digit for digit in (1, 2, 5, 10) if power * digit >= least)
        multiples = range(math.ceil(self.low / step), math.floor(self.high / step) + 1)
        return [
            (self.place(n * step), f"{n * step * self.factor:z,g}".replace("-", "−"))
            for n in multiples
        ]


class Intervals(NamedTuple):
    """Differences from the baseline, on an axis that also holds 0 and the margin."""

    axis: Axis
    confirmed: Difference | None
    rows: list[Row]
    left_out: int
    """The rows with a difference that are not drawn."""


class Line(NamedTuple):
    mean: str
    """The points of an SVG polyline."""
    band: str | None
    """The points of an SVG polygon. None with one seed."""


class CurvePlot(NamedTuple):
    title: str
    epochs: Axis
    values: Axis
    lines: dict[int, Line]
    """By the place of the row among those that are drawn."""


def intervals(comparison: Comparison) -> Intervals | None:
    confirmation, margin = comparison.verdict.confirmation, comparison.margin or 0
    confirmed = confirmation.difference if confirmation else None
    compared = [row for row in comparison.items if row.difference]
    rows = compared[:MOST_DIFFERENCES]
    gaps = [gap for gap in (confirmed, *(row.difference for row in rows)) if gap]
    if not gaps:
        return None
    ends = [end for gap in gaps for end in (gap.mean, gap.ci_low, gap.ci_high) if end is not None]
    axis = Axis.around([-margin, margin, *ends], 100 if comparison.unit == "fraction" else 1)
    return Intervals(axis, confirmed, rows, len(compared) - len(rows))


def rows_with_curves(comparison: Comparison) -> list[Row]:
    """The baseline, then the best of the others."""
    rows = [row for row in comparison.items if row.curves]
    return sorted(rows, key=lambda row: not row.is_baseline)[:MOST_CURVES]


def curves(rows: Sequence[Row], field: str) -> CurvePlot | None:
    drawn = {
        place: (row.curves, row.curves.metrics[field])
        for place, row in enumerate(rows)
        if row.curves and field in row.curves.metrics
    }
    length = max((each.epochs[-1] for each, _ in drawn.values()), default=0)
    if length < 2:
        return None
    # The first tenth of the epochs and the bands may leave the plot. Otherwise they would set its
    # range, and squeeze the ends of the curves together.
    means = [mean for _, band in drawn.values() for mean in band.mean[len(band.mean) // 10 :]]
    in_percent = metric_of(field).unit == "fraction"
    values = Axis.around(means, 100 if in_percent else 1, 0 if min(means) >= 0 else -math.inf)
    epochs = Axis(1, length, whole=True)
    lines = {place: _line(*pair, epochs, values) for place, pair in drawn.items()}
    return CurvePlot(spoken(field) + ", in %" * in_percent, epochs, values, lines)


def _line(course: Curves, band: Band, epochs: Axis, values: Axis) -> Line:
    def points(heights: Sequence[float]) -> list[str]:
        pairs = zip(course.epochs, heights, strict=True)
        return [f"{epochs.place(x):g},{100 - values.place(y):.1f}" for x, y in pairs]

    outline = band.low and band.high and " ".join(points(band.high) + points(band.low)[::-1])
    return Line(" ".join(points(band.mean)), outline or None)
