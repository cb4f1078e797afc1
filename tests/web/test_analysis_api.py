"""`POST /api/analyze`."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from fastapi import FastAPI

from support import SAMPLE_DIRECTORY
from understanding import Store
from understanding.services import analysis
from understanding.web import analysis_api, permissions
from understanding.web.app_state import AppState
from understanding.web.errors import add_error_handlers

TIMEOUT_S = 60


def test_row_gets_its_profile_and_is_not_stored(site):
    response = site.send_request("op", "POST", "/api/analyze?source=app", json={"id": "d", "title": "小威赢得温网冠军"})

    assert response.json()["id"] == "app:d"
    assert response.json()["category"]["path"] == ["体育", "网球"]
    assert site.store.get("app:d") is None


def test_viewer_is_refused(site):
    assert site.send_request("viewer", "POST", "/api/analyze", json={"title": "x"}).status_code == 403


def test_path_on_the_server_is_refused(site):
    row = {"video": str(SAMPLE_DIRECTORY / "videos" / "cat.mp4")}

    response = site.send_request("op", "POST", "/api/analyze", json=row)

    assert response.status_code == 400
    assert "media_roots" in response.json()["detail"]


@pytest.fixture
def app(home, monkeypatch):
    """The route in this process, with every permission granted."""
    Store(home)
    monkeypatch.setattr(permissions, "has_permission", lambda *_: True)
    app = FastAPI(root_path="")
    app.state.app_state = AppState()
    app.include_router(analysis_api.router)
    add_error_handlers(app)
    return app


def test_request_beyond_the_limit_gets_429_while_the_others_wait(app, monkeypatch):
    release_event = threading.Event()

    def reject_after_release(_item):
        release_event.wait(TIMEOUT_S)
        raise analysis.UserError("released")

    async def send_requests():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://test") as client:
            request_count = analysis.MAX_CONCURRENT_REQUESTS + 1
            tasks = [
                asyncio.create_task(client.post("/api/analyze", json={"id": "1", "title": "x"}))
                for _ in range(request_count)
            ]
            first_response = await next(asyncio.as_completed(tasks))
            release_event.set()
            return first_response, await asyncio.gather(*tasks)

    monkeypatch.setattr(analysis, "_validate_text_length", reject_after_release)

    with ThreadPoolExecutor(1) as executor:  # Playwright may be running an event loop in this thread.
        first_response, responses = executor.submit(asyncio.run, send_requests()).result()

    assert first_response.status_code == 429
    assert first_response.headers["retry-after"] == "1"
    assert [response.status_code for response in responses].count(400) == analysis.MAX_CONCURRENT_REQUESTS
