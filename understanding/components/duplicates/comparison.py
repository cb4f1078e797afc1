"""Decide whether two stored items are duplicates. This loads no model, so a takedown can use it."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from pydantic import ValidationError
from sqlalchemy import Connection

from understanding.components.duplicates.article_text import ArticleText, has_same_numbers, is_same_content
from understanding.components.duplicates.picture_signature import (
    PictureSignature,
    PictureSignatures,
    PictureSignaturesOutput,
)
from understanding.components.duplicates.video_signature import Film, VideoSignature
from understanding.components.duplicates.visual_comparison import PictureSet, is_same_video
from understanding.pipeline.arrays import StoredBytes
from understanding.profile import Record
from understanding.store import duplicate_groups, items, results
from understanding.store.workspace import Workspace

STAGE_NAME = "duplicates"
MIN_JACCARD_INDEX = 0.42
"""The estimated Jaccard index of two bodies' shingles at which they are duplicates."""
MIN_SHARED_PICTURES = 2
"""One shared photo may be a stock photo."""
MAX_CAPTION_BYTES = 600
"""A body with more UTF-8 bytes is an article, and its pictures may only illustrate it."""
MIN_SHARED_ILLUSTRATIONS = 4
"""The number of shared pictures that makes two such articles duplicates, whatever their texts."""
MAX_VERIFIED_BODY_BYTES = 8000
"""Longer bodies with similar signatures share more than any footer or template, so their text is not loaded."""
UNKNOWN_PUBLICATION_TIME = 1e12
"""A timestamp that ranks an item with no `published_at` after all others."""
_CACHE_SIZE = 64


class DuplicateSignature(Record):
    """What is indexed to find the duplicates of an item."""

    keys: list[int] = []
    """Locality-sensitive hashes: a duplicate is likely to share at least one."""
    picture_keys: list[int] = []
    """The same for an article's pictures, if they are enough to show that it is a duplicate."""
    picture_count: int = 0
    rank: list[float] = []
    """A sort key. The item with the smallest is the canonical one of its group."""
    first_seen_at: float = UNKNOWN_PUBLICATION_TIME
    """The Unix time of the item's publication, or else of its arrival."""
    sketch: StoredBytes | None = None
    """The MinHash of an article's body, as little-endian uint32."""
    numbers: list[str] = []
    """The distinct numbers in an article's body."""

    @property
    def body_byte_count(self) -> float:
        """The length of an article's hashed body."""
        return -self.rank[1]


def _has_similar_signature(first: DuplicateSignature, second: DuplicateSignature) -> bool:
    if first.sketch is None or second.sketch is None:
        return bool(first.keys) and first.keys == second.keys
    jaccard_index = np.mean(first.sketch.view("<u4") == second.sketch.view("<u4"))
    return bool(jaccard_index >= MIN_JACCARD_INDEX) and has_same_numbers(first.numbers, second.numbers)


def compute_min_shared_pictures(body_byte_count: float, pictures: Sequence[PictureSignature]) -> int:
    """Return how many shared pictures can show that a post with `pictures` is a duplicate."""
    if body_byte_count > MAX_CAPTION_BYTES:
        return MIN_SHARED_ILLUSTRATIONS
    return 1 if all(picture.is_document for picture in pictures) else MIN_SHARED_PICTURES


class StoredItemComparer:
    """Compare items by their stored signatures and text. It caches them, so it is valid for one update of `db`."""

    def __init__(self, db: Connection) -> None:
        self._db = db
        self._get_signature = lru_cache(_CACHE_SIZE)(self._load_signature)
        self._get_text = lru_cache(_CACHE_SIZE)(self._load_text)
        self._get_pictures = lru_cache(_CACHE_SIZE)(self._load_pictures)

    def is_duplicate(self, item_id: str, other_id: str) -> bool:
        """Return whether the two items are duplicates."""
        # Sorted, so that the result does not depend on which item arrived first.
        first_id, second_id = sorted([item_id, other_id])
        match self._get_signature(first_id), self._get_signature(second_id):
            case VideoSignature() as first_video, VideoSignature() as second_video:
                return is_same_video(first_video, second_video)
            case DuplicateSignature() as first, DuplicateSignature() as second:
                return self._is_same_article(first_id, first, second_id, second)
        return False

    def load_keys(self, item_id: str) -> list[int]:
        """Return the hash keys in the item's signature."""
        signature = self._load_output(DuplicateSignature, STAGE_NAME, item_id)
        return [*signature.keys, *signature.picture_keys] if signature else []

    def _is_same_article(
        self, first_id: str, first: DuplicateSignature, second_id: str, second: DuplicateSignature
    ) -> bool:
        has_same_text = _has_similar_signature(first, second)
        if has_same_text and first.sketch is not None:
            is_long = min(first.body_byte_count, second.body_byte_count) > MAX_VERIFIED_BODY_BYTES
            if is_long or is_same_content(self._get_text(first_id), self._get_text(second_id)):
                return True
            has_same_text = False
        if not (first.picture_count and second.picture_count):
            return has_same_text
        first_pictures = self._get_pictures(first_id)
        second_pictures = self._get_pictures(second_id)
        shared_count = first_pictures.count_shared_pictures(second_pictures)
        if has_same_text:
            return shared_count > 0  # A series of posts can have one short caption.
        min_shared_count = compute_min_shared_pictures(
            min(first.body_byte_count, second.body_byte_count), [*first_pictures.pictures, *second_pictures.pictures]
        )
        return shared_count >= min_shared_count and first_pictures.is_mostly_shared(second_pictures, shared_count)

    def _load_pictures(self, item_id: str) -> PictureSet:
        output = self._load_output(PictureSignaturesOutput, PictureSignatures.name, item_id)
        return PictureSet(output.pictures if output else [])

    def _load_signature(self, item_id: str) -> VideoSignature | DuplicateSignature | None:
        video_signature = self._load_output(VideoSignature, Film.name, item_id)
        return video_signature or self._load_output(DuplicateSignature, STAGE_NAME, item_id)

    def _load_output[Output: Record](self, output_type: type[Output], stage_name: str, item_id: str) -> Output | None:
        """Return None for a missing or unreadable output, which must not prevent a takedown."""
        output_json = results.load_output(self._db, item_id, stage_name) or ""
        try:
            return output_type.model_validate_json(output_json)
        except ValidationError:
            return None

    def _load_text(self, item_id: str) -> ArticleText:
        item = items.load_items(self._db, [item_id])[item_id]
        return ArticleText(item.title, item.body)


def verify_stored_groups(workspace: Workspace) -> int:
    """Split the stored groups whose members are not duplicates by the current rules. Return the number checked."""
    with workspace.begin_write() as db:
        canonical_ids = duplicate_groups.list_canonical_ids(db)
    for canonical_id in canonical_ids:
        with workspace.begin_write() as db:
            duplicate_groups.verify_group(db, canonical_id, StoredItemComparer(db))
    return len(canonical_ids)
