"""The commands that compare configurations, and write a sweep's report."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from dropworks.client import SweepHandle
from dropworks.comparison import table
from dropworks.comparison.results import MAX_COMPARED, Comparison
from dropworks.spec.experiment import ObjectiveName
from dropworks_service.cli.connection import connect, find
from dropworks_service.cli.data import Force, writable
from dropworks_service.cli.history import Filter
from dropworks_service.cli.terminal import AsJson, print_json, print_table, say

commands = typer.Typer()


@commands.command()
def compare(
    ids: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[ID]...", help="One sweep, or experiments with the baseline first."
        ),
    ] = None,
    filter: Filter = None,
    objective: Annotated[
        ObjectiveName | None,
        typer.Option(help="What ranks them. By default a sweep's own, or else val_error."),
    ] = None,
    last_epochs: Annotated[
        int | None, typer.Option(help="Average the objective over this many.")
    ] = None,
    target_error: Annotated[
        float | None, typer.Option(help="Report the time to this validation error, such as 0.1.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Rank a sweep or any experiments, and say whether the best beats the baseline."""
    with connect() as client:
        handles = [find(client, id) for id in ids or []]
        if sweep := next((each for each in handles if isinstance(each, SweepHandle)), None):
            if len(handles) > 1 or filter:
                raise typer.BadParameter(
                    "a sweep is compared alone. To compare its experiments with others, use "
                    f"--filter \"sweep_id = '{sweep.id}'\""
                )
            ask = sweep.comparison
        else:
            chosen = [each.id for each in handles]
            if filter:
                # One more than the limit is enough to be refused.
                matches = client.experiments(filter, order_by="created_at", limit=MAX_COMPARED + 1)
                chosen += [each.id for each in matches]
            if not chosen:
                raise typer.BadParameter("give a sweep, experiments, or a filter that matches some")
            ask = partial(client.compare, chosen)
        found = ask(
            objective=objective, last_epochs=last_epochs, target_error=target_error, curves=as_json
        )
    print_json(found) if as_json else print_comparison(found)


@commands.command()
def report(
    id: Annotated[str, typer.Argument(metavar="ID", help="A sweep's id, or the start of it.")],
    path: Annotated[
        Path | None,
        typer.Argument(dir_okay=False, help="A .html, .md, .tex or .csv file. By default ID.html."),
    ] = None,
    force: Force = False,
) -> None:
    """Save a sweep's report, and print the file's path."""
    with connect() as client:
        if not isinstance(sweep := find(client, id), SweepHandle):
            raise typer.BadParameter(
                f"{sweep.id} is an experiment, and a report is of a sweep: see `dropworks list "
                "--sweeps`, or use `dropworks compare` for experiments"
            )
        say(sweep.report(writable(path or Path(f"{sweep.id}.html"), force=force)))


def print_comparison(found: Comparison) -> None:
    header, *rows = table.cells(found)
    print_table(header, rows)
    say("\n".join(["", *table.remarks(found), "", found.verdict.sentence]))
