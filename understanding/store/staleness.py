"""Staleness. A stale item stays visible, but is not recommended, pooled or probed.

Reads compare `profiles.stale_at` with the clock, so an item goes stale on time even if nothing writes to the store.
"""

import time

from sqlalchemy import ColumnElement, Connection, Select, or_, select

from understanding.store import key_values
from understanding.store.profiles import mark_existing_changed
from understanding.store.schema import pools, profiles
from understanding.store.sql import delete_item_rows
from understanding.store.visibility import NOW

_RECORDED_UNTIL_KEY = "staleness recorded until"


def is_fresh(timestamp: float | ColumnElement[float] = NOW) -> ColumnElement[bool]:
    """Return the SQL condition that a row of `profiles` is not stale at `timestamp`."""
    return or_(profiles.c.stale_at.is_(None), profiles.c.stale_at > timestamp)


def _select_due_ids(db: Connection, end_time: float) -> Select:
    """Select the items whose `stale_at` lies between the last recording and `end_time`."""
    start_time = key_values.get_value(db, _RECORDED_UNTIL_KEY) or 0
    return select(profiles.c.item_id).where(profiles.c.stale_at > start_time, profiles.c.stale_at <= end_time)


def has_due_transitions(db: Connection) -> bool:
    """Return whether an item has gone stale, or become too old for a pool, since the last recording."""
    now = time.time()
    queries = (_select_due_ids(db, now), select(pools.c.item_id).where(pools.c.expires_at <= now))
    return any(db.scalar(query.limit(1)) is not None for query in queries)


def record_due_transitions(db: Connection) -> None:
    """Write a change for each item that has gone stale since the last call, and remove it from the pools.

    An item that has become older than a pool's `max_age_days` leaves that pool, with a change.
    """
    end_time = time.time()
    # An item that was saved stale already has its change.
    item_ids = db.scalars(_select_due_ids(db, end_time).where(profiles.c.stale_at > profiles.c.saved_at)).all()
    aged_ids = db.scalars(pools.delete().where(pools.c.expires_at <= end_time).returning(pools.c.item_id)).all()
    mark_existing_changed(db, sorted({*item_ids, *aged_ids}))
    delete_item_rows(db, pools, item_ids)
    key_values.set_value(db, _RECORDED_UNTIL_KEY, end_time)
