"""The logs of experiments and sweeps, which outlive Ray."""

from sqlalchemy import Connection, Select, insert, literal, select

from dropworks.records import EpochMetrics, Summary
from dropworks.schemas import LogLine
from dropworks_service.database.engine import now
from dropworks_service.database.tables import logs


def write(connection: Connection, work_id: str, *texts: str) -> None:
    lines = [{"text": line} for text in texts for line in text.splitlines()]
    if lines:
        connection.execute(insert(logs).values(work_id=work_id, at=now()), lines)


def write_to_each(connection: Connection, work_ids: Select[str], line: str) -> None:
    lines = work_ids.add_columns(now(), literal(line))
    connection.execute(insert(logs).from_select(["work_id", "at", "text"], lines))


def read(
    connection: Connection, work_id: str, after: int = 0, limit: int | None = None
) -> dict[int, LogLine]:
    """The lines by their numbers, in order."""
    query = select(logs).where(logs.c.work_id == work_id, logs.c.number > after)
    rows = connection.execute(query.order_by(logs.c.number).limit(limit)).all()
    return {row.number: LogLine(at=row.at, text=row.text) for row in rows}


def epoch_line(metrics: EpochMetrics, epochs: int) -> str:
    parts = [
        f"epoch {metrics.epoch:>{len(str(epochs))}}/{epochs}",
        f"train loss {metrics.train_loss:.4f} error {metrics.train_error:6.2%}",
    ]
    if metrics.val_error is not None:
        parts.append(f"val loss {metrics.val_loss:.4f} error {metrics.val_error:6.2%}")
    if metrics.rho is not None:
        parts.append(f"rho {metrics.rho:.1f}")
    return " | ".join([*parts, f"{metrics.images_per_second:,.0f} images/s"])


def result_table(summary: Summary) -> str:
    splits = {
        "train": (summary.train_loss, summary.train_error),
        "validation": (summary.val_loss, summary.val_error),
        "test": (summary.test_loss, summary.test_error),
    }
    lines = [f"{f'Result (epoch {summary.epoch})':<22}{'loss':>8}{'error':>9}"]
    for split, (loss, error) in splits.items():
        if error is not None:
            lines.append(f"  {split:<20}{loss:>8.4f}{error:>9.2%}")
    return "\n".join(lines)
