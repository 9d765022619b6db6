"""Output and exit codes. Markup is off, so users' text stays text."""

import re
from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import Annotated, Literal

import typer
from pydantic_core import to_json
from rich.console import Console
from rich.table import Table
from rich.text import Text

from dropworks.schemas import Status

out = Console(markup=False, highlight=False, emoji=False)
err = Console(markup=False, highlight=False, emoji=False, stderr=True)

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON instead.")]

_COLOURS = {Status.SUCCEEDED: "green", Status.FAILED: "red", Status.RUNNING: "cyan"}
_UNBOUNDED_WIDTH = 10_000


class Exit(IntEnum):
    NOT_SUCCEEDED = 1
    REFUSED = 2
    NO_SERVER = 3
    INTERRUPTED = 130


def _plain(value: object) -> str:
    """Text without the control characters that would steer the terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", "\ufffd", str(value))


def say(line: object, console: Console = out) -> None:
    console.print(_plain(line), soft_wrap=True)


def complain(*lines: object) -> None:
    for line in lines:
        err.print(Text.assemble(("Error: ", "bold red"), _plain(line)), soft_wrap=True)


def print_json(value: object) -> None:
    print(to_json(value, indent=2).decode())


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A header that ends in `>` aligns its column to the right."""
    table = Table(box=None, header_style="bold", pad_edge=False, show_header=any(headers))
    for header in headers:
        justify: Literal["left", "right"] = "right" if header.endswith(">") else "left"
        keep = header == "id"
        table.add_column(header.rstrip(">"), justify=justify, overflow="fold", no_wrap=keep)
    for row in rows:
        table.add_row(*map(_cell, row))
    if not out.is_terminal:  # a pipe has no width to wrap at
        out.width = _UNBOUNDED_WIDTH
    out.print(table)


def _cell(value: object) -> Text:
    style = _COLOURS.get(value, "yellow") if isinstance(value, Status) else ""
    return Text("" if value is None else _plain(value), style)


def percent(fraction: float | None) -> str | None:
    return None if fraction is None else f"{fraction:.2%}"
