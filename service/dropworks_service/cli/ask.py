"""The command that goes from a data set to an answer."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from dropworks.asking.request import DEFAULT_BUDGET, Request
from dropworks.spec import documents
from dropworks_service.cli import progress
from dropworks_service.cli.comparison import print_comparison
from dropworks_service.cli.connection import connect, stop_on_sigterm
from dropworks_service.cli.running import Changes, parse_changes
from dropworks_service.cli.terminal import AsJson, Exit, complain, err, out, print_json, say

commands = typer.Typer()


@commands.command()
def ask(
    data: Annotated[
        str, typer.Argument(help="A folder, zip, .npz or Parquet file, or a data set's name.")
    ],
    model: Annotated[str | None, typer.Option(help="By default one that suits the data.")] = None,
    methods: Annotated[
        str | None, typer.Option(help="The challengers, with commas. By default all that apply.")
    ] = None,
    objective: Annotated[
        str | None, typer.Option(help="The metric. By default error, balanced for uneven classes.")
    ] = None,
    budget: Annotated[
        str, typer.Option(help="The time until the answer, such as 90s, 30m or 2h.")
    ] = DEFAULT_BUDGET,
    margin: Annotated[
        float | None, typer.Option(help="The largest difference that doesn't matter, such as 0.01.")
    ] = None,
    changes: Changes = None,
    output: Annotated[
        Path, typer.Option(file_okay=False, help="The folder for the report and the model.")
    ] = Path(),
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the sweep's spec, and don't run it.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Find out which dropout method, at which settings, to use on your data."""
    from dropworks.asking.inquiry import Inquiry, NoAnswer, saved  # slow to import

    options = {"model": model, "methods": methods, "objective": objective, "margin": margin}
    seconds = float(budget) if budget.isdecimal() else budget
    request = Request.parse(options | {"budget": seconds, "changes": dict(parse_changes(changes))})
    tell = partial(say, console=err if as_json or dry_run else out)
    stop_on_sigterm()
    inquiry = Inquiry(data, request, connect, tell)
    if dry_run:
        sweep = inquiry.dry_run().sweep
        print_json(sweep) if as_json else print(documents.dump(sweep), end="")
        return
    try:
        answer = inquiry.answer(partial(progress.watch, quiet=True), output)
    except NoAnswer as error:
        complain(error)
        raise typer.Exit(Exit.NOT_SUCCEEDED) from None
    print_json(answer.comparison) if as_json else print_comparison(answer.comparison)
    tell("\n".join(["", *saved(answer)]))
