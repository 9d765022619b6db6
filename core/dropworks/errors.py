"""The exceptions that end a run."""

import re

# Only torch's GPU allocator raises OutOfMemoryError. The CPU's allocator, the driver, cuBLAS and
# cuDNN each raise a plain RuntimeError in their own words.
_OUT_OF_MEMORY = re.compile(
    r"can't allocate memory|std::bad_alloc|out of memory|_STATUS_\w*ALLOC(ATION)?_FAILED"
)


class ExperimentError(Exception):
    """A fault in the spec, the data or the run, with a message for the user. Never retried."""


class DataError(ExperimentError):
    """A data set is missing, damaged or past a limit."""


class StorageError(OSError):
    """The storage can't be written. The experiment waits for the storage instead of failing."""

    def __init__(self, message: str, size: int = 0) -> None:
        super().__init__(message)
        self.size = size
        """The size in bytes of the write that failed, or 0 if it is unknown."""


class Stopped(Exception):
    """The run's observer asked it to stop."""


def is_out_of_memory(error: BaseException) -> bool:
    return (
        isinstance(error, MemoryError)
        or type(error).__name__ == "OutOfMemoryError"
        or (isinstance(error, RuntimeError) and bool(_OUT_OF_MEMORY.search(str(error))))
    )
