"""Live progress in the terminal."""

from collections.abc import Iterable

from rich.progress import (
    BarColumn,
    Progress,
    SpinnerColumn,
    TaskProgressColumn,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)

from dropworks.schemas import Experiment, LogLine, Status, Sweep, Work
from dropworks_service.cli.terminal import err, out, say


def watch(events: Iterable[object], *, quiet: bool = False) -> Work:
    """Print the log as it grows, above a progress bar. With `quiet` both go to stderr."""
    console = err if quiet else out
    bar = Progress(
        SpinnerColumn(),
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        TimeRemainingColumn(),
        console=console,
        transient=True,
        refresh_per_second=4,
        disable=not console.is_terminal,
    )
    with bar:
        task, said = bar.add_task("", total=None), None
        for event in events:
            if isinstance(event, LogLine):
                say(event.text, console)
            elif isinstance(event, Work):
                state = event
                done, total = _progress(state)
                doing = state.status_reason or state.status
                if isinstance(state, Sweep) and doing == Status.RUNNING:
                    doing = str(state.phase)
                bar.update(task, description=doing, completed=done, total=total)
                if bar.disable and state.status == "queued" and doing not in (said, "queued"):
                    say(said := doing, err)
    return state


def _progress(work: Work) -> tuple[int, int | None]:
    if isinstance(work, Sweep):
        ended = (n for status, n in work.experiments.items() if not status.active)
        return sum(ended) - work.experiments.get(Status.PAUSED, 0), work.total_experiments
    return (work.step, work.total_steps) if isinstance(work, Experiment) else (0, None)
