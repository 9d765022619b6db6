"""Finding and ending the processes that one process has started."""

from contextlib import suppress

import psutil


class Descendants:
    """It remembers them, since some of Ray's outlive their parent by a minute."""

    def __init__(self, pid: int) -> None:
        self._root = psutil.Process(pid)
        self._known: set[psutil.Process] = set()

    def note(self) -> None:
        with suppress(psutil.Error):
            self._known.update(self._root.children(recursive=True))
        self._known = set(filter(is_alive, self._known))

    def kill(self) -> None:
        for process in list(self._known):
            with suppress(psutil.Error):
                self._known.update(process.children(recursive=True))
        for process in self._known:
            with suppress(psutil.Error):
                process.kill()


def is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    return False
