"""Every error leaves as an RFC 9457 problem document."""

import errno
import logging
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from dropworks.errors import DataError, StorageError
from dropworks.schemas import ProblemDocument
from dropworks.spec import Problem, SpecError
from dropworks_service.database.engine import OUTAGES
from dropworks_service.errors import Refusal

logger = logging.getLogger(__name__)

MEDIA_TYPE = "application/problem+json"
RESPONSES: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": ProblemDocument, "description": "A refusal, with what would work"}
}


def problem(
    status: int,
    detail: str,
    errors: Sequence[Problem] = (),
    headers: Mapping[str, str] | None = None,
) -> Response:
    title = HTTPStatus(status).phrase
    document = ProblemDocument(title=title, status=status, detail=detail, errors=list(errors))
    if status == HTTPStatus.UNAUTHORIZED:
        headers = {"WWW-Authenticate": "Bearer"}
    return Response(document.model_dump_json(), status, headers, MEDIA_TYPE)


def _answer(_: Request, error: Exception) -> Response:
    match error:
        case RequestValidationError():
            # The first part of a location says only where in the request the field is.
            found = [Problem.from_pydantic(e | {"loc": e["loc"][1:]}) for e in error.errors()]
            return problem(422, "; ".join(map(str, found)), found)
        case SpecError():
            return problem(422, str(error), error.problems)
        case DataError():
            return problem(422, str(error))
        case Refusal():
            return problem(error.status, str(error))
        case HTTPException():
            return problem(error.status_code, error.detail, headers=error.headers)
        case StorageError():
            return problem(507, f"The server {error}. Try again once that is mended.")
        case OSError(errno=errno.ENOSPC | errno.EDQUOT):  # an upload passes through the home
            advice = "Make room, and try again."
            return problem(507, f"The server's disk is full: {error.strerror}. {advice}")
        case ClientDisconnect():
            return problem(400, "The request was cut short.")
        case _ if isinstance(error, OUTAGES):
            logger.debug("The database does not answer: %s", error)
            return problem(503, "The database does not answer. Try again shortly.")
    return problem(500, "The server failed. Its log has the cause.")


def install(app: FastAPI) -> None:
    refusals = RequestValidationError, SpecError, DataError, Refusal, HTTPException
    for kind in (*refusals, StorageError, ClientDisconnect, *OUTAGES, Exception):
        app.add_exception_handler(kind, _answer)
