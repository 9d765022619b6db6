"""The workers of one run, which take every decision and raise every error together."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed

from dropworks.errors import DataError, ExperimentError, Stopped, StorageError, is_out_of_memory

T = TypeVar("T")


class WorkerGroup:
    """torch.distributed's default group, or one worker alone.

    A worker that raised on its own would leave the others waiting in a collective. So it defers
    its error and keeps taking part until the next `sync`, where all workers raise.
    """

    def __init__(self, device: torch.device) -> None:
        joined = distributed.is_available() and distributed.is_initialized()
        self.rank = distributed.get_rank() if joined else 0
        self.size = distributed.get_world_size() if joined else 1
        self.is_leader = self.rank == 0
        self.device = device
        self._error: Exception | None = None

    @contextmanager
    def deferring_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if self.size == 1:
                raise
            self._error = self._error or error

    @contextmanager
    def failing_together(self) -> Iterator[None]:
        """For work without collectives: it succeeds on all workers, or raises on all."""
        with self.deferring_errors():
            yield
        self.sync()

    def sync(self, *numbers: float) -> list[float]:
        """Raise if any worker has deferred an error. Otherwise, give each number's maximum."""
        if self.size == 1:
            return list(numbers)
        votes = torch.tensor([self._error is not None, *numbers], dtype=torch.float64)
        votes = votes.to(self.device)
        distributed.all_reduce(votes, distributed.ReduceOp.MAX)
        failed, *maxima = votes.tolist()
        if failed:
            error, self._error = self._error, None
            first = next(filter(None, self.gather(error and self._picklable(error))))
            # The original has the traceback, so it is raised wherever it is handled alike.
            if error and (type(error) is type(first) or type(first) is RuntimeError):
                raise error
            raise first
        return maxima

    def sum(self, tensor: Tensor) -> None:
        """Add the other workers' values to the tensor, in place."""
        if self.size > 1:
            distributed.all_reduce(tensor)

    def copy_from_leader(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors if self.size > 1 else ():
            shared = tensor.contiguous()
            distributed.broadcast(shared, 0)
            tensor.copy_(shared)

    def gather(self, value: T) -> list[T]:
        """Every worker's value, by rank."""
        values: list[Any] = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, value)
        return values

    def _picklable(self, error: Exception) -> Exception:
        """The error's kind and message, which the other workers raise in its place."""
        if is_out_of_memory(error):
            return MemoryError()
        for kind in (Stopped, DataError, ExperimentError, StorageError):
            if isinstance(error, kind):
                return kind(str(error))
        return RuntimeError(f"worker {self.rank} failed: {type(error).__name__}: {error}")
