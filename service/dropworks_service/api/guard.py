"""Keeps other sites' pages out, which a browser would otherwise let talk to localhost."""

from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from dropworks.messages import shown
from dropworks_service.api.problems import problem
from dropworks_service.service import Service


class Guard:
    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app = app
        settings = service.settings
        hosts = [urlsplit(url).hostname for url in (service.url, settings.worker_url) if url]
        self._names = {"localhost", *hosts, *(name.lower() for name in settings.allowed_hosts)}
        self._public = urlsplit(service.url).netloc

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] == "http":
            headers = Headers(scope=scope)
            host, origin = headers.get("host", ""), headers.get("origin")
            if not self._is_ours(host):
                advice = "add its name to DROPWORKS_ALLOWED_HOSTS"
                app = problem(400, f"The host {shown(host)} is not this server's: {advice}.")
            elif origin is not None and origin.partition("://")[2] not in (host, self._public):
                app = problem(403, f"Requests from pages of {shown(origin)} are refused.")
            elif "\0" in scope["path"] or b"%00" in scope["query_string"]:
                app = problem(400, "The URL holds a NUL character.")
        await app(scope, receive, send)

    def _is_ours(self, host: str) -> bool:
        """DNS rebinding needs a name, so an address in numbers is always safe."""
        with suppress(ValueError):
            name = urlsplit(f"//{host}").hostname or ""
            return name in self._names or bool(ip_address(name))
        return False
