"""The logs of experiments and sweeps, which outlive Ray."""

from sqlalchemy import Connection, Select, insert, literal, select

from dropworks.records import EpochMetrics, Summary
from dropworks.schemas import LogLine
from dropworks.tasks import METRICS
from dropworks_service.database.engine import now
from dropworks_service.database.tables import LogRow

_SPLIT_TITLES = {"train": "train", "val": "validation", "test": "test"}


def write(connection: Connection, work_id: str, *texts: str) -> None:
    lines = [{"text": line} for text in texts for line in text.splitlines()]
    if lines:
        connection.execute(insert(LogRow).values(work_id=work_id, at=now()), lines)


def write_to_each(connection: Connection, work_ids: Select[str], line: str) -> None:
    lines = work_ids.add_columns(now(), literal(line))
    connection.execute(insert(LogRow).from_select(["work_id", "at", "text"], lines))


def read(
    connection: Connection, work_id: str, after: int = 0, limit: int | None = None
) -> dict[int, LogLine]:
    """The lines by their numbers, in order."""
    query = select(LogRow.number, LogRow.at, LogRow.text).where(
        LogRow.work_id == work_id, LogRow.number > after
    )
    found = connection.execute(query.order_by(LogRow.number).limit(limit)).all()
    return {number: LogLine(at=at, text=text) for number, at, text in found}


def epoch_line(metrics: EpochMetrics, epochs: int) -> str:
    parts = [f"epoch {metrics.epoch:>{len(str(epochs))}}/{epochs}"]
    for split in ("train", "val"):
        measured = _measured(metrics, split).items()
        if shown := [f"{name} {METRICS[name].format(value):>6}" for name, value in measured]:
            parts.append(" ".join([split, *shown]))
    parts += [
        f"{name} {value:.1f}" if abs(value) >= 1 or not value else f"{name} {value:.3g}"
        for name, value in metrics.values.items()
        if value is not None and not _is_metric(name)
    ]
    return " | ".join([*parts, f"{metrics.images_per_second:,.0f} images/s"])


def result_table(summary: Summary) -> str:
    """A line for each split, and a column for each metric that was measured."""
    splits = {title: _measured(summary, split) for split, title in _SPLIT_TITLES.items()}
    names = [name for name in METRICS if any(name in values for values in splits.values())]

    def line(title: str, cells: dict[str, str]) -> str:
        padded = (f"{cells.get(name, '-'):>{max(len(name), 7) + 2}}" for name in names)
        return f"{title:<21}{''.join(padded)}"

    lines = [line(f"Result (epoch {summary.epoch})", {name: name for name in names})]
    for title, values in splits.items():
        if values:
            cells = {name: METRICS[name].format(value) for name, value in values.items()}
            lines.append(line(f"  {title}", cells))
    return "\n".join(lines)


def _measured(metrics: EpochMetrics, split: str) -> dict[str, float]:
    found = {name: metrics.values.get(f"{split}_{name}") for name in METRICS}
    return {name: value for name, value in found.items() if value is not None}


def _is_metric(field: str) -> bool:
    """False for a value that the method schedules, such as `rho`."""
    split, _, name = field.partition("_")
    return split in _SPLIT_TITLES and name in METRICS
