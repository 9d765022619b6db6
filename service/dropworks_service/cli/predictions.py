"""What a model predicted: the command for each example, and the tables by class."""

import sys
from collections.abc import Iterator
from itertools import islice
from typing import Annotated

import typer

from dropworks.client import ApiError
from dropworks.client.handles import ExperimentHandle
from dropworks.predictions import HeldOut
from dropworks.schemas import Prediction
from dropworks_service.cli.connection import connect
from dropworks_service.cli.terminal import AsJson, percent, print_table, say

commands = typer.Typer()

_MOST_CLASSES_IN_A_MATRIX = 20
_LINES_AT_ONCE = 1000


@commands.command()
def predictions(
    id: Annotated[str, typer.Argument(help="An experiment's id, or the start of it.")],
    split: Annotated[HeldOut | None, typer.Option(help="Only this split.")] = None,
    wrong: Annotated[bool, typer.Option("--wrong", help="Only the wrong answers.")] = False,
    as_json: AsJson = False,
    csv: Annotated[bool, typer.Option("--csv", help="Print CSV instead.")] = False,
) -> None:
    """List each validation and test example, with its label and the model's answer."""
    if as_json and csv:
        raise typer.BadParameter("give one of --json and --csv")
    with connect() as client:
        handle = client.experiment(id)
        if csv:
            handle.export_predictions(sys.stdout.buffer, split, wrong=wrong)
            return
        found = handle.predictions(split, wrong=wrong)
        _print_json(found) if as_json else _print_lines(found)


def print_classes(handle: ExperimentHandle) -> None:
    """Each class's figures on the test split, and the confusion matrix if it fits a terminal."""
    try:
        confusion = handle.confusion()
    except ApiError as refusal:
        say(f"\n{refusal}")
        return
    say("\nOn the test split")
    print_table(
        ["class", "examples>", "predicted>", "precision>", "recall>", "f1>"],
        (
            [
                *(each.name, each.examples, each.predicted),
                *(percent(each.precision), percent(each.recall)),
                None if each.f1 is None else f"{each.f1:.3f}",
            ]
            for each in confusion.classes
        ),
    )
    if confusion.matrix and len(confusion.classes) <= _MOST_CLASSES_IN_A_MATRIX:
        # The columns are numbered, since a row of long names would not fit.
        rows = list(enumerate(zip(confusion.classes, confusion.matrix, strict=True)))
        say("\nConfusion matrix, with a row for each label and a column for each answer")
        print_table(
            [">", "label", *(f"{number}>" for number, _ in rows)],
            ([number, each.name, *counts] for number, (each, counts) in rows),
        )


def _print_json(found: Iterator[Prediction]) -> None:
    """One array, written as its items arrive."""
    opening = "["
    for each in found:
        print(f"{opening}\n  {each.model_dump_json()}", end="")
        opening = ","
    print("[]" if opening == "[" else "\n]")


def _print_lines(found: Iterator[Prediction]) -> None:
    """A table whose widths follow its first lines, so that the rest need not be held."""
    rows = (
        [
            *(each.split, each.file or f"{each.saved_in} row {each.row}"),
            *(each.label, each.predicted, f"{each.confidence:.1%}"),
        ]
        for each in found
    )
    lines = [["split", "example", "label", "predicted", "confidence"]]
    lines += islice(rows, _LINES_AT_ONCE)
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    while lines:
        say("\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines))
        lines = list(islice(rows, _LINES_AT_ONCE))
