"""Errors from reading a file, reported with the file's name."""

import lzma
import pickle
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

from dropworks.errors import DataError, StorageError

_READ_ERRORS = (
    *(OSError, EOFError, ValueError, NotImplementedError, pickle.UnpicklingError),
    *(zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError),
)


@contextmanager
def reading(where: object, *more: type[Exception]) -> Iterator[None]:
    """Turn an I/O or parsing error into a `DataError` that names the file."""
    try:
        yield
    except StorageError:
        raise
    except _READ_ERRORS + more as error:
        raise DataError(f"{where} can't be read: {error}") from error
