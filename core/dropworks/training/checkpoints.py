"""All that an exact resume needs, and when writing it is worth its time."""

import secrets
import time
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

import torch
from pydantic import BaseModel
from torch import Tensor

from dropworks import checksums, tensorfile
from dropworks.data.progress import Progress
from dropworks.errors import ExperimentError
from dropworks.recipe import RECIPE, continued
from dropworks.records import Checkpoint, EpochMetrics
from dropworks.spec import ExperimentSpec
from dropworks.training.step import Step
from dropworks.training.team import Team

if TYPE_CHECKING:
    from dropworks.storage import Storage

_TIME_SHARE = 0.01
_MIN_INTERVAL, _MAX_INTERVAL = 1.0, 300.0
_CHEAP_SECONDS = 0.25
_ASSUMED_BYTES_PER_SECOND = 300e6


class EpochSoFar(BaseModel):
    """The position counts examples, so a fork can go on with another batch size."""

    examples: int = 0
    steps: int = 0
    seconds: float = 0.0
    rho_sum: float = 0.0
    lr: float = 0.0


class Position(BaseModel):
    epoch: int = 0
    """Epochs that are complete, with their evaluation."""
    step: int = 0
    current: EpochSoFar = EpochSoFar()
    last: EpochMetrics | None = None
    best: EpochMetrics | None = None


class _Header(BaseModel):
    model: str
    image_size: int
    data_fingerprint: str
    position: Position
    scaler: dict[str, Any]
    recipe: str = "1"


@dataclass(frozen=True)
class Saved:
    """A checkpoint that was read from the storage and found whole."""

    key: str
    header: _Header
    tensors: dict[str, Tensor]

    @classmethod
    def read(cls, storage: "Storage | None", key: str, progress: Progress) -> Self:
        if storage is None:
            raise ExperimentError(f"resuming from {key} needs the storage that holds it")
        try:
            content = storage.read(key, progress=progress)
        except FileNotFoundError:
            message = f"the checkpoint {key} is not in the storage. {checksums.RETRAIN}"
            raise ExperimentError(message) from None
        return cls(key, *tensorfile.decode("checkpoint", _Header, content, key))


@dataclass
class State:
    """A run between two steps."""

    step: Step
    fingerprint: str
    recipe: str = RECIPE
    position: Position = field(default_factory=Position)
    best_weights: dict[str, Tensor] = field(default_factory=dict)

    def keep_as_best(self, metrics: EpochMetrics) -> None:
        self.position.best = metrics
        weights = self.step.model.network.state_dict()
        self.best_weights = {name: weight.to("cpu", copy=True) for name, weight in weights.items()}

    def tensors(self) -> dict[str, Tensor]:
        step = self.step
        tensors = {"totals": step.totals}
        tensors |= _under("model", step.model.network.state_dict()) | _under(
            "best", self.best_weights
        )
        for name, weight in step.weights.items():
            tensors |= _under(f"optimizer/{name}", step.optimizer.state[weight])
        return tensors

    def encode(self, buffers: list[dict[str, Tensor]]) -> bytes:
        """`buffers` are each worker's own, such as BatchNorm's statistics."""
        model, tensors = self.step.model, self.tensors()
        for rank, own in enumerate(buffers[1:], 1):
            tensors |= _under(f"worker/{rank}", own)
        header = _Header(
            model=model.spec.model.name,
            image_size=model.preprocessing.image_size,
            data_fingerprint=self.fingerprint,
            position=self.position,
            scaler=self.step.scaler.state_dict(),
            recipe=self.recipe,
        )
        return tensorfile.encode("checkpoint", header, tensors)

    @torch.no_grad()
    def restore(self, checkpoint: Saved, rank: int) -> Checkpoint:
        """Settings stay the new spec's. Another kind of optimizer starts without moments."""
        header, saved, model = checkpoint.header, checkpoint.tensors, self.step.model
        self._check(header, model.spec)
        try:
            model.network.load_state_dict(_below("model", saved))
        except RuntimeError as error:
            raise ExperimentError(f"the checkpoint doesn't fit this model: {error}") from None
        for name, tensor in self.tensors().items():
            if name in saved and not name.startswith("model/"):
                tensor.copy_(saved[name])
        for name, tensor in _below(f"worker/{rank}", saved).items():
            model.network.get_buffer(name).copy_(tensor)
        if header.scaler:
            self.step.scaler.load_state_dict(header.scaler)
        self.recipe = continued(header.recipe)
        position = self.position = header.position
        if model.spec.training.keep == "last":
            position.best = None
        elif position.best:
            self.best_weights = _below("best", saved)
        elif position.last and not position.current.steps:
            self.keep_as_best(position.last)
        return Checkpoint(key=checkpoint.key, epoch=position.epoch, step=position.step)

    def _check(self, header: _Header, spec: ExperimentSpec) -> None:
        begun = header.position.epoch + (header.position.current.steps > 0)
        if header.data_fingerprint != self.fingerprint:
            problem = "was trained on other data: the files, the limits or the split have changed"
        elif header.model != spec.model.name:
            problem = f"holds {header.model}, so model.name can't be {spec.model.name}"
        elif header.image_size != self.step.model.preprocessing.image_size:
            problem = f"needs dataset.image_size to stay {header.image_size}"
        elif begun > spec.training.epochs:
            problem = f"is at epoch {begun}, so training.epochs can't be {spec.training.epochs}"
        else:
            return
        raise ExperimentError(f"the checkpoint {problem}")


