"""Logging a browser in, by a link or with a token, and out again."""

import re
from urllib.parse import parse_qsl

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import RedirectResponse

from dropworks_service import credentials
from dropworks_service.api.dependencies import (
    SESSION_COOKIE,
    TheService,
    chunks,
    owner_of,
    session_secrets,
)
from dropworks_service.auth import login_links, sessions
from dropworks_service.errors import Forbidden
from dropworks_service.pages.rendering import render, root
from dropworks_service.service import Service

router = APIRouter()

_MAX_FORM_BYTES = 32 * 1024
_LOCAL_PATH = re.compile(r"/(?![/\\])[!-~]*")


def form(
    request: Request, status: int, destination: str = "/", fault: str | None = None
) -> Response:
    return render(request, "login", status, destination=destination, fault=fault)


@router.get("/login")
def open_link(request: Request, service: TheService, code: str | None = None) -> Response:
    if code is None:
        return form(request, 200)
    if not login_links.is_valid(code, service.settings.admin_token()):
        return form(request, 401, fault="This link has expired, or it is another server's.")
    return _begin(request, service, request.app.state.admin_digest, "/")


@router.post("/login")
async def log_in(request: Request, service: TheService) -> Response:
    body = b"".join([chunk async for chunk in chunks(request, _MAX_FORM_BYTES, "send a token")])
    fields = dict(parse_qsl(body.decode(errors="replace")))
    wanted, digest = fields.get("next", ""), credentials.digest(fields.get("token", "").strip())
    destination = wanted if _LOCAL_PATH.fullmatch(wanted) else "/"
    if await owner_of(request, service, digest) is None:
        return form(request, 401, destination, "This token is unknown or revoked.")
    return await run_in_threadpool(_begin, request, service, digest, destination)


@router.post("/logout")
def log_out(request: Request, service: TheService) -> Response:
    if "origin" not in request.headers:
        raise Forbidden("Logging out needs this server's `Origin` header.")
    with service.database.write(announce=False) as connection:
        sessions.end(connection, session_secrets(request))
    response = RedirectResponse(f"{root(request)}/login", 303)
    response.delete_cookie(_cookie_name(request), _cookie_path(request))
    return response


def _begin(request: Request, service: Service, token_digest: str, destination: str) -> Response:
    with service.database.write(announce=False) as connection:
        sessions.end(connection, session_secrets(request))
        secret = sessions.begin(connection, token_digest)
    response = RedirectResponse(root(request) + destination, 303, {"Cache-Control": "no-store"})
    # Behind a proxy that ends TLS, only the public URL says that the browser uses it.
    public = f"{service.url}/".startswith(f"https://{request.url.netloc}/")
    secure, path = request.url.scheme == "https" or public, _cookie_path(request)
    name, seconds = _cookie_name(request), sessions.LIFETIME_SECONDS
    response.set_cookie(
        name, secret, seconds, path=path, secure=secure, httponly=True, samesite="lax"
    )
    return response


def _cookie_path(request: Request) -> str:
    """Other applications behind the same proxy must not be sent the session."""
    return root(request) or "/"


def _cookie_name(request: Request) -> str:
    """One for each port, or two servers on localhost would overwrite each other's."""
    return f"{SESSION_COOKIE}{request.url.port or 'default'}"
