"""Determine the item that a row edits, where its id cell does not say: it has none, or is a URL that was shortened."""

import hashlib
import re
import threading
from collections import Counter
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from pydantic_core import to_json

from understanding.feed.connectors import SourceConnector
from understanding.feed.urls import strip_url_signatures
from understanding.item import Edit, Item
from understanding.store import items
from understanding.store.shortened_ids import claim_shortened_id
from understanding.store.workspace import Workspace

DERIVED_ID_LENGTH = 16
"""The hexadecimal digits of an id that is a hash of the item's content."""
_COUNT_OR_TIME = re.compile(r"[\d\s.,:/+%TZkKwW万萬亿年月日-]*")


class UnidentifiedRow(NamedTuple):
    """A row that has no id."""

    edit: Edit
    video_digest: str
    cover_cell: str
    image_hashes: Sequence[str] = ()
    """For each picture of a row that has neither body nor video: the hash of its URL, or the digest of its file."""
    image_digests: Sequence[str] = ()
    """The content digests of those of the pictures that were loaded."""


class _Candidates(NamedTuple):
    content_id: str
    """A hash of the title, body and video, or else of the pictures."""
    variant_id: str
    """A hash of those and of the other columns, except counts and times, which change between deliveries."""
    row_hash: str
    """A hash of all columns."""


def resolve_item_id(workspace: Workspace, connector: SourceConnector, local_id: str) -> str:
    """Return the store's id for `local_id`, which is the shortened URL if an earlier release stored it as that.

    An id that was read from the store, and so has the source's prefix already, is returned as it is.
    """
    if connector.name and local_id.startswith(connector.get_item_id("")):
        with workspace.begin_read() as connection:
            if items.find_prefixed_ids(connection, connector.name, [local_id]):
                return local_id
    item_id = connector.get_item_id(local_id)
    shortened_id = strip_url_signatures(item_id)
    if shortened_id != item_id and claim_shortened_id(workspace, shortened_id, item_id):
        return shortened_id
    return item_id


class IdDeriver:
    """Derive ids for the rows of one table that have none. Thread-safe.

    A row gets its content id, unless that belongs to a different row: an earlier row of this table whose other columns
    differ, or, for a row with only a title to go by, a stored item whose pictures, author, date or text columns differ.
    """

    def __init__(self, workspace: Workspace, connector: SourceConnector) -> None:
        self._workspace = workspace
        self._connector = connector
        self._lock = threading.Lock()
        self._id_by_row_hash: dict[str, str] = {}
        self._assigned_ids: set[str] = set()
        self._variant_counts: Counter[str] = Counter()

    def derive_ids(self, rows: Sequence[UnidentifiedRow]) -> list[str]:
        """Return the item id of each of `rows`, which follow the rows of earlier calls."""
        if not rows:
            return []
        candidates = [self._compute_candidates(row) for row in rows]
        variant_ids = {row_candidates.variant_id for row_candidates in candidates}
        title_ids = {ids.content_id for row, ids in zip(rows, candidates, strict=True) if _has_only_title(row)}
        with self._workspace.begin_read() as connection:
            stored_variant_ids = set(items.find_stored_ids(connection, variant_ids))
            tombstones = items.load_tombstones(connection, variant_ids | title_ids)
            stored_items = items.load_items(connection, title_ids)
        item_ids = []
        with self._lock:
            for row, row_candidates in zip(rows, candidates, strict=True):
                content_id, variant_id, _ = row_candidates
                is_variant = variant_id in stored_variant_ids or variant_id in tombstones
                if content_id in stored_items:
                    is_variant |= _has_conflict(row.edit.values, stored_items[content_id])
                    is_variant |= _has_other_images(row, stored_items[content_id])
                elif content_id in tombstones and _select_identifying_values(row.edit.values):
                    # An expired item must not block a title that recurs, whereas a takedown must not be undone.
                    is_variant |= tombstones[content_id].deleted_by == "expiry"
                item_ids.append(self._assign_id(row_candidates, is_variant=is_variant, is_deletion=row.edit.deleted))
        return item_ids

    def _compute_candidates(self, row: UnidentifiedRow) -> _Candidates:
        values = row.edit.values
        content = [values.get("title", ""), values.get("body", ""), row.video_digest]
        content_hash = _compute_hash("\0".join(content if any(content) else row.image_hashes).encode())
        cover_cell = strip_url_signatures(row.cover_cell)
        stable_values = _select_identifying_values(values)
        if not _has_only_title(row):
            stable_values |= {name: values[name] for name in ("tags", "category") if values.get(name)}
        cover_name = PurePosixPath(cover_cell).name
        variant_hash = _compute_hash(
            to_json([content_hash, cover_name, sorted(stable_values.items()), *row.image_hashes])
        )
        other_values = {name: value for name, value in values.items() if name not in ("title", "body")}
        row_hash = _compute_hash(to_json([content_hash, cover_cell, other_values, *row.image_hashes]))
        get_item_id = self._connector.get_item_id
        return _Candidates(get_item_id(content_hash), get_item_id(variant_hash), row_hash)

    def _assign_id(self, candidates: _Candidates, *, is_variant: bool, is_deletion: bool) -> str:
        content_id, variant_id, row_hash = candidates
        if row_hash in self._id_by_row_hash:
            return self._id_by_row_hash[row_hash]
        if is_deletion:
            return variant_id if is_variant or variant_id in self._assigned_ids else content_id
        occurrence = self._variant_counts[variant_id]
        if occurrence:
            item_id = self._connector.get_item_id(_compute_hash(f"{variant_id} {occurrence}".encode()))
        elif is_variant or content_id in self._assigned_ids:
            item_id = variant_id
        else:
            item_id = content_id
        self._variant_counts[variant_id] += 1
        self._assigned_ids.add(item_id)
        self._id_by_row_hash[row_hash] = item_id
        return item_id


def _compute_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:DERIVED_ID_LENGTH]


def _has_only_title(row: UnidentifiedRow) -> bool:
    return not (row.edit.values.get("body") or row.video_digest)


def _select_identifying_values(values: dict[str, Any]) -> dict[str, Any]:
    """Return the author, the publication time and the extra columns that hold text, if they are not empty."""
    identifying_values = {name: values[name] for name in ("author", "published_at") if values.get(name)}
    for name, value in values.get("extra", {}).items():
        if isinstance(value, str) and not _COUNT_OR_TIME.fullmatch(value):
            identifying_values[f"extra.{name}"] = value
    return identifying_values


def _has_other_images(row: UnidentifiedRow, item: Item) -> bool:
    """Return whether `row` and `item` both have pictures, and share none by content or by URL."""
    if not (row.image_hashes and item.image_keys):
        return False
    stored_digests = {PurePosixPath(key).stem for key in item.image_keys}
    stored_validators = "".join(item.fetched.values())
    has_shared_url = any(image_hash in stored_validators for image_hash in row.image_hashes)
    return not has_shared_url and stored_digests.isdisjoint([*row.image_hashes, *row.image_digests])


def _has_conflict(values: dict[str, Any], item: Item) -> bool:
    """Return whether the row's `values` and `item` both have an identifying value, and it differs."""
    stored_values = _select_identifying_values(dict(item))
    return any(stored_values.get(name, value) != value for name, value in _select_identifying_values(values).items())
