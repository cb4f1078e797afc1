"""Serves the stored media, and the pages' style sheets and scripts."""

import mimetypes
import re
from pathlib import Path

from fastapi import APIRouter, HTTPException, Request
from fastapi.responses import FileResponse, Response, StreamingResponse

from understanding.errors import NotFound
from understanding.store.media import MEDIA_KEY_PATTERN
from understanding.store.visibility import is_media_hidden
from understanding.web.app_state import AppStateParameter
from understanding.web.permissions import require_permission

router = APIRouter(include_in_schema=False)

STATIC_DIRECTORY = Path(__file__).parent / "static"
STATIC_FILES = {path.relative_to(STATIC_DIRECTORY).as_posix(): path for path in STATIC_DIRECTORY.rglob("*.*")}
CHUNK_BYTES = 2**20
MEDIA_HEADERS = {
    "accept-ranges": "bytes",
    "cache-control": "private, max-age=600",
    # A source supplied these bytes, so a browser must never execute them.
    "content-security-policy": "sandbox; default-src 'none'",
    # Stops Airflow's middleware from compressing the response.
    "content-encoding": "identity",
}


@router.get("/static/{name:path}")
def get_static_file(name: str) -> Response:
    """Return a style sheet or a script."""
    if name not in STATIC_FILES:
        raise NotFound("There is no such file")
    return FileResponse(STATIC_FILES[name], headers={"cache-control": "private, max-age=300"})


@router.get("/media/{key:path}", **require_permission("read"))
def get_media_file(request: Request, app_state: AppStateParameter, key: str) -> Response:
    """Stream the file with the media key `key`, or the requested range of it, so that a player can seek."""
    media = app_state.workspace.media
    file_size = media.get_size(key) if MEDIA_KEY_PATTERN.fullmatch(key) else None
    if file_size is None:
        raise NotFound("There is no such file")
    with app_state.workspace.begin_read() as db:
        if is_media_hidden(db, key):
            raise NotFound("There is no such file")
    requested_range = _parse_range_header(request.headers.get("range", ""), file_size)
    start, end = requested_range or (0, file_size)
    headers = MEDIA_HEADERS | {"content-length": str(end - start)}
    if requested_range:
        headers["content-range"] = f"bytes {start}-{end - 1}/{file_size}"
    chunks = (
        media.read_range(key, offset, min(end, offset + CHUNK_BYTES)) for offset in range(start, end, CHUNK_BYTES)
    )
    media_type = mimetypes.guess_type(key)[0] or ("image/webp" if key.endswith(".webp") else "video/mp4")
    return StreamingResponse(chunks, 206 if requested_range else 200, headers, media_type)


def _parse_range_header(header: str, file_size: int) -> tuple[int, int] | None:
    """Return the start and the exclusive end of the single byte range in `header`, or None if it has none."""
    match = re.fullmatch(r"bytes=(?=-?\d)(\d{0,18})-(\d{0,18})", header)
    if not match:
        return None
    first_byte, last_byte = match.groups()
    # With no first byte, the second number is the length of a suffix.
    start = int(first_byte) if first_byte else max(0, file_size - int(last_byte))
    end = min(file_size, int(last_byte) + 1) if first_byte and last_byte else file_size
    if start >= end:
        raise HTTPException(416, f"The file has {file_size} bytes")
    return start, end
