"""Routes that say what can be trained, and that take uploads."""

import asyncio
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Query, Request
from fastapi import Path as InPath
from fastapi.concurrency import run_in_threadpool

from dropworks.data.sources import listing, uploads
from dropworks.data.sources.description import describe
from dropworks.models.catalog import models
from dropworks.schemas import Dataset, DatasetEntry, Items, ModelEntry
from dropworks.spec.experiment import DatasetName
from dropworks_service import datasets, plugins
from dropworks_service.api.dependencies import TheService, chunks
from dropworks_service.errors import Conflict, NotFound
from dropworks_service.service import Service

router = APIRouter(tags=["models and data"])

UploadName = Annotated[DatasetName, InPath(description="The upload's name.")]

_FILE = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}

# Reading one data set at a time bounds the memory, and those that wait hold no request thread.
_reader = ThreadPoolExecutor(1, "dropworks-datasets")


@router.get("/models")
def list_models(service: TheService) -> Items[ModelEntry]:
    """The built-in models, and those that installed packages and plugins add."""
    added = {
        each.name: each.model_info() for each in plugins.added(service) if each.kind == "model"
    }
    described = [{"name": name, **vars(info)} for name, info in (models() | added).items()]
    return Items(items=[ModelEntry.model_validate(entry) for entry in described])


@router.get("/datasets")
def list_datasets(service: TheService) -> Items[DatasetEntry]:
    """The built-in data sets, those in the data directory, the uploads and those of plugins."""
    stored = listing.datasets(service.settings.data_dir, service.storage)
    entries = {entry.name: entry for entry in stored} | _of_plugins(service)
    return Items(items=list(entries.values()))


def _of_plugins(service: Service) -> dict[str, DatasetEntry]:
    return {
        each.name: DatasetEntry(
            name=each.name, source="plugin", description=each.description or f"From {each.file}"
        )
        for each in plugins.added(service)
        if each.kind == "dataset"
    }


@router.get("/datasets/{name}")
async def get_dataset(
    service: TheService,
    name: Annotated[DatasetName, InPath(description="What specs call it.")],
) -> Dataset:
    """Its classes with their counts, its splits, and what is left out. Downloads nothing."""
    where = service.settings.data_dir, service.storage
    of_plugins = await run_in_threadpool(_of_plugins, service)
    if name in of_plugins:
        return Dataset(**of_plugins[name].model_dump())
    if dataset := await asyncio.wrap_future(_reader.submit(describe, name, *where)):
        return dataset
    raise NotFound(await run_in_threadpool(listing.missing, name, *where, of_plugins))


@router.post(
    "/datasets",
    status_code=201,
    openapi_extra={"requestBody": {"required": True, "content": _FILE}},
)
async def upload_dataset(
    service: TheService,
    request: Request,
    name: Annotated[DatasetName, Query(description="What specs will call it.")],
) -> Dataset:
    """Keep the body as a data set: a zip or tar of class folders, an .npz, or a Parquet file."""
    storage, data_dir = service.storage, service.settings.data_dir
    if name in await run_in_threadpool(_of_plugins, service):
        raise Conflict(f"a plugin has a data set {name!r}: choose another name")
    try:
        await run_in_threadpool(uploads.check_name, storage, name, data_dir)
        with tempfile.NamedTemporaryFile(dir=service.settings.home, prefix="upload-") as file:
            advice = "put data of this size in the data directory"
            async for chunk in chunks(request, int(uploads.LIMITS.file_bytes), advice):
                await run_in_threadpool(file.write, chunk)
            file.flush()
            work = _reader.submit(uploads.store, storage, name, Path(file.name), data_dir=data_dir)
            return await asyncio.wrap_future(work)
    except FileExistsError as error:
        raise Conflict(f"{error}: choose another name") from None


@router.delete("/datasets/{name}", status_code=204)
def delete_dataset(service: TheService, name: UploadName) -> None:
    """Remove an upload. Finished experiments and their models stay."""
    if name in _of_plugins(service):
        raise Conflict(f"{name!r} is a plugin's data set: use `dropworks plugins remove`.")
    with service.database.read() as connection:
        if user := datasets.unfinished_on(connection, name):
            raise Conflict(f"{user} still needs {name!r}: let it finish, or cancel it.")
    try:
        uploads.remove(service.storage, name)
    except FileNotFoundError as error:
        raise NotFound(str(error)) from None
