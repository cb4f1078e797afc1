"""Replaces the unpaired surrogates in request bodies, as ingestion does in files.

A client that truncates UTF-16 text can cut an emoji in half. JSON can carry the half, but no database or response can.
"""

import re

from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

# An escaped backslash and a whole pair are matched too, so that no match starts inside one.
_ESCAPE_PATTERN = re.compile(rb"\\(?:\\|ud[89ab]\w\w\\ud[c-f]\w\w|(?P<unpaired>ud[89a-f]\w\w))", re.IGNORECASE)
_ENCODED_SURROGATE_PATTERN = re.compile(rb"\xed[\xa0-\xbf][\x80-\xbf]")


def replace_surrogates(json_bytes: bytes) -> bytes:
    """Return `json_bytes` with U+FFFD for each unpaired surrogate, escaped or encoded. The length is unchanged."""
    json_bytes = _ESCAPE_PATTERN.sub(lambda match: rb"\ufffd" if match["unpaired"] else match[0], json_bytes)
    return _ENCODED_SURROGATE_PATTERN.sub("\ufffd".encode(), json_bytes)


class SurrogateMiddleware:
    """Applies `replace_surrogates` to every request body. An outer middleware must limit the body's size."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_body_read = False

        async def receive_repaired_body() -> Message:
            nonlocal is_body_read
            if is_body_read:
                return await receive()
            is_body_read = True
            return {"type": "http.request", "body": replace_surrogates(await Request(scope, receive).body())}

        await self._app(scope, receive if scope["method"] in ("GET", "HEAD") else receive_repaired_body, send)
