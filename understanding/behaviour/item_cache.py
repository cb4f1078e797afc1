"""The recommender's in-memory cache of profiles, features and vectors. The store's change log invalidates it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Connection, select

from content_models.ranking.features import ItemFeatures
from understanding.behaviour.content_index import MAX_INDEX_SIZE, ContentIndex
from understanding.behaviour.item_features import load_profiles_with_features
from understanding.profile import Profile, estimate_measures
from understanding.store import profiles, vectors, visibility
from understanding.store.changes import get_last_sequence
from understanding.store.schema import changes
from understanding.store.workspace import Workspace

MAX_CACHED_ITEMS = 20_000
"""The cache of items is cleared when it has grown beyond this size."""
CACHED_BODY_LENGTH = 40
"""How many characters of the body a cached profile keeps, which is enough for `Profile.headline`."""
VECTOR_SPACES = ("text", "picture", "video")


@dataclass
class CachedItem:
    """What the recommender needs of one item."""

    profile: Profile
    """With a truncated body and no entities, to save memory."""
    features: ItemFeatures
    estimates: dict[str, float]
    """The estimate of each measure, by name."""
    encodings: dict[str, Any] = field(default_factory=dict)
    """The item as each ranking model has encoded it, by the model's digest."""
    rule_matches: dict[object, bool] = field(default_factory=dict)
    """Whether the item matches each serving rule that has tested it."""


class ItemCache:
    """Loads items and vectors from the store on demand, and keeps them until they change. Not thread-safe."""

    def __init__(self, workspace: Workspace) -> None:
        self.vector_versions: dict[str, str] = {}
        self._workspace = workspace
        self._applied_sequence = 0
        self._items_by_id: dict[str, CachedItem] = {}
        self._content_index: ContentIndex | None = None

    def apply_changes(self, db: Connection) -> None:
        """Evict the items that have changed since the last call, and update their indexed vectors."""
        last_sequence = get_last_sequence(db)
        vector_versions = vectors.get_serving_versions(db)
        change_count = last_sequence - self._applied_sequence
        if vector_versions != self.vector_versions or change_count > MAX_INDEX_SIZE:
            self._items_by_id.clear()
            self._content_index = None
        elif change_count:
            self._refresh_changed_items(db)
        if self._content_index and len(self._content_index.item_ids) > MAX_INDEX_SIZE:
            self._content_index = None
        self._applied_sequence = last_sequence
        self.vector_versions = vector_versions

    def _refresh_changed_items(self, db: Connection) -> None:
        """Evict all changed items. Load the date and vectors only of those that have new content or are not indexed."""
        has_new_content = changes.c.content_sequence > self._applied_sequence
        query = select(changes.c.item_id, has_new_content).where(changes.c.sequence > self._applied_sequence)
        rows = db.execute(query).all()
        for item_id, _ in rows:
            self._items_by_id.pop(item_id, None)
        if index := self._content_index:
            index.load_items(db, [item_id for item_id, is_new in rows if is_new or item_id not in index])

    def get_items(self, db: Connection, item_ids: Iterable[str]) -> list[CachedItem]:
        """Return the items in the order of `item_ids`, omitting repeated, hidden and unknown ids."""
        if len(self._items_by_id) > MAX_CACHED_ITEMS:
            self._items_by_id.clear()
        requested_ids = dict.fromkeys(item_ids)
        uncached_ids = [item_id for item_id in requested_ids if item_id not in self._items_by_id]
        spaces = [space for space in VECTOR_SPACES if space in self.vector_versions]
        for profile, features in load_profiles_with_features(db, uncached_ids, spaces):
            profile.body = profile.body[:CACHED_BODY_LENGTH]
            profile.entities = []
            self._items_by_id[profile.id] = CachedItem(
                profile=profiles.to_published_profile(profile, self._workspace),
                features=features,
                estimates=estimate_measures(profile.behaviour, profile.probe),
            )
        hidden_ids = visibility.find_hidden_ids(db, requested_ids)  # an item can expire while it is cached
        visible_ids = (item_id for item_id in requested_ids if item_id not in hidden_ids)
        return [self._items_by_id[item_id] for item_id in visible_ids if item_id in self._items_by_id]

    def get_content_index(self, db: Connection) -> ContentIndex:
        """Return the index of dates and vectors, which is built on first use."""
        if self._content_index is None:
            self._content_index = ContentIndex(db)
        return self._content_index
