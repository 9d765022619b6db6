"""All that an exact resume needs, and its stored form: a checkpoint."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

import torch
from pydantic import BaseModel, field_validator
from torch import Tensor

from dropworks import checksums, tensorfile
from dropworks.data.progress import Progress
from dropworks.errors import ExperimentError
from dropworks.models.network import Network
from dropworks.recipe import RECIPE, continued
from dropworks.records import Checkpoint, EpochMetrics
from dropworks.spec import ExperimentSpec
from dropworks.training.position import Position
from dropworks.training.step import Step

if TYPE_CHECKING:
    from dropworks.storage import Storage


class _Header(BaseModel):
    model: str
    image_size: int
    data_fingerprint: str
    position: Position
    scaler: dict[str, Any]
    recipe: str = "1"
    trunk_digest: str | None = None
    """Set where the file leaves out a frozen trunk, which has its published weights."""

    @field_validator("position", mode="before")
    @classmethod
    def _from_format_1(cls, position: Any) -> Any:
        """Format 1 has a field for the sum of ρ, which was the only scheduled value."""
        if isinstance(position, dict) and "rho_sum" in (current := position["current"]):
            current["scheduled"] = {"rho": current.pop("rho_sum")}
        return position


@dataclass(frozen=True)
class SavedState:
    """A checkpoint that was read from the storage, and passed its checksum."""

    key: str
    header: _Header
    tensors: dict[str, Tensor]

    @classmethod
    def read(cls, storage: "Storage | None", key: str, progress: Progress) -> Self:
        if storage is None:
            raise ExperimentError(f"resuming from {key} needs the storage that holds it")
        progress("Reading the checkpoint")
        try:
            content = storage.read(key, progress=progress)
        except FileNotFoundError:
            message = f"the checkpoint {key} is not in the storage. {checksums.RETRAIN}"
            raise ExperimentError(message) from None
        header, tensors = tensorfile.decode("checkpoint", _Header, content, key)
        if "totals" in tensors:  # Format 1 has one tensor, of the loss and the right answers.
            loss, right = tensors.pop("totals")
            wrong = header.position.current.examples - right
            tensors |= {"totals/loss": loss, "totals/error": wrong}
        return cls(key, header, tensors)


@dataclass
class State:
    """A run between two steps."""

    step: Step
    image_size: int
    fingerprint: str
    trunk_digest: str | None = None
    """Set where only the head trains, on the features of a trunk with these weights."""
    recipe: str = RECIPE
    position: Position = field(default_factory=Position)
    best_weights: dict[str, Tensor] = field(default_factory=dict)

    @property
    def spec(self) -> ExperimentSpec:
        return self.step.forward.spec

    @property
    def network(self) -> Network:
        return self.step.forward.network

    def keep_as_best(self, metrics: EpochMetrics) -> None:
        self.position.best = metrics
        self.best_weights = _copied(self.network.state_dict())

    def tensors(self) -> dict[str, Tensor]:
        step = self.step
        totals = zip(step.metrics, step.totals, strict=True)
        tensors = {f"totals/{metric.name}": total for metric, total in totals}
        tensors |= _prefixed("model", self.network.state_dict()) | step.forward.method_state()
        tensors |= _prefixed("best", self.best_weights)
        for name, weight in step.weights.items():
            tensors |= _prefixed(f"optimizer/{name}", step.optimizer.state[weight])
        return tensors

    def buffers(self) -> dict[str, Tensor]:
        """What differs from worker to worker, such as BatchNorm's statistics."""
        method = self.step.forward.method_state()
        untrained = {name: each for name, each in method.items() if not each.requires_grad}
        return dict(self.network.named_buffers()) | untrained

    def encode(self, buffers_by_rank: list[dict[str, Tensor]]) -> bytes:
        tensors = self.tensors()
        for rank, buffers in enumerate(buffers_by_rank[1:], 1):
            tensors |= _prefixed(f"worker/{rank}", buffers)
        header = _Header(
            model=self.spec.model.name,
            image_size=self.image_size,
            data_fingerprint=self.fingerprint,
            position=self.position,
            scaler=self.step.scaler.state_dict(),
            recipe=self.recipe,
            trunk_digest=self.trunk_digest,
        )
        return tensorfile.encode("checkpoint", header, tensors)

    @torch.no_grad()
    def restore(self, saved: SavedState, rank: int) -> Checkpoint:
        """Go on from a checkpoint, under this run's settings.

        Another kind of optimizer starts without moments, and another method with new layers.
        """
        header = saved.header
        self._check(header)
        trunk = self.network.trunk.state_dict(prefix="trunk.") if header.trunk_digest else {}
        try:
            self.network.load_state_dict(trunk | _below("model", saved.tensors))
        except RuntimeError as error:
            raise ExperimentError(f"the checkpoint doesn't fit this model: {error}") from None
        others = {
            name: each for name, each in self.tensors().items() if not name.startswith("model/")
        }
        _copy_matching(others, saved.tensors)
        _copy_matching(self.buffers(), _below(f"worker/{rank}", saved.tensors))
        if header.scaler:
            self.step.scaler.load_state_dict(header.scaler)
        self.recipe = continued(header.recipe)
        position = self.position = header.position
        if self.spec.training.keep == "last":
            position.best = None
        elif position.best:
            self.best_weights = _copied(trunk) | _below("best", saved.tensors)
        elif position.last and not position.current.steps:
            self.keep_as_best(position.last)
        return Checkpoint(key=saved.key, epoch=position.epoch, step=position.step)

    def _check(self, header: _Header) -> None:
        spec, begun = self.spec, header.position.epoch + (header.position.current.steps > 0)
        if header.data_fingerprint != self.fingerprint:
            problem = "was trained on other data: the files, the limits or the split have changed"
        elif header.model != spec.model.name:
            problem = f"holds {header.model}, so model.name can't be {spec.model.name}"
        elif header.image_size != self.image_size:
            problem = f"needs dataset.image_size to stay {header.image_size}"
        elif begun > spec.training.epochs:
            problem = f"is at epoch {begun}, so training.epochs can't be {spec.training.epochs}"
        else:
            return
        raise ExperimentError(f"the checkpoint {problem}")


def _copied(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.to("cpu", copy=True) for name, tensor in tensors.items()}


def _copy_matching(tensors: dict[str, Tensor], saved: dict[str, Tensor]) -> None:
    for name, tensor in tensors.items():
        if name in saved and saved[name].shape == tensor.shape:
            tensor.copy_(saved[name])


def _prefixed(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {f"{prefix}/{name}": tensor for name, tensor in tensors.items()}


def _below(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    start = f"{prefix}/"
    return {
        name[len(start) :]: tensor for name, tensor in tensors.items() if name.startswith(start)
    }
