"""Presence files: each server that has a home open describes itself in one.

Clients and other servers read these files to learn whether a server is alive, on which host it
runs, and at which address it listens.
"""

import os
import socket
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from pydantic import BaseModel, ValidationError

SILENCE_SECONDS = 30
"""How long an unlocked file may go untouched before its server on another host counts as dead."""


class Presence(BaseModel):
    host: str
    host_id: str
    url: str
    """The address at which the server listens, as seen from its own host."""
    remote_url: str | None
    """The address at which other hosts reach the server, if they can."""
    token_digest: str
    trains: bool
    """False for the short-lived server that a CLI command starts only to open the history."""

    @property
    def is_local(self) -> bool:
        return self.host_id == host_id()

    def directions(self, home: Path) -> str:
        """The message that tells a user on another host how to reach this server."""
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
class PresenceFile:
    """A presence file as it was read, with the evidence on whether its server is alive."""

    path: Path
    server: Presence
    locked: bool
    """Whether the file is locked, as it is while its server lives.

    Some shared file systems don't show locks to other hosts, so `touched_at` serves as a heartbeat
    too.
    """
    touched_at: float

    def may_be_alive(self, now: float) -> bool:
        recent = now - self.touched_at < SILENCE_SECONDS
        return self.locked or (recent and not self.server.is_local)


def presence_files(folder: Path) -> list[PresenceFile]:
    """Read all presence files, including the stale ones that crashed servers left behind."""
    files = []
    for path in sorted(folder.glob("*.json")):
        # Skip a file that was deleted since the listing, or damaged by a power cut.
        with suppress(OSError, ValidationError), path.open("rb") as file:
            server = Presence.model_validate_json(file.read())
            touched_at = os.fstat(file.fileno()).st_mtime
            files.append(PresenceFile(path, server, _is_locked(file.fileno()), touched_at))
    return files


def host_id() -> str:
    """An identifier that is equal for processes that share a loopback interface.

    The host name alone is not enough, because containers and cloned machines can share one. So the
    boot id and the network namespace are added.
    """
    parts = [socket.gethostname()]
    # These files exist only on Linux.
    with suppress(OSError):
        parts.append(Path("/proc/sys/kernel/random/boot_id").read_text().strip())
        parts.append(str(Path("/proc/self/ns/net").readlink()))
    return " ".join(parts)


def token_digest(token: str) -> str:
    return sha256(token.strip().encode()).hexdigest()


def _is_locked(descriptor: int) -> bool:
    # Imported here because Windows has no fcntl. A client on Windows talks only to remote servers,
    # so it never calls this function.
    import fcntl

    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    return False
