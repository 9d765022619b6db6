"""Commands that read the history, and delete from it."""

import re
import sys
from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Any

import typer

from dropworks.nested import flattened
from dropworks.objective import DEFAULT_OBJECTIVE
from dropworks.schemas import Experiment, ExportFormat, Status, Sweep, Work
from dropworks.tasks import METRICS, metric_of
from dropworks_service.cli.connection import WorkId, connect, find
from dropworks_service.cli.data import print_data
from dropworks_service.cli.predictions import print_classes
from dropworks_service.cli.terminal import AsJson, print_json, print_table, say

commands = typer.Typer()

Filter = Annotated[
    str | None,
    typer.Option("--filter", "-f", help="As in \"spec.dropout.samples >= 8 and owner = 'admin'\"."),
]
OrderBy = Annotated[str | None, typer.Option(help=f'As in "summary.{DEFAULT_OBJECTIVE} asc".')]


def _local(time: datetime) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M}"


def _metric_fields(order_by: str | None) -> list[str]:
    """The default objective on validation and on test, and any other metric in the order."""
    named = re.findall(r"summary\.((?:train|val|test)_(\w+))", order_by or "")
    ordering = [field for field, name in named if name in METRICS]
    tested = f"test_{metric_of(DEFAULT_OBJECTIVE).name}"
    return list(dict.fromkeys([DEFAULT_OBJECTIVE, tested, *ordering]))


def _row(run: Experiment, fields: Sequence[str]) -> list[object]:
    dropout, values = run.spec["dropout"], run.summary.values if run.summary else {}
    method = dropout["method"] + (f" ×{dropout['samples']}" if dropout["samples"] > 1 else "")
    shown = [
        None if (value := values.get(field)) is None else metric_of(field).format(value)
        for field in fields
    ]
    return [run.id, run.name, run.status, method, *shown, _local(run.created_at)]


def _sweep_row(sweep: Sweep) -> list[object]:
    ended = f"{sweep.configurations_ended}/{sweep.configurations}"
    verdict = sweep.verdict
    return [
        sweep.id,
        sweep.name,
        sweep.status,
        sweep.spec["search"],
        ended,
        verdict and verdict.outcome.replace("_", " "),
        verdict and verdict.recommended and verdict.recommended.label,
        _local(sweep.created_at),
    ]


@commands.command("list")
def list_(
    filter: Filter = None,
    order_by: OrderBy = None,
    limit: Annotated[
        int | None, typer.Option(min=1, help="The most rows. By default 20, or all in an export.")
    ] = None,
    sweeps: Annotated[bool, typer.Option("--sweeps", help="List sweeps instead.")] = False,
    as_json: AsJson = False,
    csv: Annotated[bool, typer.Option("--csv", help="Export every field as CSV.")] = False,
    jsonl: Annotated[bool, typer.Option("--jsonl", help="Export as JSON Lines.")] = False,
) -> None:
    """List experiments, the newest first."""
    if as_json + csv + jsonl > 1:
        raise typer.BadParameter("give one of --json, --csv and --jsonl")
    with connect() as client:
        if csv or jsonl:
            form: ExportFormat = "csv" if csv else "jsonl"
            client.export_history(
                sys.stdout.buffer,
                filter,
                order_by=order_by,
                limit=limit,
                format=form,
                sweeps=sweeps,
            )
            return
        history = client.sweeps if sweeps else client.experiments
        found: list[Any] = list(history(filter, order_by=order_by, limit=limit or 20))
    if as_json:
        print_json(found)
    elif found and sweeps:
        headers = ["id", "name", "status", "search", "configurations>"]
        headers += ["outcome", "use", "submitted"]
        print_table(headers, map(_sweep_row, found))
    elif found:
        fields = _metric_fields(order_by)
        titles = [f"{field.replace('_', ' ')}>" for field in fields]
        headers = ["id", "name", "status", "method", *titles, "submitted"]
        print_table(headers, (_row(run, fields) for run in found))
    else:
        say("Nothing matches." if filter else "Nothing yet. Start with `dropworks run SPEC`.")


@commands.command()
def show(id: WorkId, as_json: AsJson = False) -> None:
    """Show an experiment or a sweep, with the paths that filters use."""
    with connect() as client:
        work = find(client, id).get()
        print_json(work) if as_json else _print_work(work)
        if not as_json and isinstance(work, Experiment) and work.summary:
            print_classes(client.experiment(work.id))
        if not as_json and isinstance(work, Sweep) and work.status == Status.SUCCEEDED:
            verdict = work.verdict or client.sweep(work.id).comparison().verdict
            say(f"\n{verdict.sentence}")


def _print_work(work: Work) -> None:
    rows = (
        [path, f"{value:.5g}" if isinstance(value, float) else value]
        for path, value in flattened(work.model_dump(mode="json", exclude={"data"})).items()
        if value != [] and path != "verdict.sentence"
    )
    print_table(["", ""], rows)
    if isinstance(work, Experiment) and work.data:
        say("")
        print_data(work.data)


@commands.command()
def logs(id: WorkId, as_json: AsJson = False) -> None:
    """Print the log so far."""
    with connect() as client:
        lines = find(client, id).logs()
    print_json(lines) if as_json else say("\n".join(line.text for line in lines))


@commands.command()
def queue(as_json: AsJson = False) -> None:
    """Show what runs, who waits, and for what."""
    with connect() as client:
        found = client.queue()
    if as_json:
        print_json(found)
        return
    say(f"The cluster has {found.cluster}. {found.waiting} waiting.")
    if found.items:
        print_table(
            ["place>", "id", "name", "status", "priority>", "resources", "reason"],
            (
                [e.position, e.id, e.name, e.status, e.priority, e.resources, e.status_reason]
                for e in found.items
            ),
        )


@commands.command()
def delete(
    id: WorkId,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Don't ask first.")] = False,
) -> None:
    """Remove an experiment or a sweep, with its checkpoints and models."""
    with connect() as client:
        handle = find(client, id)
        if not yes:
            typer.confirm(f"Delete {handle.id} ({handle.get().name}) for good?", abort=True)
        handle.delete()
    say(f"{handle.id} deleted")
