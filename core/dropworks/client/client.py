"""The client's entry point."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any, BinaryIO, Self, TypeVar, overload
from urllib.parse import quote

from pydantic import BaseModel

from dropworks.client import local
from dropworks.client.handles import ExperimentHandle, Handle, SweepHandle, W, blocks, compared
from dropworks.client.transport import ClientError, Transport, Unreachable
from dropworks.comparison.results import MAX_COMPARED, TOO_MANY, Comparison
from dropworks.schemas import (
    API,
    MAX_PAGE_SIZE,
    Dataset,
    DatasetEntry,
    Experiment,
    ExportFormat,
    Items,
    ModelEntry,
    NewToken,
    Page,
    PluginEntry,
    PluginFile,
    Queue,
    Sweep,
    Token,
)
from dropworks.settings import DEFAULT_PORT, Settings
from dropworks.spec import ExperimentSpec, documents
from dropworks.spec.experiment import ObjectiveName
from dropworks.spec.sweep import SweepSpec, is_sweep

M = TypeVar("M", bound=BaseModel)
H = TypeVar("H", bound=Handle[Any])
Spec = BaseModel | Mapping[str, Any] | PathLike[str] | str
"""A spec, its plain data, or the path of a YAML or JSON file."""

_ID_LENGTH = 12
_DEFAULT_URL = f"http://127.0.0.1:{DEFAULT_PORT}"


def _document(spec: Spec) -> Any:
    if isinstance(spec, BaseModel):
        return spec.model_dump(mode="json", exclude_unset=isinstance(spec, SweepSpec))
    return spec if isinstance(spec, Mapping) else documents.read(Path(spec))


class Client:
    """By default it talks to `DROPWORKS_URL` with `DROPWORKS_TOKEN`, or to the local server.

    A request that gets no answer is repeated for `patience` seconds.
    """

    def __init__(
        self, url: str | None = None, token: str | None = None, *, patience: float = 30
    ) -> None:
        settings = Settings()
        url = url or settings.url
        token = token or (settings.token.get_secret_value() if settings.token else None)
        if url and not local.is_local(settings, url, token):
            self.transport = Transport(url, token, patience)
        else:
            locate = partial(local.locate, settings, url, token)
            with suppress(Unreachable):  # The server may yet start.
                url, _ = locate()
            self.transport = Transport(url or _DEFAULT_URL, None, patience, locate)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.transport.close()

    @overload
    def submit(
        self, spec: ExperimentSpec, *, idempotency_key: str | None = None
    ) -> ExperimentHandle: ...
    @overload
    def submit(self, spec: SweepSpec, *, idempotency_key: str | None = None) -> SweepHandle: ...
    @overload
    def submit(self, spec: Spec, *, idempotency_key: str | None = None) -> Any: ...
    def submit(self, spec: Spec, *, idempotency_key: str | None = None) -> Handle[Any]:
        """Queue an experiment, or a sweep: a spec with a `base` and a `space`."""
        document = _document(spec)
        handle = SweepHandle if is_sweep(document) else ExperimentHandle
        path = f"{API}/{handle.collection}"
        return handle.create(self.transport, path, document, idempotency_key)

    def experiment(self, id: str) -> ExperimentHandle:
        """By its id, or by a start of it that no other has."""
        return self._find(ExperimentHandle, id)

    def experiments(
        self, filter: str | None = None, *, order_by: str | None = None, limit: int | None = None
    ) -> Iterator[Experiment]:
        """The history, fetched a page at a time."""
        return self._history(ExperimentHandle, filter, order_by, limit)

    def sweep(self, id: str) -> SweepHandle:
        """By its id, or by a start of it that no other has."""
        return self._find(SweepHandle, id)

    def sweeps(
        self, filter: str | None = None, *, order_by: str | None = None, limit: int | None = None
    ) -> Iterator[Sweep]:
        """The sweeps, fetched a page at a time."""
        return self._history(SweepHandle, filter, order_by, limit)

    def export_history(
        self,
        file: BinaryIO,
        filter: str | None = None,
        *,
        order_by: str | None = None,
        limit: int | None = None,
        format: ExportFormat = "csv",
        sweeps: bool = False,
    ) -> None:
        """Write the experiments that match, or the sweeps, to a binary file as they arrive."""
        query = {"filter": filter, "order_by": order_by, "limit": limit, "format": format}
        path = f"{API}/{'sweeps' if sweeps else 'experiments'}/export"
        file.writelines(blocks(self.transport, path, params=query))

    def compare(
        self,
        experiment_ids: Iterable[str],
        *,
        objective: ObjectiveName | None = None,
        last_epochs: int | None = None,
        target_error: float | None = None,
        curves: bool = False,
    ) -> Comparison:
        """Compare experiments by configuration. The first one's is the baseline."""
        # A far longer list would not even fit in a URL.
        if len(ids := list(dict.fromkeys(experiment_ids))) > MAX_COMPARED:
            raise ClientError(TOO_MANY)
        question = {"objective": objective, "last_epochs": last_epochs, "curves": curves}
        options = {"experiment": ids, "target_error": target_error, **question}
        return compared(self.transport, f"{API}/comparison", options)

    def queue(self) -> Queue:
        return self._ask("GET", "/queue", Queue)

    def models(self) -> list[ModelEntry]:
        return self._ask("GET", "/models", Items[ModelEntry]).items

    def datasets(self) -> list[DatasetEntry]:
        return self._ask("GET", "/datasets", Items[DatasetEntry]).items

    def dataset(self, name: str) -> Dataset:
        """What was understood of a data set: its classes, its splits, and what is left out."""
        return self._ask("GET", f"/datasets/{quote(name, safe='')}", Dataset, timeout=None)

    def add_dataset(self, name: str, path: Path | str) -> Dataset:
        """Upload class folders, an archive of them, an .npz or a Parquet file."""
        from dropworks.data.sources.uploads import pack  # slow to import, and seldom needed

        with pack(Path(path)) as packed, packed.open("rb") as file:
            options = {"params": {"name": name}, "content": file, "timeout": None}
            return self._ask("POST", "/datasets", Dataset, retry=False, **options)

    def remove_dataset(self, name: str) -> None:
        self.transport.request("DELETE", f"{API}/datasets/{quote(name, safe='')}")

    def plugins(self) -> list[PluginEntry]:
        return self._ask("GET", "/plugins", Items[PluginEntry]).items

    def add_plugins(self, path: Path | str) -> list[PluginEntry]:
        """Run a Python file in this process, and upload it with what it defines.

        It replaces the server's file of the same name. This needs the admin token.
        """
        from dropworks.plugins.loading import load_source  # It imports torch.

        name, source = Path(path).name, Path(path).read_bytes()
        if not name.endswith(".py"):
            raise ClientError(f"{path} should be a Python file, whose name ends in .py.")
        try:
            text = source.decode()
        except UnicodeDecodeError as error:
            raise ClientError(f"{path} should be saved as UTF-8: {error}.") from None
        upload = PluginFile.parse({"source": text, "plugins": load_source(source, name)})
        route, body = f"/plugins/{quote(name, safe='')}", upload.model_dump(mode="json")
        return self._ask("PUT", route, Items[PluginEntry], json=body).items

    def remove_plugins(self, file: Path | str) -> None:
        """Remove what a file defines, by the file's name. This needs the admin token."""
        self.transport.request("DELETE", f"{API}/plugins/{quote(Path(file).name, safe='')}")

    def tokens(self) -> list[Token]:
        return self._ask("GET", "/tokens", Items[Token]).items

    def create_token(self, name: str) -> NewToken:
        return self._ask("POST", f"/tokens/{quote(name, safe='')}", NewToken, retry=False)

    def revoke_token(self, name: str) -> None:
        self.transport.request("DELETE", f"{API}/tokens/{quote(name, safe='')}")

    def _ask(self, method: str, path: str, answer: type[M], **options: Any) -> M:
        response = self.transport.request(method, API + path, **options)
        return answer.model_validate_json(response.content)

    def _history(
        self, handle: type[Handle[W]], filter: str | None, order_by: str | None, limit: int | None
    ) -> Iterator[W]:
        size = min(limit or MAX_PAGE_SIZE, MAX_PAGE_SIZE)
        query = {"filter": filter or None, "order_by": order_by or None, "page_size": size}
        answer = Page[handle.kind]  # type: ignore[name-defined]

        def items() -> Iterator[W]:
            while True:
                page = self._ask("GET", f"/{handle.collection}", answer, params=query)
                yield from page.items
                if page.next_page_token is None:
                    return
                query["page_token"] = page.next_page_token

        return islice(items(), limit)

    def _find(self, handle: type[H], start: str) -> H:
        noun = handle.collection.removesuffix("s")
        if not re.fullmatch(r"[0-9a-z]+", start):
            raise ClientError(f"{start!r} is no {noun}'s id: `dropworks list` shows the ids.")
        if len(start) >= _ID_LENGTH:
            return handle(self.transport, start)
        found = [work.id for work in self._history(handle, f"id like '{start}%'", None, 5)]
        if len(found) == 1:
            return handle(self.transport, found[0])
        if found:
            raise ClientError(f"Several ids start with {start!r}: {', '.join(found)}.")
        raise ClientError(f"No {noun}'s id starts with {start!r}.")
