"""What routes are given: the service, the caller and the document that was sent."""

from collections.abc import AsyncIterator
from hmac import compare_digest
from typing import Annotated, Any

from fastapi import Depends, Header, Path, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from dropworks.spec import documents
from dropworks_service.errors import Forbidden, TooLarge, Unauthorized
from dropworks_service.service import Service
from dropworks_service.store import jobs, tokens
from dropworks_service.store.idempotency import Submission
from dropworks_service.store.states import AnyRow

Id = Annotated[str, Path(description="Its id.", max_length=100)]
Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


TheService = Annotated[Service, Depends(_service)]


async def authenticate(request: Request, service: TheService, bearer: Bearer) -> str:
    """The name of the caller's token."""
    if bearer is None:
        raise Unauthorized("Send `Authorization: Bearer TOKEN`. `dropworks token` prints one.")
    digest = tokens.digest(bearer.credentials)
    if compare_digest(digest, request.app.state.admin_digest):
        return tokens.ADMIN
    if (owner := await service.database.fetch(tokens.owner, digest)) is None:
        raise Unauthorized("The token is unknown or revoked. `dropworks token` prints one.")
    return owner


Owner = Annotated[str, Depends(authenticate)]


async def require_admin(owner: Owner) -> None:
    if owner != tokens.ADMIN:
        raise Forbidden("Only the server's own token manages tokens.")


async def _job(service: TheService, bearer: Bearer) -> AnyRow:
    job = await service.database.fetch(jobs.with_token, bearer.credentials) if bearer else None
    if job is None:
        raise Unauthorized("These routes are for the server's own Ray Jobs.")
    return job


TheJob = Annotated[AnyRow, Depends(_job)]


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
