"""Tells whether chosen items have been processed, for callers that wait for their profiles."""

from collections.abc import Collection

from sqlalchemy import Connection, func, select

from understanding.errors import UserError
from understanding.store import items, queue, visibility
from understanding.store.schema import profiles


def find_unfinished_ids(db: Connection, item_ids: Collection[str]) -> set[str]:
    """Return those of `item_ids` that have not arrived or have queued stages. One that was taken down is finished."""
    missing_ids = set(item_ids).difference(items.find_stored_ids(db, item_ids), items.load_tombstones(db, item_ids))
    queued_ids = set(queue.load_entries(db, item_ids)).difference(visibility.find_hidden_ids(db, item_ids))
    return missing_ids | queued_ids


def count_pending_in_source(db: Connection, source_name: str) -> int:
    """Return the number of new or edited items of `source_name` that wait. Raise UserError if it has no items."""
    is_in_source = profiles.c.source == source_name
    if db.scalar(select(profiles.c.item_id).where(is_in_source).limit(1)) is None:
        raise UserError(f"The store has no item of the source {source_name!r}")
    is_pending = (profiles.c.state == "pending") & visibility.is_visible(profiles.c.item_id)
    return db.execute(select(func.count()).where(is_in_source, is_pending)).scalar_one()
