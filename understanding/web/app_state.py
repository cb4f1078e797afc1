"""The state that the web server keeps between requests, and the URLs that depend on a request."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any, NamedTuple

from fastapi import Depends, Request
from understanding_dags.understanding_connections import get_connection_variables

from understanding.client import Store
from understanding.errors import InvalidSettingsError
from understanding.profile import Profile
from understanding.settings import load_settings
from understanding.store.workspace import Workspace

PROPOSALS_CACHE_KEY = "proposals"
_MEDIA_KEY_SEGMENT_COUNT = 3


class _OpenWorkspace(NamedTuple):
    workspace: Workspace
    store: Store


class _CacheEntry(NamedTuple):
    expires_at: float
    value: Any


class AppState:
    """Holds the open workspace, which is reopened when its settings change, and a cache. Thread-safe."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._open_workspace: _OpenWorkspace | None = None
        self._cache: dict[object, _CacheEntry] = {}

    def _refresh_workspace(self) -> _OpenWorkspace:
        """Open the workspace if it is not open with the current settings. Like an Airflow task, create no store."""
        with self._lock:
            if not self._open_workspace or self._open_workspace.workspace.is_outdated:
                settings = load_settings()
                os.environ.update(get_connection_variables(settings.airflow.connections))
                workspace = Workspace(create=False)
                self._open_workspace = _OpenWorkspace(workspace, Store(workspace))
                self._cache = {}
            return self._open_workspace

    @property
    def workspace(self) -> Workspace:
        return self._refresh_workspace().workspace

    @property
    def store(self) -> Store:
        return self._refresh_workspace().store

    @property
    def takedown_workspace(self) -> Workspace:
        """The workspace or, while the settings are invalid, the one with the last valid settings and rights."""
        try:
            return self.workspace
        except InvalidSettingsError:
            if self._open_workspace:
                return self._open_workspace.workspace
            raise

    def get_cached[Value](self, key: object, ttl_s: float, compute_value: Callable[[], Value]) -> Value:
        """Return the value of `key`, calling `compute_value` if it is missing or older than `ttl_s` seconds."""
        now = time.monotonic()
        cached_entry = self._cache.get(key)
        if cached_entry and cached_entry.expires_at > now:
            return cached_entry.value
        # The copy protects the iteration from other threads' writes.
        self._cache = {entry_key: entry for entry_key, entry in self._cache.copy().items() if entry.expires_at > now}
        value = compute_value()
        self._cache[key] = _CacheEntry(now + ttl_s, value)
        return value

    def invalidate_cache(self, key: object) -> None:
        """Make the next `get_cached` of `key` compute its value."""
        self._cache.pop(key, None)

    @contextmanager
    def clear_cache_on_exit(self) -> Iterator[None]:
        """Drop the cached excerpts of items after a takedown, which takes effect even if it raises Outage."""
        try:
            yield
        finally:
            self._cache = {}


def get_app_state(request: Request) -> AppState:
    """Return the state of the application that serves `request`."""
    return request.app.state.app_state


async def _provide_app_state(request: Request) -> AppState:
    """A coroutine, so that FastAPI does not hand this dependency to a thread."""
    return get_app_state(request)


AppStateParameter = Annotated[AppState, Depends(_provide_app_state)]


def get_root_path(request: Request) -> str:
    """Return the path at which Airflow mounts the application."""
    return request.scope["root_path"]


def is_page_request(request: Request) -> bool:
    """Return whether `request` is for an HTML page, and not for the API or a file."""
    path = request.scope["path"].removeprefix(get_root_path(request))
    return not path.startswith(("/api/", "/media/", "/static/"))


def get_media_path(request: Request, uri: str | None) -> str | None:
    """Return the path at which this server serves the stored file `uri`, whose last segments are its media key."""
    if not uri:
        return None
    media_key = "/".join(uri.split("/")[-_MEDIA_KEY_SEGMENT_COUNT:])
    return f"{get_root_path(request)}/media/{media_key}"


def to_public_url(request: Request, uri: str | None) -> str | None:
    """Return a URL for `uri` that a client on another machine can open."""
    if not uri or get_app_state(request).workspace.settings.public_media_url:
        return uri
    return str(request.url.replace(path=get_media_path(request, uri), query=""))


def resolve_media_urls(request: Request, profile: Profile) -> Profile:
    """Replace the media URIs of `profile` by public URLs, in place, and return it."""
    profile.cover = to_public_url(request, profile.cover)
    for image in profile.images:
        image.uri = to_public_url(request, image.uri) or ""
    if video := profile.video:
        video.gif = to_public_url(request, video.gif)
    # `video.covers` holds the same objects.
    for cover in profile.covers:
        cover.uri = to_public_url(request, cover.uri) or ""
    return profile
