"""The files in a home that say which servers have it open, on which hosts, and at which ports."""

import os
import socket
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from pydantic import BaseModel, ValidationError

SILENCE_SECONDS = 30
"""A server on another host has died if its file is unlocked and this long untouched."""


class Presence(BaseModel):
    host: str
    host_id: str
    url: str
    """Where it listens, as its own host sees that."""
    remote_url: str | None
    """Where other hosts reach it, if they can."""
    token_digest: str
    trains: bool
    """False for a command's own server, which only opens the history for a moment."""

    @property
    def is_local(self) -> bool:
        return self.host_id == host_id()

    def directions(self, home: Path) -> str:
        """What to tell a user on another host."""
        if not self.trains:
            return f"A command on {self.host} has {home} open. Try again when it has ended."
        port = self.url.rpartition(":")[2]
        tunnel = "" if self.remote_url else f"run `ssh -L {port}:127.0.0.1:{port} {self.host}`, "
        return (
            f"The server of {home} runs on the host {self.host}. Run this there, or {tunnel}set "
            f"DROPWORKS_URL={self.remote_url or f'http://127.0.0.1:{port}'} and set "
            "DROPWORKS_TOKEN to what `dropworks token` prints. For a server of this host's own, "
            "set DROPWORKS_HOME to another folder."
        )


@dataclass(frozen=True)
class Sighting:
    path: Path
    server: Presence
    locked: bool
    """A server locks its file for as long as it lives. Some shared file systems hide that."""
    touched_at: float

    def may_live(self, now: float) -> bool:
        recent = now - self.touched_at < SILENCE_SECONDS
        return self.locked or (recent and not self.server.is_local)


def sightings(folder: Path) -> list[Sighting]:
    """A server that crashed is among them, since it left its file behind."""
    found = []
    for path in sorted(folder.glob("*.json")):
        # A file may go at any time, and a power cut may leave one damaged.
        with suppress(OSError, ValidationError), path.open("rb") as file:
            server = Presence.model_validate_json(file.read())
            touched_at = os.fstat(file.fileno()).st_mtime
            found.append(Sighting(path, server, _is_locked(file.fileno()), touched_at))
    return found


def host_id() -> str:
    """It is equal where 127.0.0.1 means the same. Containers and cloned machines share names."""
    parts = [socket.gethostname()]
    with suppress(OSError):  # only Linux has these
        parts.append(Path("/proc/sys/kernel/random/boot_id").read_text().strip())
        parts.append(str(Path("/proc/self/ns/net").readlink()))
    return " ".join(parts)


def token_digest(token: str) -> str:
    return sha256(token.strip().encode()).hexdigest()


def _is_locked(descriptor: int) -> bool:
    import fcntl  # Windows has none, and its clients of remote servers never get here.

    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    return False
