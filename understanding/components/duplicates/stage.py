"""Find the duplicates of an item: the same footage after an edit, or the same text or pictures reposted."""

import hashlib
import time
from collections.abc import Mapping, Sequence

import numpy as np
from sqlalchemy import Connection

from content_models.durations import SECONDS_PER_DAY
from content_models.text.minhash import compute_band_keys, compute_minhash
from understanding.components.duplicates.article_text import encode_alphanumerics, extract_numbers
from understanding.components.duplicates.comparison import (
    STAGE_NAME,
    UNKNOWN_PUBLICATION_TIME,
    DuplicateSignature,
    StoredItemComparer,
    compute_min_shared_pictures,
)
from understanding.components.duplicates.picture_signature import PictureSignature, PictureSignatures
from understanding.components.duplicates.video_signature import Film, VideoSignature
from understanding.components.timeliness.stage import TimelinessStage
from understanding.pipeline.stage import Job, Stage
from understanding.store import duplicate_groups, queue
from understanding.text.parts import get_text_parts

MIN_TEXT_BYTES = 30
"""An article with fewer UTF-8 bytes in its title and body together is never a duplicate."""
MIN_MINHASH_BYTES = 240
"""A body with fewer UTF-8 bytes is compared exactly, together with its title."""
MAX_INDEXED_PICTURES = 6


def _build_video_signature(video: VideoSignature, publication_time: float) -> DuplicateSignature:
    """Rank by quality, then by publication time, and then by bit rate."""
    from content_models.vision.video_signature import compute_signature_keys

    rank = [-round(video.merit, 1), publication_time, -video.density]
    return DuplicateSignature(keys=compute_signature_keys(video.thumbnails), rank=rank)


def _build_article_signature(job: Job, publication_time: float) -> DuplicateSignature:
    """Rank by publication time and then by length. A long body is hashed without the title, which reposts change."""
    texts = {part.field.name: part.normalised.text.lower() for part in get_text_parts(job)}
    title = encode_alphanumerics(texts.get("title", ""))
    body = encode_alphanumerics(texts.get("body", ""))
    rank = [publication_time, -len(body)]
    timeliness = job.get(TimelinessStage)
    if job.item.published_at and timeliness and timeliness.ttl_class == "hours":
        # A warning recurs word for word. The latest day's copy must be canonical, because the earlier ones are stale.
        rank.insert(0, -(publication_time // SECONDS_PER_DAY))
    if len(body) >= MIN_MINHASH_BYTES:
        minhash = compute_minhash(body)
        numbers = extract_numbers(texts["body"])
        return DuplicateSignature(
            keys=compute_band_keys(minhash), rank=rank, sketch=minhash.view(np.uint8), numbers=numbers
        )
    if len(title) + len(body) < MIN_TEXT_BYTES:
        return DuplicateSignature(rank=rank)
    # 63 bits, so that the key fits a signed 64-bit column.
    exact_key = int.from_bytes(hashlib.sha256(title + b" " + body).digest()[:8]) >> 1
    return DuplicateSignature(keys=[exact_key], rank=rank)


def _add_pictures(signature: DuplicateSignature, pictures: Sequence[PictureSignature]) -> None:
    signature.picture_count = len(pictures)
    if len(pictures) >= compute_min_shared_pictures(0, pictures):
        signature.picture_keys = [key for picture in pictures[:MAX_INDEXED_PICTURES] for key in picture.compute_keys()]


def _build_signature(job: Job) -> DuplicateSignature:
    item = job.item
    publication_time = item.published_at.timestamp() if item.published_at else UNKNOWN_PUBLICATION_TIME
    if item.kind == "article":
        signature = _build_article_signature(job, publication_time)
        if picture_output := job.get(PictureSignatures):
            _add_pictures(signature, picture_output.pictures)
    elif video_signature := job.get(Film):
        signature = _build_video_signature(video_signature, publication_time)
    else:
        signature = DuplicateSignature()
    signature.first_seen_at = (item.published_at or item.arrived_at or item.updated_at).timestamp()
    return signature


class Duplicates(Stage[DuplicateSignature]):
    """Compute the signature of each item, and maintain the groups of duplicates in the store."""

    name = STAGE_NAME
    version = 2
    fields = ("title", "body", "video", "published_at")
    uses = (Film, PictureSignatures, TimelinessStage)
    output = DuplicateSignature
    published = False
    corrects = "duplicates"

    def run(self, jobs: Sequence[Job]) -> list[DuplicateSignature]:
        return [_build_signature(job) for job in jobs]

    def relate(self, db: Connection, outputs: Mapping[str, DuplicateSignature | None]) -> None:
        """Remove the items in `outputs` from their groups, and add them again with their new signatures."""
        index_entries = {
            item_id: duplicate_groups.IndexEntry(
                [signature.keys, signature.picture_keys], signature.rank, signature.first_seen_at
            )
            for item_id, signature in outputs.items()
            if signature and (signature.keys or signature.picture_keys)
        }
        comparer = StoredItemComparer(db)
        duplicate_groups.split_groups(db, duplicate_groups.remove_items(db, outputs), comparer)
        stale_ids = duplicate_groups.add_items(db, index_entries, comparer)
        # An entry whose stage is up to date only rebuilds the profile, once, after the fresh items.
        ticket = queue.create_ticket()
        entries = [
            queue.QueueEntry(item_id, self.name, self.pass_name, queue.BACKFILL_PRIORITY, time.time(), ticket)
            for item_id in stale_ids - queue.load_entries(db, stale_ids).keys()
        ]
        queue.save_entries(db, entries)
