"""When a checkpoint is worth its time, and how the workers write one together."""

import secrets
import time
from typing import TYPE_CHECKING

from dropworks.data.progress import Progress
from dropworks.records import Checkpoint
from dropworks.training.state import State
from dropworks.training.workers import WorkerGroup

if TYPE_CHECKING:
    from dropworks.storage import Storage

_TIME_SHARE = 0.01
_MIN_INTERVAL, _MAX_INTERVAL = 1.0, 300.0
_CHEAP_SECONDS = 0.25
_ASSUMED_BYTES_PER_SECOND = 300e6


class Checkpoints:
    """Writes a run's checkpoints, each under a new name. With `prune`, only the newest stays."""

    def __init__(
        self,
        state: State,
        workers: WorkerGroup,
        storage: "Storage | None",
        folder: str,
        progress: Progress,
        *,
        prune: bool,
    ) -> None:
        self._state, self._workers, self._storage, self._folder = state, workers, storage, folder
        self._progress, self._prune = progress, prune
        self.latest: Checkpoint | None = None
        self._written_at = time.perf_counter()
        size = sum(tensor.nbytes for tensor in state.tensors().values())
        self._seconds_to_write = size / _ASSUMED_BYTES_PER_SECOND

    def due(self, *, at_epoch_end: bool = False, first: bool = False) -> bool:
        """By the leader's clock. An epoch's end is preferred, so half the wait is enough there.

        After the `first` epoch, a checkpoint that is quick to write is always due.
        """
        interval = min(max(self._seconds_to_write / _TIME_SHARE, _MIN_INTERVAL), _MAX_INTERVAL)
        waited = time.perf_counter() - self._written_at
        cheap_start = first and self._seconds_to_write < _CHEAP_SECONDS
        return self._workers.is_leader and (cheap_start or waited >= interval / (1 + at_epoch_end))

    def write(self) -> Checkpoint | None:
        """All workers call this together. None where there is no storage, or nothing new."""
        position, previous, began = self._state.position, self.latest, time.perf_counter()
        place, workers = {"epoch": position.epoch, "step": position.step}, self._workers
        if self._storage is None or (previous and previous.model_dump(exclude={"key"}) == place):
            return None
        buffers = {} if workers.is_leader else self._state.buffers()
        key = f"{self._folder}/checkpoint-{position.step}-{secrets.token_hex(6)}.safetensors"
        gathered = workers.gather((key, {name: each.cpu() for name, each in buffers.items()}))
        key = gathered[0][0]
        with workers.failing_together():
            if workers.is_leader:
                content = self._state.encode([buffers for _, buffers in gathered])
                self._storage.write(key, content, progress=self._progress)
                if self._prune and previous:
                    self._storage.delete(previous.key)
        self.latest, self._written_at = Checkpoint(key=key, **place), time.perf_counter()
        self._seconds_to_write = self._written_at - began
        return self.latest
