"""The stored predictions of the runs in one comparison."""

import io
from functools import lru_cache

from dropworks.errors import StorageError
from dropworks.predictions import Predictions, key_beside
from dropworks.storage import Storage

_KEPT_FILES = 32


class PredictionFiles:
    """A comparison reads each file in several parts, so the latest downloads are kept."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._download = lru_cache(_KEPT_FILES)(storage.read)
        self._outage: StorageError | None = None

    def beside(self, model_key: str) -> Predictions:
        """Nothing is read yet."""
        key = key_beside(model_key)
        if path := self._storage.local_path(key):
            return Predictions.from_path(path)
        return Predictions(lambda: self._open(key), key)

    def check(self) -> None:
        """Raise if the storage was away, since intervals have then left the examples out."""
        if self._outage:
            raise self._outage

    def _open(self, key: str) -> io.BytesIO:
        self.check()
        try:
            return io.BytesIO(self._download(key))
        except StorageError as error:
            self._outage = error
            raise
