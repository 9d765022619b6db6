"""Serving below a path, such as the `/lab` of `https://example.org/lab`."""

from urllib.parse import quote, unquote, urlsplit

from starlette.types import ASGIApp, Receive, Scope, Send

from dropworks.protocol import WORKER_API
from dropworks.schemas import API
from dropworks_service.pages.routes import PAGES

_SERVER_PATHS = (API, WORKER_API, *PAGES, "/static", "/login", "/logout", "/healthz", "/metrics")


class Prefix:
    """A proxy may strip the prefix or keep it, and runners and local commands never send it.

    Either way the application gets the whole path and its `root_path`, as ASGI has it.
    """

    def __init__(self, app: ASGIApp, url: str) -> None:
        self._app, self._prefix = app, unquote(urlsplit(url).path.rstrip("/"))
        # A prefix such as /api looks like one of the server's paths, so a proxy must strip it.
        self._may_be_kept = not any(self._holds(path) for path in _SERVER_PATHS)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._prefix:
            path = scope["path"]
            if self._may_be_kept and self._holds(path):
                path = path.removeprefix(self._prefix) or "/"
            path = self._prefix + path
            scope.update(root_path=self._prefix, path=path, raw_path=quote(path).encode())
        await self._app(scope, receive, send)

    def _holds(self, path: str) -> bool:
        return f"{path}/".startswith(f"{self._prefix}/")
