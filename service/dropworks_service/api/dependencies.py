"""What routes are given: the service, the caller and the document that was sent."""

from collections.abc import AsyncIterator
from contextlib import nullcontext
from hmac import compare_digest
from typing import Annotated, Any

from fastapi import Depends, Header, Path, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from dropworks.spec import documents
from dropworks_service import credentials
from dropworks_service.auth import sessions, tokens
from dropworks_service.database.tables import JobRow
from dropworks_service.errors import Forbidden, TooLarge, Unauthorized
from dropworks_service.experiments.idempotency import Submission
from dropworks_service.queue import jobs
from dropworks_service.service import Service

SESSION_COOKIE = "dropworks_session_"

Id = Annotated[str, Path(description="Its id.", max_length=100)]
Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


TheService = Annotated[Service, Depends(_service)]


def session_secrets(request: Request) -> list[str]:
    """Cookies ignore ports, so other servers' come along. The database knows which are ours."""
    return [value for name, value in request.cookies.items() if name.startswith(SESSION_COOKIE)]


async def owner_of(request: Request, service: Service, digest: str) -> str | None:
    if compare_digest(digest, request.app.state.admin_digest):
        return tokens.ADMIN
    return await service.database.fetch(tokens.owner, digest)


async def authenticate(request: Request, service: TheService, bearer: Bearer) -> str:
    """The name of the caller's token, or of the one that its browser logged in with."""
    digest = credentials.digest(bearer.credentials) if bearer else None
    if digest is None and (secrets := session_secrets(request)):
        # The guard has refused foreign origins, which leaves requests that name none.
        if request.method not in ("GET", "HEAD") and "origin" not in request.headers:
            raise Forbidden("With a session cookie, a write needs this server's `Origin` header.")
        digest = await service.database.fetch(sessions.token_of, secrets)
    if digest is None:
        raise Unauthorized("Send `Authorization: Bearer TOKEN`. `dropworks token` prints one.")
    if (owner := await owner_of(request, service, digest)) is None:
        raise Unauthorized("The token is unknown or revoked. `dropworks token` prints one.")
    return owner


Owner = Annotated[str, Depends(authenticate)]


async def require_admin(owner: Owner, bearer: Bearer) -> None:
    if owner != tokens.ADMIN or bearer is None:  # a session must not be able to outlive itself
        raise Forbidden("Only the server's own token manages tokens and plugins.")


async def limit_readers(request: Request, service: TheService) -> AsyncIterator[None]:
    async with service.lanes.requests if request.method == "GET" else nullcontext():
        yield


async def _job(service: TheService, bearer: Bearer) -> JobRow:
    job = await service.database.fetch(jobs.with_token, bearer.credentials) if bearer else None
    if job is None:
        raise Unauthorized("These routes are for the server's own Ray Jobs.")
    return job


TheJob = Annotated[JobRow, Depends(_job)]


async def chunks(request: Request, limit: int, advice: str) -> AsyncIterator[bytes]:
    """The body, refused as soon as it is known to be past the limit."""
    received, declared = 0, int(request.headers.get("content-length", 0))
    if declared <= limit:
        async for chunk in request.stream():
            if (received := received + len(chunk)) > limit:
                break
            yield chunk
        else:
            return
    raise TooLarge(f"The body is past the limit of {limit:,} bytes: {advice}.")


async def _document(request: Request, _: Owner) -> Any:
    body = [chunk async for chunk in chunks(request, documents.MAX_BYTES, "send a smaller spec")]
    is_json = "json" in request.headers.get("content-type", "")
    return await run_in_threadpool(documents.parse, b"".join(body), is_json=is_json)


async def _submission(
    request: Request,
    owner: Owner,
    document: Annotated[Any, Depends(_document)],
    idempotency_key: Annotated[
        str | None,
        Header(min_length=1, max_length=200, description="Makes it safe to send this again."),
    ] = None,
) -> Submission:
    return Submission(owner, request.url.path, document, idempotency_key)


TheSubmission = Annotated[Submission, Depends(_submission)]


def takes(schema: dict[str, Any], *, required: bool = True) -> dict[str, Any]:
    """OpenAPI's description of a body that `TheSubmission` reads."""
    content = {kind: {"schema": schema} for kind in ("application/json", "application/yaml")}
    return {"requestBody": {"required": required, "content": content}}


def schema_of(model: type) -> dict[str, Any]:
    return {"$ref": f"#/components/schemas/{model.__name__}"}
