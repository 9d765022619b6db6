"""An HTTP proxy on loopback, which notes each request and can answer in the server's place."""

import threading
from contextlib import suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Request(NamedTuple):
    method: str
    path: str
    size: int


class Answer(NamedTuple):
    status: int
    body: bytes = b"<html>The proxy's own page</html>"
    media_type: str = "text/html"


class Proxy(ThreadingHTTPServer):
    """`intercept` is given each request, and returns an `Answer`, or None to pass it on."""

    def __init__(self, port, intercept=lambda request: None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.target, self.intercept, self.requests = port, intercept, []
        self.port = self.server_address[1]
        self.url = f"http://127.0.0.1:{self.port}"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """Clients hang up in the middle of requests, on purpose."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def _serve(self):
        request = Request(self.command, self.path, int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(request)
        body = self.rfile.read(request.size)
        if answer := self.server.intercept(request):
            headers = {"Content-Type": answer.media_type, "Content-Length": len(answer.body)}
            self._begin(answer.status, headers.items())
            self.wfile.write(answer.body)
            return
        server = HTTPConnection("127.0.0.1", self.server.target)
        with suppress(OSError):
            server.request(self.command, self.path, body, self.headers)
            response = server.getresponse()
            hop = ("connection", "transfer-encoding")
            self._begin(
                response.status, [h for h in response.getheaders() if h[0].lower() not in hop]
            )
            while block := response.read1(2**20):
                self.wfile.write(block)
        server.close()

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = _serve

    def _begin(self, status, headers):
        self.send_response_only(status)
        for name, value in [*headers, ("Connection", "close")]:
            self.send_header(name, str(value))
        self.end_headers()
