"""The orderings and aggregates of profiles that the pages show. Each query is answered from an index."""

from collections.abc import Iterable
from typing import NamedTuple

from sqlalchemy import Connection, func, select, tuple_

from understanding.store.filters import Filter
from understanding.store.schema import profiles
from understanding.store.sql import select_by_keys
from understanding.store.visibility import is_visible

_ARRIVAL_COLUMNS = (profiles.c.arrived_at, profiles.c.item_id)
_DENSE_MATCH_COUNT = 20_000
"""From this many matches, scanning the certainty index is faster than sorting them."""


class ArrivalCursor(NamedTuple):
    """An item's position in the order of arrival."""

    arrived_at: float
    item_id: str


class CategoryCount(NamedTuple):
    """The items of one source and one first-level category."""

    source: str | None
    first_level: str
    item_count: int
    predicted_count: int
    """The number of those whose category is the model's own, which leaves out corrections, mappings and duplicates."""
    confidence_sum: float
    """Over the `predicted_count` items."""


def list_newest(
    db: Connection,
    item_filter: Filter,
    limit: int,
    *,
    before: ArrivalCursor | None = None,
    after: ArrivalCursor | None = None,
    is_dense: bool,
) -> list[ArrivalCursor]:
    """Return the `limit` matching items that arrived just after `after`, or else just before `before`, newest first.

    `is_dense` says that many items match, so that scanning the arrival index is faster than sorting the matches.
    """
    id_query = item_filter.select_ids_correlated() if is_dense else item_filter.select_ids()
    query = id_query.with_only_columns(*_ARRIVAL_COLUMNS).limit(limit)
    if after:
        rows = db.execute(query.where(tuple_(*_ARRIVAL_COLUMNS) > after).order_by(*_ARRIVAL_COLUMNS)).all()
        return [ArrivalCursor(*row) for row in reversed(rows)]
    if before:
        query = query.where(tuple_(*_ARRIVAL_COLUMNS) < before)
    rows = db.execute(query.order_by(*(column.desc() for column in _ARRIVAL_COLUMNS))).all()
    return [ArrivalCursor(*row) for row in rows]


def count_matches(db: Connection, item_filter: Filter, max_count: int | None) -> int:
    """Return the number of items that match `item_filter`, or `max_count` if there are more."""
    return db.scalar(select(func.count()).select_from(item_filter.select_ids().limit(max_count).subquery())) or 0


def select_matches(db: Connection, item_filter: Filter, item_ids: Iterable[str]) -> list[str]:
    """Return those of `item_ids` that match `item_filter`, in id order."""
    rows = select_by_keys(db, item_filter.select_ids_correlated(), profiles.c.item_id, item_ids)
    return sorted(item_id for (item_id,) in rows)


def list_least_certain(db: Connection, item_filter: Filter, limit: int) -> list[tuple[str, float]]:
    """Return up to `limit` (item id, certainty) pairs of the matching items that need review, least certain first."""
    is_dense = count_matches(db, item_filter, _DENSE_MATCH_COUNT) == _DENSE_MATCH_COUNT
    id_query = item_filter.select_ids_correlated() if is_dense else item_filter.select_ids()
    query = id_query.add_columns(profiles.c.certainty)
    query = query.where(profiles.c.certainty.is_not(None)).order_by(profiles.c.certainty, profiles.c.item_id)
    return [(item_id, certainty) for item_id, certainty in db.execute(query.limit(limit))]


def get_certainties(db: Connection, item_filter: Filter, item_ids: Iterable[str]) -> dict[str, float]:
    """Return the certainty of each of `item_ids` that matches `item_filter` and needs review."""
    query = item_filter.select_ids_correlated().add_columns(profiles.c.certainty)
    certainties = dict(select_by_keys(db, query, profiles.c.item_id, item_ids))
    return {item_id: certainty for item_id, certainty in certainties.items() if certainty is not None}


def count_unreviewed(db: Connection, item_filter: Filter, max_count: int) -> int:
    """Return the number of matching items that need review, or `max_count` if there are more."""
    query = item_filter.select_ids().where(profiles.c.certainty.is_not(None)).limit(max_count)
    return db.scalar(select(func.count()).select_from(query.subquery())) or 0


def get_arrival_cursor(db: Connection, item_id: str) -> ArrivalCursor | None:
    """Return the position of `item_id`, or None if it is not stored."""
    row = db.execute(select(*_ARRIVAL_COLUMNS).filter_by(item_id=item_id)).first()
    return ArrivalCursor(*row) if row else None


def list_sources(db: Connection) -> list[str]:
    """Return the distinct source names in order, with one index seek for each."""
    source_names: list[str] = []
    source_name = ""
    while source_name := db.scalar(select(func.min(profiles.c.source)).where(profiles.c.source > source_name)):
        source_names.append(source_name)
    return source_names


def count_by_source_and_category(db: Connection, start: float, end: float) -> list[CategoryCount]:
    """Count the visible items that have a category and arrived from `start` until `end`, in Unix seconds."""
    group_columns = (profiles.c.source, profiles.c.first_level)
    is_predicted = profiles.c.certainty >= 0
    confidence_sum = func.coalesce(func.sum(profiles.c.confidence).filter(is_predicted), 0)
    query = select(*group_columns, func.count(), func.count().filter(is_predicted), confidence_sum)
    query = query.group_by(*group_columns)
    query = query.where(
        profiles.c.arrived_at >= start,
        profiles.c.arrived_at < end,
        profiles.c.first_level.is_not(None),
        is_visible(profiles.c.item_id),
    )
    return [CategoryCount(*row) for row in db.execute(query)]
