"""The workers of one run, which take every decision and meet every fault together."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed

from dropworks.errors import DataError, ExperimentError, StorageError
from dropworks.training.memory import is_out_of_memory

T = TypeVar("T")


class Stopped(Exception):
    """The observer asked to stop."""


class Team:
    """torch.distributed's default group, or one worker alone.

    A worker that raised on its own would leave the others waiting in a collective. So it holds
    its fault and keeps in step until the next `agree`, where all of them raise.
    """

    def __init__(self, device: torch.device) -> None:
        joined = distributed.is_available() and distributed.is_initialized()
        self.rank = distributed.get_rank() if joined else 0
        self.size = distributed.get_world_size() if joined else 1
        self.leads = self.rank == 0
        self._device = device
        self._fault: Exception | None = None

    @contextmanager
    def holding_faults(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if self.size == 1:
                raise
            self._fault = self._fault or error

    @contextmanager
    def together(self) -> Iterator[None]:
        """Work, without collectives, that succeeds on all workers or raises on all."""
        with self.holding_faults():
            yield
        self.agree()

    def agree(self, *numbers: float) -> list[float]:
        """The largest of each number over the workers. Raises if any of them holds a fault."""
        if self.size == 1:
            return list(numbers)
        votes = torch.tensor([self._fault is not None, *numbers], dtype=torch.float64)
        votes = votes.to(self._device)
        distributed.all_reduce(votes, distributed.ReduceOp.MAX)
        failed, *agreed = votes.tolist()
        if failed:
            fault, self._fault = self._fault, None
            first = next(told for told in self.gather(fault and self._told(fault)) if told)
            if fault and (type(fault) is type(first) or type(first) is RuntimeError):
                raise fault
            raise first
        return agreed

    def sum(self, tensor: Tensor) -> None:
        if self.size > 1:
            distributed.all_reduce(tensor)

    def follow_leader(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors if self.size > 1 else ():
            shared = tensor.contiguous()
            distributed.broadcast(shared, 0)
            tensor.copy_(shared)

    def gather(self, value: T) -> list[T]:
        values: list[Any] = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, value)
        return values

    def _told(self, fault: Exception) -> Exception:
        """The fault as the other workers hear of it: its kind and its words."""
        if is_out_of_memory(fault):
            return MemoryError()
        for kind in (Stopped, DataError, ExperimentError, StorageError):
            if isinstance(fault, kind):
                return kind(str(fault))
        return RuntimeError(f"worker {self.rank} failed: {type(fault).__name__}: {fault}")
