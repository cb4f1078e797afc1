"""Returns the profile of a feed row without storing anything, for `Store.analyze_item` and its HTTP route."""

import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from understanding.errors import OverloadError, UserError
from understanding.feed.drafts import DraftFactory
from understanding.item import Item
from understanding.pipeline.online import OnlinePipeline
from understanding.pipeline.plan import create_plan
from understanding.profile import Profile
from understanding.settings import validate_source_name
from understanding.store import profiles, topics
from understanding.store.workspace import Workspace

MAX_CONCURRENT_REQUESTS = 64
MAX_CONCURRENT_VIDEOS = 4
"""Each takes seconds, and disk space for its copy."""
MAX_TEXT_CHARACTERS = 50_000
"""In the title, the body and the comments together. Other requests wait while a text is processed."""


class _ConcurrencyLimit:
    """Admits up to `max_count` requests at once, and rejects further ones without waiting."""

    def __init__(self, max_count: int, description: str) -> None:
        self._semaphore = threading.Semaphore(max_count)
        self._message = f"{max_count} {description} are being analysed, which is the limit; send the row again later"

    @contextmanager
    def admit_request(self) -> Iterator[None]:
        """Count the block as one request, or raise OverloadError."""
        if not self._semaphore.acquire(blocking=False):
            raise OverloadError(self._message)
        try:
            yield
        finally:
            self._semaphore.release()


class Analyzer:
    """Analyses rows with the current models and tables of `workspace`. Thread-safe."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._draft_factory = DraftFactory(workspace)
        self._request_limit = _ConcurrencyLimit(MAX_CONCURRENT_REQUESTS, "items")
        self._video_limit = _ConcurrencyLimit(MAX_CONCURRENT_VIDEOS, "videos")
        self._lock = threading.Lock()
        self._pipeline: OnlinePipeline | None = None

    def analyze_row(self, values: object, source: str | None) -> Profile:
        """Return the published profile of the row `values` as a new item of `source`, with no media URIs."""
        source_name = validate_source_name(source) if source else None
        with self._request_limit.admit_request(), ExitStack() as resources:

            def admit_video() -> None:
                resources.enter_context(self._video_limit.admit_request())

            draft = resources.enter_context(self._draft_factory.open_draft(values, source_name, admit_video))
            _validate_text_length(draft.item)
            profile = self._get_pipeline().compute_profile(draft.item)
        profile.id = draft.item_id
        profile = profiles.parse_document(profile.model_dump_json(), time.time())
        with self._draft_factory.workspace.begin_read() as db:
            if topics.has_topics(db, topics.HOT_FAMILY):
                from understanding.knowledge.hot_topics import match_hot_topics  # imports SciPy

                profile.topics = match_hot_topics(db, profile)
        return _remove_media(profiles.to_published_profile(profile, self._draft_factory.workspace))

    def _get_pipeline(self) -> OnlinePipeline:
        """Return the loaded pipeline, or a new one if a model, a table or an editor's decision has changed."""
        with self._lock:
            plan = create_plan(self._draft_factory.workspace)
            if not self._pipeline or self._pipeline.plan.recipe_hashes != plan.recipe_hashes:
                self._pipeline = OnlinePipeline(plan)
            return self._pipeline


def _validate_text_length(item: Item) -> None:
    character_count = sum(map(len, (item.title, item.body, *item.comments)))
    if character_count > MAX_TEXT_CHARACTERS:
        raise UserError(
            f"the title, body and comments have {character_count:,} characters, and the limit for an analysis is "
            f"{MAX_TEXT_CHARACTERS:,}; submit the row instead"
        )


def _remove_media(profile: Profile) -> Profile:
    """Remove the references to media files from `profile`, in place, and return it."""
    profile.cover = None
    profile.covers = []
    for image in profile.images:
        image.uri = ""
    if profile.video:
        profile.video.covers = []
        profile.video.gif = None
    return profile
