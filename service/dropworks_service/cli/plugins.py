"""Commands for the user's own models, methods and data sets."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from dropworks.schemas import PluginEntry
from dropworks.spec.configuration import HASH_DIGITS
from dropworks_service.cli.connection import connect
from dropworks_service.cli.terminal import AsJson, print_json, print_table, say

commands = typer.Typer()
plugins = typer.Typer(invoke_without_command=True)
commands.add_typer(plugins, name="plugins")


@plugins.callback()
def list_by_default(context: typer.Context, as_json: AsJson = False) -> None:
    """Add, list or remove your own models, methods and data sets."""
    if context.invoked_subcommand is None:
        list_plugins(as_json)


@plugins.command("list")
def list_plugins(as_json: AsJson = False) -> None:
    """List what specs can name beside the built-ins."""
    with connect() as client:
        found = client.plugins()
    print_json(found) if as_json else _print_plugins(found)


@plugins.command()
def add(
    file: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="A Python file.")],
    as_json: AsJson = False,
) -> None:
    """Run a file here, and upload it for the runners. It replaces the file of the same name."""
    with connect() as client, redirect_stdout(sys.stderr):  # The file itself may print.
        before = [entry for entry in client.plugins() if entry.file == file.name]
        added = client.add_plugins(file)
    if as_json:
        print_json(added)
        return
    _print_plugins(added)
    kept = {(entry.kind, entry.name) for entry in added}
    for entry in before:
        if (entry.kind, entry.name) not in kept:
            say(f"The {entry.kind} {entry.name} is removed: {file.name} no longer defines it.")


@plugins.command()
def remove(file: Annotated[Path, typer.Argument(help="The file's name.")]) -> None:
    """Remove a file's plugins. Experiments that were submitted keep their versions."""
    with connect() as client:
        client.remove_plugins(file)
    say(f"{file.name} removed")


def _print_plugins(entries: list[PluginEntry]) -> None:
    rows = (
        [each.kind, each.name, each.file, (each.sha256 or "")[:HASH_DIGITS], each.description]
        for each in entries
    )
    print_table(["kind", "name", "file", "version", "description"], rows)