class Checkpoints:
    """Writes a run's checkpoints, each under a name of its own."""

    def __init__(
        self,
        state: State,
        team: Team,
        storage: "Storage | None",
        folder: str,
        progress: Progress,
        *,
        prune: bool,
    ) -> None:
        self._state, self._team, self._storage, self._folder = state, team, storage, folder
        self._progress, self._prune = progress, prune
        self.latest: Checkpoint | None = None
        self._written_at = time.perf_counter()
        size = sum(tensor.nbytes for tensor in state.tensors().values())
        self._cost = size / _ASSUMED_BYTES_PER_SECOND

    def due(self, *, at_epoch_end: bool = False, first: bool = False) -> bool:
        """By the first worker's clock. An epoch's end, the better place, gets one sooner."""
        interval = min(max(self._cost / _TIME_SHARE, _MIN_INTERVAL), _MAX_INTERVAL)
        waited = time.perf_counter() - self._written_at
        cheap_start = first and self._cost < _CHEAP_SECONDS
        return self._team.leads and (cheap_start or waited >= interval / (1 + at_epoch_end))

    def write(self) -> Checkpoint | None:
        """All workers call this together. None where there is no storage, or nothing new."""
        position, previous, began = self._state.position, self.latest, time.perf_counter()
        place = {"epoch": position.epoch, "step": position.step}
        if self._storage is None or (previous and previous.model_dump(exclude={"key"}) == place):
            return None
        buffers = self._state.step.model.network.named_buffers()
        own = {} if self._team.leads else {name: buffer.cpu() for name, buffer in buffers}
        name = f"checkpoint-{position.step}-{secrets.token_hex(6)}.safetensors"
        keys, owned = zip(*self._team.gather((f"{self._folder}/{name}", own)), strict=True)
        with self._team.together():
            if self._team.leads:
                content = self._state.encode(list(owned))
                self._storage.write(keys[0], content, progress=self._progress)
                if self._prune and previous:
                    self._storage.delete(previous.key)
        self.latest, self._written_at = Checkpoint(key=keys[0], **place), time.perf_counter()
        self._cost = self._written_at - began
        return self.latest


def _under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {f"{prefix}/{name}": tensor for name, tensor in tensors.items()}


def _below(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    start = f"{prefix}/"
    return {
        name[len(start) :]: tensor for name, tensor in tensors.items() if name.startswith(start)
    }
