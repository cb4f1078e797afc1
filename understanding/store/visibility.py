"""Visibility states. An item is live, quarantined, hidden (reversibly, until its grace period ends) or purged.

A quarantined item is visible: it is read, listed and exported with its status. Only live items are served to readers.

The `visibility` table has a row for each reason to hide an item, with the time from which that reason applies. Reads
compare that time with the clock, so an item expires on time even if nothing writes to the store.
"""

import time
from collections.abc import Iterable
from typing import Literal

from sqlalchemy import ColumnElement, Connection, Double, bindparam, func, select

from understanding.store.schema import profiles, visibility
from understanding.store.sql import select_by_keys

HiddenReason = Literal["expiry", "takedown"]

# Evaluated at each execution, so a cached statement always compares with the current time.
NOW = bindparam("visibility_now", callable_=lambda: time.time(), type_=Double)
HIDDEN_QUERY = select(visibility.c.item_id).where(visibility.c.hidden_at <= NOW)
_PROFILES = profiles.alias("moderated_profiles")
"""An alias, so that a subquery is not correlated with an outer query on `profiles`."""
_QUARANTINED_QUERY = select(_PROFILES.c.item_id).where(_PROFILES.c.moderation == "quarantined")
NOT_LIVE_QUERY = HIDDEN_QUERY.union(_QUARANTINED_QUERY)
"""The ids for which `is_live` is false, for a query that would otherwise test most of the catalogue."""


def is_visible(item_id_column: ColumnElement) -> ColumnElement[bool]:
    """Return the SQL condition that the item in `item_id_column` is not hidden. It is true for a NULL id."""
    hiding_rows = select(visibility.c.item_id).where(
        visibility.c.item_id == item_id_column, visibility.c.hidden_at <= NOW
    )
    return ~hiding_rows.exists()


def is_quarantined(item_id_column: ColumnElement) -> ColumnElement[bool]:
    """Return the SQL condition that the item in `item_id_column` is quarantined."""
    return _QUARANTINED_QUERY.where(_PROFILES.c.item_id == item_id_column).exists()


def is_live(item_id_column: ColumnElement) -> ColumnElement[bool]:
    """Return the SQL condition that the item in `item_id_column` is neither hidden nor quarantined."""
    return is_visible(item_id_column) & ~is_quarantined(item_id_column)


def find_quarantined_ids(db: Connection, item_ids: Iterable[str]) -> set[str]:
    """Return those of `item_ids` that are quarantined."""
    return {item_id for (item_id,) in select_by_keys(db, _QUARANTINED_QUERY, _PROFILES.c.item_id, item_ids)}


def find_hidden_ids(db: Connection, item_ids: Iterable[str]) -> set[str]:
    """Return those of `item_ids` that are hidden now."""
    return {item_id for (item_id,) in select_by_keys(db, HIDDEN_QUERY, visibility.c.item_id, item_ids)}


def get_hiding_times(db: Connection, item_ids: Iterable[str]) -> dict[str, float]:
    """Return the earliest time at which each item is or will be hidden, for the items that have one."""
    query = select(visibility.c.item_id, func.min(visibility.c.hidden_at)).group_by(visibility.c.item_id)
    return dict(select_by_keys(db, query, visibility.c.item_id, item_ids))


def count_hidden_items(db: Connection) -> int:
    """Return the number of items that are hidden now."""
    return db.scalar(select(func.count(visibility.c.item_id.distinct())).where(visibility.c.hidden_at <= NOW)) or 0


def is_media_hidden(db: Connection, media_key: str) -> bool:
    """Return whether the file with `media_key` belongs to a hidden item."""
    media_prefix = media_key.rpartition("/")[0]
    query = select(visibility.c.item_id).where(visibility.c.media_prefix == media_prefix, visibility.c.hidden_at <= NOW)
    return db.scalar(query.limit(1)) is not None
