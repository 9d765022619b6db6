"""HTTP with retries, problem documents as exceptions, and server-sent events that reconnect."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from typing import Any

import httpx
from httpx_sse import EventSource
from pydantic import ValidationError

from dropworks.schemas import ProblemDocument

_RETRIED_STATUSES = {408, 429, 502, 503, 504}
_PAGES = ("text/html", "text/plain")


class ClientError(Exception):
    pass


class Unreachable(ClientError):
    """The server gave no answer, or something else answered in its place."""


class ApiError(ClientError):
    """The server refused."""

    def __init__(self, problem: ProblemDocument) -> None:
        super().__init__(problem.detail)
        self.status = problem.status
        self.problem = problem


class Transport:
    """Sends only requests that are safe to repeat, and repeats them for `patience` seconds.

    An answer that is not the server's own, such as a proxy's 404, is never a refusal. Once the
    server has answered at this address, or with `known_address`, such an answer counts as an
    outage. Before that, it means that the address is wrong, which is reported at once.

    `locate` gives the address and the token anew before each attempt, or raises `Unreachable`.
    """

    def __init__(
        self,
        url: str,
        token: str | None,
        patience: float,
        locate: Callable[[], tuple[str, str | None]] | None = None,
        *,
        known_address: bool = False,
    ) -> None:
        self.url, self.patience = url.rstrip("/"), patience
        self._token, self._locate, self._known_address = token, locate, known_address
        secure = self.url.startswith("https:")
        self._http = httpx.Client(
            timeout=httpx.Timeout(60, connect=5),
            verify=secure,  # loading certificates takes longer than most requests
            trust_env=secure,  # a proxy could read the token of a plain request
        )

    def request(
        self, method: str, path: str, *, stream: bool = False, retry: bool = True, **options: Any
    ) -> httpx.Response:
        if given := options.get("params"):
            options["params"] = {name: value for name, value in given.items() if value is not None}
        deadline, pause = time.monotonic() + self.patience * retry, 0.05
        while True:
            error: ClientError
            try:
                response = self._send(method, path, stream, options)
            except Unreachable as silence:
                error = silence
            else:
                if _is_result(response):
                    self._known_address = True
                    return response
                error = self._error(response)
                if not self._is_temporary(error, response.status_code):
                    raise error
            if not time.monotonic() + pause < deadline:
                raise error
            time.sleep(pause)
            pause = min(2 * pause, 1.0)

    def _send(
        self, method: str, path: str, stream: bool, options: dict[str, Any]
    ) -> httpx.Response:
        url, token = self._locate() if self._locate else (self.url, self._token)
        self.url = url = url.rstrip("/")
        try:
            request = self._http.build_request(method, url + path, **options)
            if token:
                request.headers["Authorization"] = f"Bearer {token.strip()}"
            response = self._http.send(request, stream=stream)
            if not _is_result(response):
                response.read()
        except httpx.RequestError as cause:
            raise Unreachable(f"No answer from {url}: {type(cause).__name__}.") from None
        return response

    def _error(self, response: httpx.Response) -> ClientError:
        with suppress(ValidationError):
            problem = ProblemDocument.model_validate_json(response.content)
            # Some gateways send problem documents too, but `errors` is our own member.
            if "errors" in problem.model_fields_set:
                return ApiError(problem)
        status = f"HTTP {response.status_code} {response.reason_phrase}".strip()
        return Unreachable(
            f"{self.url} answered with {status}, and not as Dropworks does: "
            "check the address, and any proxy in front of the server."
        )

    def _is_temporary(self, error: ClientError, status: int) -> bool:
        """Whether the same request may succeed later."""
        if isinstance(error, Unreachable) and self._known_address:
            return status != httpx.codes.REQUEST_ENTITY_TOO_LARGE
        return status in _RETRIED_STATUSES

    def events(self, path: str) -> Iterator[tuple[str, str]]:
        """Each event's kind and data. It connects again whenever the stream ends."""
        headers: dict[str, str] = {}
        while True:
            response = self.request("GET", path, stream=True, headers=headers)
            with closing(response), suppress(httpx.TransportError):
                for event in EventSource(response).iter_sse():
                    if event.data:  # httpx-sse gives an empty event for each keep-alive comment
                        headers = {"Last-Event-ID": event.id}
                        yield event.event, event.data
            time.sleep(0.25)

    def close(self) -> None:
        self._http.close()


def _is_result(response: httpx.Response) -> bool:
    """A proxy's login page or maintenance notice has status 200 too, but the API sends no pages.

    Its reports come as attachments.
    """
    is_page = response.headers.get("content-type", "").startswith(_PAGES)
    is_file = response.headers.get("content-disposition", "").startswith("attachment")
    return response.is_success and (is_file or not is_page)
