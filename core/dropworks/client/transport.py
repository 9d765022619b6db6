"""HTTP with retries, problem documents as exceptions, and server-sent events that reconnect."""

import time
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import httpx
from pydantic import ValidationError

from dropworks.resources import ProblemDocument

_RETRIED_STATUSES = {502, 503, 504}


class ClientError(Exception):
    pass


class Unreachable(ClientError):
    """The server gave no answer for as long as the client was patient."""


class ApiError(ClientError):
    """The server refused."""

    def __init__(self, problem: ProblemDocument) -> None:
        super().__init__(problem.detail)
        self.status = problem.status
        self.problem = problem


class Transport:
    """Sends only requests that are safe to repeat, and repeats them for `patience` seconds."""

    def __init__(self, url: str, token: str | None, patience: float) -> None:
        self.url, self.patience = url.rstrip("/"), patience
        secure = self.url.startswith("https:")
        self._http = httpx.Client(
            base_url=self.url,
            headers={"Authorization": f"Bearer {token.strip()}"} if token else {},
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
            try:
                request = self._http.build_request(method, path, **options)
                response = self._http.send(request, stream=stream)
                if response.is_success:
                    return response
                response.read()
                error: ClientError = ApiError(_problem(response))
                if response.status_code not in _RETRIED_STATUSES:
                    raise error
            except httpx.TransportError as cause:
                error = Unreachable(f"No answer from {self.url}: {type(cause).__name__}.")
            if not time.monotonic() + pause < deadline:
                raise error
            time.sleep(pause)
            pause = min(2 * pause, 1.0)

    def events(self, path: str) -> Iterator[tuple[str, str]]:
        """Each event's kind and data. It connects again whenever the stream ends."""
        headers: dict[str, str] = {}
        while True:
            with closing(self.request("GET", path, stream=True, headers=headers)) as response:
                try:
                    for event in _parse(response):
                        headers = {"Last-Event-ID": event["id"]}
                        yield event["event"], event["data"]
                except httpx.TransportError:
                    pass
            time.sleep(0.25)

    def close(self) -> None:
        self._http.close()


def _parse(response: httpx.Response) -> Iterator[dict[str, str]]:
    # `iter_lines` also splits at Unicode's line separators, which users' text may hold.
    pending = ""
    for text in response.iter_text():
        *blocks, pending = (pending + text).split("\n\n")
        for block in blocks:
            if not block.startswith(":"):
                yield dict(line.split(": ", 1) for line in block.split("\n"))


def _problem(response: httpx.Response) -> ProblemDocument:
    try:
        return ProblemDocument.model_validate_json(response.content)
    except ValidationError:
        status, title = response.status_code, response.reason_phrase
        return ProblemDocument(title=title, status=status, detail=f"HTTP {status} {title}")
