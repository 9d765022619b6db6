"""Keeps a runner from work for as long as one of its workers can't write to the storage."""

import platform
from typing import Self

from torch import distributed

from dropworks.errors import StorageError
from dropworks.protocol import ClaimRequest
from dropworks.storage import Storage
from dropworks.storage.watch import StorageWatch


class StorageGate:
    """Each worker probes for itself, since the storage may fail on one node only."""

    def __init__(self, storage: Storage) -> None:
        self._watch = StorageWatch(storage)
        self._experiment_id: str | None = None

    def __enter__(self) -> Self:
        self._watch.check()
        self._watch.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._watch.stop()

    def note_failed_write(self, error: StorageError, experiment_id: str) -> str:
        """Close the gate until a probe succeeds. Returns the reason that users see."""
        self._watch.note(error)
        self._experiment_id = experiment_id
        return _on_this_node(str(error))

    def forget_failed_write(self) -> None:
        """Its experiment has stopped, so a probe no longer needs room for a file of its size."""
        self._watch.forget_size()
        self._experiment_id = None

    def claim_request(self) -> ClaimRequest:
        """The next claim, with any worker's fault. All workers call this together."""
        fault = self._watch.fault and _on_this_node(self._watch.fault)
        faults = [fault]
        if distributed.is_initialized():
            faults *= distributed.get_world_size()
            distributed.all_gather_object(faults, fault)
        first = next(filter(None, faults), None)
        return ClaimRequest(storage_fault=first, blocked_experiment=self._experiment_id)


def _on_this_node(fault: str) -> str:
    return f"{platform.node()} {fault}"
