"""An HTTP server on loopback that gives prepared responses."""

import threading
from collections.abc import Callable
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Response(NamedTuple):
    status: int
    headers: dict = {}
    body: bytes | Callable = b""
    """Bytes, or a generator function that yields them in chunks."""


class Request(NamedTuple):
    method: str
    headers: Message
    body: bytes


class ScriptedHandler(BaseHTTPRequestHandler):
    """Answer each path with its `responses` in order, and repeat the last one."""

    def do_GET(self):
        path = self.path.partition("?")[0]
        responses = self.server.responses.get(path, [Response(404)])
        response = responses.pop(0) if len(responses) > 1 else responses[0]
        if "ETag" in response.headers and response.headers["ETag"] == self.headers["If-None-Match"]:
            response = Response(304, response.headers)
        self.server.request_log.append((path, response.status))
        if self.headers["Expect"]:
            self.wfile.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        self.server.requests.append(Request(self.command, self.headers, body))
        self.send_response(response.status)
        for name, value in response.headers.items():
            self.send_header(name, value)
        self.end_headers()
        chunks = [response.body] if isinstance(response.body, bytes) else response.body()
        for chunk in chunks:
            self.wfile.write(chunk)

    do_POST = do_GET
    do_PUT = do_GET

    def log_message(self, *_):
        pass


class ScriptedServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), ScriptedHandler)
        self.host = f"127.0.0.1:{self.server_port}"
        self.responses = {}
        self.request_log = []
        self.requests = []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """Ignore the broken pipes of downloads that the client aborts."""
