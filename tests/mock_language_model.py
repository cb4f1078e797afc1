"""A mock of an OpenAI-compatible chat completions server, on loopback."""

import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from typing import NamedTuple

SHUTDOWN_POLL_INTERVAL_S = 0.01


class HttpResponse(NamedTuple):
    """A response other than a chat completion."""

    status: int
    body: str = ""
    headers: dict[str, str] = {}


class ChatRequest(NamedTuple):
    """A request that the server received."""

    authorization: str
    body: dict

    @property
    def document(self):
        """The item's texts, by field."""
        return json.loads(self.body["messages"][-1]["content"])


class _RequestHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        request = ChatRequest(self.headers["authorization"], body)
        self.server.requests.append(request)
        response = self.server.get_answer(request.document)
        if not isinstance(response, HttpResponse):
            content = response if isinstance(response, str) else json.dumps(response)
            choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": content}}
            response = HttpResponse(200, json.dumps({"choices": [choice]}), {"content-type": "application/json"})
        self.send_response(response.status)
        for name, value in response.headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(response.body.encode())

    def log_message(self, *_):
        """Log nothing."""


class MockLanguageModel(ThreadingHTTPServer):
    """Serves within a `with` block. `get_answer` maps an item's texts to JSON, raw text or an `HttpResponse`."""

    def __init__(self, get_answer=None):
        super().__init__(("127.0.0.1", 0), _RequestHandler)
        self.get_answer = get_answer
        self.requests = []
        self.base_url = f"http://127.0.0.1:{self.server_port}/v1"
        self.settings = f"\n[language_model]\nbase_url = '{self.base_url}'\nmodel = 'mock'\n"

    def __enter__(self):
        Thread(target=self.serve_forever, args=[SHUTDOWN_POLL_INTERVAL_S], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
