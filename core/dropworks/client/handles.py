"""Handles on one experiment or sweep."""

import secrets
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any, BinaryIO, ClassVar, Generic, Self, TypeVar

import httpx

from dropworks.checksums import Buffer, checked
from dropworks.client.transport import ClientError, Transport, Unreachable
from dropworks.comparison.results import Comparison
from dropworks.files import atomic_write
from dropworks.predictions import HeldOut
from dropworks.records import EpochMetrics
from dropworks.schemas import (
    API,
    REPORT_SUFFIXES,
    Confusion,
    Experiment,
    Items,
    LogLine,
    Prediction,
    Sweep,
    Work,
)
from dropworks.spec.experiment import ObjectiveName

W = TypeVar("W", bound=Work)


def follow(transport: Transport, path: str, kind: type[W]) -> Iterator[W | LogLine | EpochMetrics]:
    """The events at `path`, up to the first state that is neither queued nor running."""
    for event, data in transport.events(path):
        if event == "log":
            yield LogLine.model_validate_json(data)
        elif event == "epoch":
            yield EpochMetrics.model_validate_json(data)
        elif event == "state":
            yield (state := kind.model_validate_json(data))
            if not state.status.active:
                return


class Handle(Generic[W]):
    """What can be done to experiments and sweeps alike. Each call asks the server."""

    collection: ClassVar[str]
    kind: type[W]

    def __init__(self, transport: Transport, id: str) -> None:
        self.id = id
        self._transport = transport
        self._path = f"{API}/{self.collection}/{id}"

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.id!r})"

    @classmethod
    def create(cls, transport: Transport, path: str, body: object, key: str | None) -> Self:
        """Post with an idempotency key, so that a retry can't create a second one."""
        headers = {"Idempotency-Key": key or secrets.token_hex(16)}
        response = transport.request("POST", path, json=body, headers=headers)
        return cls(transport, response.json()["id"])

    def get(self) -> W:
        return self._ask("GET", "")

    def cancel(self) -> W:
        return self._ask("POST", "/cancel")

    def pause(self) -> W:
        return self._ask("POST", "/pause")

    def resume(self) -> W:
        return self._ask("POST", "/resume")

    def delete(self) -> None:
        self._transport.request("DELETE", self._path)

    def logs(self) -> list[LogLine]:
        return Items[LogLine].model_validate_json(self._read("/logs")).items

    def events(self) -> Iterator[W | LogLine | EpochMetrics]:
        """Its progress from the start, until it has ended or is paused. Survives a restart."""
        return follow(self._transport, f"{self._path}/events", self.kind)

    def wait(self, timeout: float | None = None) -> W:
        """Block until it has ended or is paused. Check `status` on what this returns."""
        if timeout is None:
            *_, last = (event for event in self.events() if isinstance(event, self.kind))
            return last
        deadline, pause = time.monotonic() + timeout, 0.01
        while (state := self.get()).status.active:
            if time.monotonic() > deadline:
                reason = f": {state.status_reason}" if state.status_reason else ""
                raise TimeoutError(f"{self.id} is still {state.status}{reason}")
            time.sleep(pause := min(1.3 * pause, 0.5))
        return state

    def export(self, path: Path | str) -> Path:
        """Download the model, which `dropworks.export.load_model` opens.

        A sweep's is the model of the configuration that it recommends.
        """
        model = blocks(self._transport, f"{self._path}/model")
        return _save(checked(model, f"The download of {self.id}", "Export it again."), Path(path))

    def _ask(self, method: str, suffix: str) -> W:
        response = self._transport.request(method, self._path + suffix)
        return self.kind.model_validate_json(response.content)

    def _read(self, suffix: str) -> bytes:
        return self._transport.request("GET", self._path + suffix).content


class ExperimentHandle(Handle[Experiment]):
    collection = "experiments"
    kind = Experiment

    def metrics(self) -> list[EpochMetrics]:
        return Items[EpochMetrics].model_validate_json(self._read("/metrics")).items

    def predictions(
        self, split: HeldOut | None = None, *, wrong: bool = False
    ) -> Iterator[Prediction]:
        """Its answers on the validation and test examples, or only the wrong ones, as they come."""
        query, rest = {"split": split, "wrong": wrong, "format": "jsonl"}, b""
        for block in blocks(self._transport, f"{self._path}/predictions", params=query):
            *lines, rest = (rest + block).split(b"\n")
            yield from map(Prediction.model_validate_json, lines)

    def export_predictions(
        self, file: BinaryIO, split: HeldOut | None = None, *, wrong: bool = False
    ) -> None:
        """Write its predictions to a binary file as CSV."""
        query = {"split": split, "wrong": wrong, "format": "csv"}
        file.writelines(blocks(self._transport, f"{self._path}/predictions", params=query))

    def confusion(self, split: HeldOut = "test") -> Confusion:
        """The confusion matrix, and each class's precision, recall and F1."""
        return Confusion.model_validate_json(self._read(f"/confusion?split={split}"))

    def fork(
        self, changes: Mapping[str, Any] | None = None, *, idempotency_key: str | None = None
    ) -> Self:
        """A new experiment from this one's checkpoint, with changes laid over its spec."""
        return self.create(self._transport, f"{self._path}/fork", changes or {}, idempotency_key)

    def export_metrics(self, path: Path | str) -> Path:
        """Download its metrics as CSV, a line for each epoch."""
        return _save(blocks(self._transport, f"{self._path}/metrics/export"), Path(path))


class SweepHandle(Handle[Sweep]):
    collection = "sweeps"
    kind = Sweep

    def comparison(
        self,
        *,
        objective: ObjectiveName | None = None,
        last_epochs: int | None = None,
        target_error: float | None = None,
        curves: bool = False,
    ) -> Comparison:
        """Its configurations so far, best first, and its verdict once it has ended.

        With another objective than the sweep's own, the verdict says that it was chosen afterwards.
        """
        options: dict[str, object] = {"objective": objective, "last_epochs": last_epochs}
        options |= {"target_error": target_error, "curves": curves}
        return compared(self._transport, f"{self._path}/comparison", options)

    def extend(
        self, changes: Mapping[str, Any] | None = None, *, idempotency_key: str | None = None
    ) -> Self:
        """Reopen it with more seeds, configurations or epochs, as changes laid over its spec."""
        return self.create(self._transport, f"{self._path}/extend", changes or {}, idempotency_key)

    def report(self, path: Path | str) -> Path:
        """Download its report. The suffix gives the format: .html, .md, .tex or .csv."""
        formats = {suffix: format for format, suffix in REPORT_SUFFIXES.items()}
        if (format := formats.get(Path(path).suffix.lower())) is None:
            raise ClientError(f"{path} names no format: end it in one of {', '.join(formats)}.")
        options = {"params": {"format": format}, "timeout": None}
        return _save(blocks(self._transport, f"{self._path}/report", **options), Path(path))


def compared(transport: Transport, path: str, options: Mapping[str, Any]) -> Comparison:
    return Comparison.model_validate_json(transport.request("GET", path, params=options).content)


def _save(content: Iterable[Buffer], target: Path) -> Path:
    with atomic_write(target) as file:
        file.writelines(content)
    return target


def blocks(transport: Transport, path: str, **options: Any) -> Iterator[bytes]:
    with closing(transport.request("GET", path, stream=True, **options)) as response:
        try:
            yield from response.iter_bytes()
        except httpx.TransportError:
            raise Unreachable(f"The download from {transport.url} was cut short.") from None
