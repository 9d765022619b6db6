"""Commands for data sets, models and predictions."""

import sys
from contextlib import redirect_stdout
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from dropworks.records import DataSummary
from dropworks.schemas import Dataset
from dropworks.spec import ExperimentSpec
from dropworks.spec.sweep import SweepSpec
from dropworks_service.cli.connection import WorkId, connect, find
from dropworks_service.cli.terminal import AsJson, err, percent, print_json, print_table, say

commands = typer.Typer()
datasets = typer.Typer(invoke_without_command=True)
commands.add_typer(datasets, name="datasets")

Force = Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")]


@datasets.callback()
def list_datasets(context: typer.Context, as_json: AsJson = False) -> None:
    """List the data sets, show one, or add or remove an upload."""
    if context.invoked_subcommand is None:
        with connect() as client:
            found = client.datasets()
        rows = ([entry.name, entry.source, entry.description] for entry in found)
        print_json(found) if as_json else print_table(["name", "source", "description"], rows)


@datasets.command()
def add(
    name: str, path: Annotated[Path, typer.Argument(exists=True)], as_json: AsJson = False
) -> None:
    """Upload class folders, an archive of them, an .npz or a Parquet file."""
    with connect() as client, err.status("Uploading"):
        dataset = client.add_dataset(name, path)
    print_json(dataset) if as_json else _print_dataset(f"{dataset.name} added", dataset)


@datasets.command()
def show(name: str, as_json: AsJson = False) -> None:
    """Show a data set's classes and splits, and what is left out of it."""
    with connect() as client, err.status("Reading"):
        dataset = client.dataset(name)
    title = f"{dataset.name}: {dataset.description}"
    print_json(dataset) if as_json else _print_dataset(title, dataset)


def _print_dataset(title: str, dataset: Dataset) -> None:
    say(title)
    if dataset.source == "plugin":
        say("Only runners run a plugin. An experiment on it shows its classes and splits.")
        return
    if dataset.data is None:
        say("It is not in the server's data directory yet.")
        return
    print_data(dataset.data)
    if dataset.warning:
        say(f"With default settings, an experiment on it will be refused. {dataset.warning}")
    if not dataset.decoded:
        say("Its files are too many to decode here. An experiment names any that it leaves out.")


def print_data(data: DataSummary) -> None:
    say(data.sizes())
    print_table(["class", "train>", "val>", "test>"], data.by_class())
    for note in data.notes():
        say(note)


@datasets.command()
def remove(name: str) -> None:
    """Delete an upload."""
    with connect() as client:
        client.remove_dataset(name)
    say(f"{name} removed")


@commands.command()
def models(as_json: AsJson = False) -> None:
    """List the models."""
    with connect() as client:
        found = client.models()
    rows = ([entry.name, entry.ratios, entry.description] for entry in found)
    print_json(found) if as_json else print_table(["name", "ratios", "description"], rows)


@commands.command()
def export(
    id: WorkId,
    path: Annotated[
        Path | None, typer.Argument(dir_okay=False, help="By default ID.safetensors.")
    ] = None,
    force: Force = False,
) -> None:
    """Save an experiment's model, or the one that a sweep recommends, and print the file's path."""
    with connect() as client:
        handle = find(client, id)
        say(handle.export(writable(path or Path(f"{handle.id}.safetensors"), force=force)))


def writable(path: Path, *, force: bool) -> Path:
    if path.exists() and not force:
        raise FileExistsError(f"{path} exists: give another path, or --force.")
    return path


@commands.command()
def predict(
    model: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="An exported model.")],
    images: Annotated[list[Path], typer.Argument(exists=True, dir_okay=False)],
    views: Annotated[bool, typer.Option(help="Average over the model's mirrored views.")] = False,
    plugin: Annotated[
        list[Path] | None,
        typer.Option(exists=True, dir_okay=False, help="The Python file that defines the model."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Label image files with an exported model. Needs no server."""
    from dropworks.export import load_model
    from dropworks.plugins.loading import import_file

    with redirect_stdout(sys.stderr):  # A plugin's file may print.
        for file in plugin or ():
            import_file(file)
    labelled = list(zip(images, load_model(model).predict(images, views=views), strict=True))
    if as_json:
        print_json(
            [{"path": path, "class": name, "probability": p} for path, (name, p) in labelled]
        )
    else:
        rows = ([path, name, percent(p)] for path, (name, p) in labelled)
        print_table(["file", "class", "probability>"], rows)


class _Kind(StrEnum):
    EXPERIMENT = "experiment"
    SWEEP = "sweep"


@commands.command()
def schema(kind: Annotated[_Kind, typer.Argument()] = _Kind.EXPERIMENT) -> None:
    """Print the JSON Schema of a spec, for editors."""
    print_json((SweepSpec if kind == _Kind.SWEEP else ExperimentSpec).model_json_schema())
