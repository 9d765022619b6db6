"""The faults that training reports in the user's terms."""


class ExperimentError(Exception):
    """A fault in the spec, the data or the run itself, told in the user's terms. Never retried."""


class DataError(ExperimentError):
    """A data set is missing, damaged or past a limit."""


class StorageError(OSError):
    """The storage can't be written. The experiment is not at fault, and goes on once it can."""

    def __init__(self, message: str, size: int = 0) -> None:
        super().__init__(message)
        self.size = size
        """The bytes that found no room, where that is known."""
