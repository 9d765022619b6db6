"""Reporting an exception in a plugin as the user's own traceback."""

import traceback
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from dropworks.errors import ExperimentError, Stopped, StorageError, is_out_of_memory

_PACKAGE = str(Path(__file__).parents[1])
_MAX_FRAMES = 20
_MAX_MESSAGE = 2000


class PluginError(ExperimentError):
    """A plugin's code raised. Another attempt would only repeat that."""


@contextmanager
def blaming(paths: Collection[str]) -> Iterator[None]:
    """Turn an exception in the block into a `PluginError`, if any plugin takes part.

    The cause need not pass through the plugin's own frames: a layer that returns a wrong shape
    fails in the next one.
    """
    try:
        yield
    except (Exception, SystemExit) as error:
        cause = error.__cause__ if type(error) is ExperimentError else error
        if not paths or cause is None or not _is_plugins_fault(cause):
            raise
        context = f"{error}\n" if cause is not error else "A plugin failed.\n"
        raise PluginError(context + _format(cause, paths)) from cause


def _is_plugins_fault(error: BaseException) -> bool:
    # After an AcceleratorError the GPU is unusable, so the runner has to end whoever caused it.
    has_own_handling = isinstance(error, ExperimentError | Stopped | StorageError)
    is_device_lost = type(error).__name__ == "AcceleratorError"
    return not (has_own_handling or is_device_lost or is_out_of_memory(error))


def _format(error: BaseException, paths: Collection[str]) -> str:
    """From the plugin's first frame on, without our own frames and torch's calls of modules."""
    frames = traceback.extract_tb(error.__traceback__)
    first = next((at for at, frame in enumerate(frames) if frame.filename in paths), 0)
    shown = [
        frame
        for frame in frames[first:]
        if frame.filename in paths
        or not (frame.filename.startswith(_PACKAGE) or frame.name.endswith("_call_impl"))
    ]
    message = "".join(traceback.format_exception_only(error))[:_MAX_MESSAGE]
    lines = traceback.format_list(shown[:_MAX_FRAMES])
    text = "".join(["Traceback (most recent call last):\n", *lines, message]).rstrip()
    # JSON can't carry an unpaired surrogate, and PostgreSQL can't store a NUL.
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\x00")
