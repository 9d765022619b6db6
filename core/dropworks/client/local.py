"""Finding the home's own server. Once that has died, its port may be anybody's."""

import time
from contextlib import suppress

from dropworks.client.transport import Unreachable
from dropworks.presence import PresenceFile, presence_files, token_digest
from dropworks.settings import Settings


def is_local(settings: Settings, url: str, token: str | None) -> bool:
    """Whether an address and a token that the user gave are meant for the home's own server.

    After that server's crash, another token may well be meant for whatever has its port now.
    """
    return any(
        seen.locked or token is None or token_digest(token) == seen.server.token_digest
        for seen in _on_this_host(settings, url)
    )


def locate(settings: Settings, url: str | None, token: str | None) -> tuple[str, str | None]:
    """The address of the home's live server, at `url` if that is given, and the token for it."""
    known = _on_this_host(settings, url)
    if live := [seen.server for seen in known if seen.locked]:
        with suppress(FileNotFoundError):
            token = token or settings.token_file.read_text()
        return live[0].url, token
    if url:
        crashed = "".join(f" If another one is there now, delete {seen.path}." for seen in known)
        raise Unreachable(f"No answer from {url}: the server of {settings.home} is gone.{crashed}")
    for seen in presence_files(settings.presence_dir):
        if not seen.server.is_local and seen.may_be_alive(time.time()):
            raise Unreachable(seen.server.directions(settings.home))
    raise Unreachable(f"No server runs on {settings.home}, and DROPWORKS_URL names no other.")


def _on_this_host(settings: Settings, url: str | None) -> list[PresenceFile]:
    wanted = url and url.replace("//localhost:", "//127.0.0.1:").rstrip("/")
    return [
        seen
        for seen in presence_files(settings.presence_dir)
        if seen.server.is_local and seen.server.trains and wanted in (None, seen.server.url)
    ]
