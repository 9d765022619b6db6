"""Commands that start, follow and stop work."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Annotated, Any

import typer

from dropworks.client import Client, ClientError, Unreachable
from dropworks.nested import with_value
from dropworks.schemas import LogLine, Status, Work
from dropworks.settings import Settings
from dropworks.spec import SpecError, documents
from dropworks.spec.sweep import is_sweep, placed
from dropworks.spec.versions import parse_experiment, parse_sweep
from dropworks_service.cli import progress
from dropworks_service.cli.connection import WorkId, connect, find, stop_on_sigterm
from dropworks_service.cli.terminal import AsJson, Exit, err, print_json, say

commands = typer.Typer()

SpecFile = Annotated[
    Path,
    typer.Argument(exists=True, dir_okay=False, help="An experiment or a sweep: YAML or JSON."),
]
SweepId = Annotated[str, typer.Argument(metavar="SWEEP", help="A sweep's id, or the start of it.")]
Changes = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="PATH=VALUE", help="Change a field, as in training.epochs=3."),
]


def parse_changes(changes: list[str] | None) -> Iterator[tuple[str, Any]]:
    for change in changes or []:
        path, equals, value = change.partition("=")
        if not (equals and path.strip()):
            raise typer.BadParameter(f"{change!r} should be PATH=VALUE", param_hint="--set")
        yield path.strip(), documents.parse(value.encode())


def _changed(document: Any, changes: list[str] | None) -> Any:
    for path, value in parse_changes(changes):
        document = with_value(document, placed(path) if is_sweep(document) else path, value)
    return document


def _read(spec: Path, changes: list[str] | None) -> Any:
    document = _changed(documents.read(spec), changes)
    if not Settings().url:  # Another machine may have other packages, which add other models.
        _check_before_ray_starts(document)
    return document


def _check_before_ray_starts(document: Any) -> None:
    parse = parse_sweep if is_sweep(document) else parse_experiment
    try:
        parse(document, [])
    except SpecError:  # It may name a plugin. Asking for those is slower, so it comes second.
        with connect() as client:
            added = [entry.plugin() for entry in client.plugins()]
        parse(document, added)


def _report(work: Work, as_json: bool) -> None:
    reason = f": {work.status_reason}" if work.status_reason else ""
    print_json(work) if as_json else say(f"{work.id} {work.status}{reason}")


def _conclude(work: Work, as_json: bool) -> None:
    print_json(work) if as_json else say(f"{work.id} {work.status}")
    raise typer.Exit(0 if work.status == Status.SUCCEEDED else Exit.NOT_SUCCEEDED)


def _follow(client: Client, id: str, as_json: bool, *, owned: bool, skip: int = 0) -> Work:
    """Watch to the end. Ctrl-C pauses work that this command started.

    The first `skip` lines of the log are left out.
    """
    handle, lines = find(client, id), count()
    events = (e for e in handle.events() if not isinstance(e, LogLine) or next(lines) >= skip)
    try:
        return progress.watch(events, quiet=as_json)
    except KeyboardInterrupt:
        if owned:
            with suppress(ClientError):
                handle.pause()
                say(f"Pausing {id}. To go on: dropworks resume {id} && dropworks watch {id}", err)
        raise typer.Exit(Exit.INTERRUPTED) from None


@commands.command()
def run(spec: SpecFile, changes: Changes = None, as_json: AsJson = False) -> None:
    """Run a spec to its end, on the server if one is up, or else on one of its own."""
    document, id = _read(spec, changes), None
    stop_on_sigterm()
    while True:
        try:
            with connect(trains=True) as client:
                id = id or client.submit(document).id
                _conclude(_follow(client, id, as_json, owned=True), as_json)
        except Unreachable:
            if id is None or Settings().url:
                raise
            say("The server has gone, so this command takes over.", err)


@commands.command()
def submit(spec: SpecFile, changes: Changes = None, as_json: AsJson = False) -> None:
    """Queue a spec on the running server, and print its id."""
    with Client(patience=3) as client:
        handle = client.submit(_read(spec, changes))
        print_json(handle.get()) if as_json else say(handle.id)


@commands.command()
def watch(id: WorkId, as_json: AsJson = False) -> None:
    """Follow work to its end. With no server up, this starts one and runs the queue."""
    with connect() as client:
        work = find(client, id).get()
    with connect(trains=work.status.active) as client:
        _conclude(_follow(client, work.id, as_json, owned=False), as_json)


@commands.command()
def extend(id: SweepId, changes: Changes = None, as_json: AsJson = False) -> None:
    """Add seeds, configurations or epochs to a sweep that has ended, and follow it to its end."""
    with connect() as client:
        handle = client.sweep(id)
        before, shown_lines = handle.get().spec, len(handle.logs())
        after = _changed(before, changes)
        handle.extend({name: value for name, value in after.items() if value != before.get(name)})
    stop_on_sigterm()
    with connect(trains=True) as client:
        _conclude(_follow(client, handle.id, as_json, owned=True, skip=shown_lines), as_json)


@commands.command()
def cancel(id: WorkId, as_json: AsJson = False) -> None:
    """End work for good."""
    with connect() as client:
        _report(find(client, id).cancel(), as_json)


@commands.command()
def pause(id: WorkId, as_json: AsJson = False) -> None:
    """Stop work at a checkpoint, and free its resources."""
    with connect() as client:
        _report(find(client, id).pause(), as_json)


@commands.command()
def resume(id: WorkId, as_json: AsJson = False) -> None:
    """Queue paused work again."""
    with connect() as client:
        _report(find(client, id).resume(), as_json)


@commands.command()
def fork(id: WorkId, changes: Changes = None, as_json: AsJson = False) -> None:
    """Queue a new experiment from another's checkpoint, and print its id."""
    with connect() as client:
        handle = client.experiment(id).fork(_changed({}, changes))
        print_json(handle.get()) if as_json else say(handle.id)
