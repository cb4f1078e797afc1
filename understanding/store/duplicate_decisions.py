"""Editors' decisions on duplicates. Each is a correction: `{"keep": true}` or `{"not_copy_of": [id, ...]}`."""

import json
from collections.abc import Iterable

from sqlalchemy import Connection, select

from understanding.store.schema import corrections, duplicate_groups
from understanding.store.sql import select_by_keys

_DECISIONS_QUERY = (
    select(corrections.c.item_id, corrections.c.correction_id, corrections.c.value)
    .filter_by(field="duplicates", undone_at=None)
    .join(duplicate_groups, duplicate_groups.c.item_id == corrections.c.item_id)
    .order_by(corrections.c.correction_id)
)


def load_keep_correction_ids(db: Connection, item_ids: Iterable[str]) -> dict[str, int]:
    """Return the id of the latest correction that keeps each of `item_ids`, for the items that have one."""
    rows = select_by_keys(db, _DECISIONS_QUERY, corrections.c.item_id, item_ids)
    return {row.item_id: row.correction_id for row in rows if "keep" in json.loads(row.value)}


def load_distinct_pairs(db: Connection, canonical_ids: Iterable[str]) -> list[tuple[str, str]]:
    """Return (member id, id of an item that it is not a copy of) for the groups of `canonical_ids`."""
    rows = select_by_keys(db, _DECISIONS_QUERY, duplicate_groups.c.kept_id, canonical_ids)
    return [(row.item_id, other_id) for row in rows for other_id in json.loads(row.value).get("not_copy_of", ())]
