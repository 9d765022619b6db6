"""Ends an attempt before its first step, where a finished run has already trained the same."""

from dropworks import checksums, predictions
from dropworks.client.transport import Transport
from dropworks.errors import Stopped, StorageError
from dropworks.protocol import Assignment, FinishedRun, Outcome, key_in
from dropworks.records import Environment
from dropworks.storage import Storage
from dropworks_workers.runner.reporter import Reporter

_BLOCK_BYTES = 2**23


class ReusingReporter(Reporter):
    """Copies the files of an offered run whose environment equals this one's, and reports that."""

    def __init__(
        self, server: Transport, assignment: Assignment, stall_seconds: float, storage: Storage
    ) -> None:
        super().__init__(server, assignment, stall_seconds)
        self._assignment, self._storage = assignment, storage
        self._reused: Outcome | None = None

    def on_start(self, environment: Environment, total_steps: int) -> None:
        for source in self._assignment.offers:
            if source.environment == environment and self._copy_files(source):
                self._reused = Outcome(kind="reused", reused_from=source.id)
                raise Stopped  # Training raises this on every worker.
        super().on_start(environment, total_steps)

    def finish(self, outcome: Outcome) -> None:
        super().finish(self._reused or outcome)

    def _copy_files(self, source: FinishedRun) -> bool:
        """False if a file is gone or damaged. The server deletes what was copied up to then."""
        keys = source.model_key, predictions.key_beside(source.model_key), source.checkpoint.key
        try:
            for key in keys:
                self._copy(key, f"Reusing {source.id}")
        except StorageError:
            raise
        except (OSError, checksums.DamagedFile):
            self.on_notice(f"Can't reuse {source.id}, since {key} is missing or damaged")
            return False
        return True

    def _copy(self, key: str, activity: str) -> None:
        """The copy is checked, and not the original, which may be deleted at any time."""
        self.on_activity(activity)
        copy = key_in(self._assignment.folder, key)
        self._storage.copy(key, copy)
        with self._storage.open(copy) as file:
            for _ in checksums.checked(iter(lambda: file.read(_BLOCK_BYTES), b""), key):
                self.on_activity(activity)
