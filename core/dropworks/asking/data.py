"""From what the user typed, a path or a name, to a data set that the server knows."""

import hashlib
import os
import re
import zipfile
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path

from dropworks.client import ApiError, Client
from dropworks.data.catalog import BUILT_IN, dataset_info
from dropworks.data.files.errors import reading
from dropworks.data.sources.uploads import pack
from dropworks.errors import DataError
from dropworks.schemas import Dataset, Experiment

_HASH_DIGITS = 12
_LONGEST_STEM = 40


def find(client: Client, data: str | os.PathLike[str], say: Callable[[str], object]) -> Dataset:
    """A path that exists is uploaded. Only a built-in name wins over a path."""
    path = Path(data).expanduser()
    if isinstance(data, str) and data in BUILT_IN:
        if path.exists():
            say(f"This is the built-in {data}. For the one in this folder, write ./{data}")
        return client.dataset(data)
    if data and path.exists():
        return client.dataset(_upload(client, path, say))
    if not isinstance(data, str) or not re.fullmatch(r"[^./\\][^/\\]*", data):
        raise DataError(f"there is no file or folder {os.fspath(data)!r}")
    return client.dataset(data)


def read_on_a_runner(client: Client, dataset: Dataset, model: str) -> Dataset:
    """Only a runner calls a plugin or downloads, so start a run and end it once it has the data."""
    spec = {
        "name": f"Reading {dataset.name}"[:200],
        "dataset": {"name": dataset.name},
        "model": {"name": model},
        "training": {"epochs": 1},
        "resources": {"cpus_per_worker": 1},
    }
    run = client.submit(spec)
    try:
        states = (event for event in run.events() if isinstance(event, Experiment))
        data = next((state.data for state in states if state.data), None)
        if data is None:
            raise DataError(f"{dataset.name} could not be read: {run.get().status_reason}")
    finally:
        with suppress(ApiError):  # It may have ended.
            run.cancel()
    run.wait()
    run.delete()
    return dataset.model_copy(update={"data": data, "image_side": dataset_info(dataset.name).side})


def _upload(client: Client, path: Path, say: Callable[[str], object]) -> str:
    """The name ends in a hash of the contents, so it never stands for any others."""
    with pack(path) as packed:
        stem = re.sub(r"[^\w-]+", "-", Path(os.path.abspath(path)).stem)[:_LONGEST_STEM]  # noqa: PTH100
        name = f"{stem or 'data'}-{_digest(packed, of_folder=path.is_dir())[:_HASH_DIGITS]}"
        if any(entry.name == name for entry in client.datasets()):
            say(f"{path} is unchanged since it was uploaded as {name}.")
            return name
        say(f"Uploading {path} as {name}.")
        try:
            client.add_dataset(name, packed)
        except ApiError as error:
            if error.status != HTTPStatus.CONFLICT:  # Another upload of the same came first.
                raise
    return name


def _digest(packed: Path, *, of_folder: bool) -> str:
    """A folder's covers the names and contents of its files, and not their dates."""
    with reading(packed), packed.open("rb") as file:
        if not of_folder:
            return hashlib.file_digest(file, "sha256").hexdigest()
        digest = hashlib.sha256()
        with zipfile.ZipFile(file) as archive:
            for member in archive.infolist():
                digest.update(f"{member.filename}\0{member.file_size}\0".encode())
                with archive.open(member) as content:
                    while block := content.read(2**20):
                        digest.update(block)
        return digest.hexdigest()
