"""Finds the first matches of a filter in id order, without reading all of its matches or all of the catalogue.

A database cannot know how many items a value has, so it would either sort every match or test every item. Here the
candidates come from the index of the most selective condition, and the caller tests them a page at a time.
"""

import heapq
from collections.abc import Iterator
from functools import lru_cache
from itertools import groupby

from sqlalchemy import Connection, Select, bindparam, func, select

from understanding.store.filters import Condition, Filter
from understanding.store.schema import profiles

MAX_COUNTED_MATCHES = 2000
"""A condition with this many matches is dense: they are neither counted to the end nor sorted."""
PAGE_SIZE = 100


def stream_candidate_ids(db: Connection, item_filter: Filter, after: str) -> Iterator[str]:
    """Yield, in ascending order, ids greater than `after` that include every such match of `item_filter`."""
    dense_condition = None
    for condition in item_filter.conditions:
        queries = _select_term_matches(condition)
        if queries is None:
            continue
        if _count_matches(db, queries) < MAX_COUNTED_MATCHES:
            item_ids = {item_id for query in queries for item_id in db.scalars(query).all()}
            return iter(sorted(item_id for item_id in item_ids if item_id > after))
        # A facet or a membership is usually more selective than a column such as `state`.
        if condition.is_equality and (dense_condition is None or not _is_on_profiles(condition)):
            dense_condition = condition
    queries = (dense_condition and _select_term_matches(dense_condition)) or [select(profiles.c.item_id)]
    merged_ids = heapq.merge(*(_stream_ids(db, query, after) for query in queries))
    return (item_id for item_id, _ in groupby(merged_ids))


@lru_cache(maxsize=64)
def _select_term_matches(condition: Condition) -> list[Select] | None:
    """Cached, as `_select_limited_count` is, because building a statement takes longer than running it."""
    return condition.select_term_matches()


@lru_cache(maxsize=64)
def _select_limited_count(query: Select) -> Select:
    """Select the number of rows of `query`, up to the parameter `max_count`."""
    return select(func.count()).select_from(query.limit(bindparam("max_count")).subquery())


def _is_on_profiles(condition: Condition) -> bool:
    return profiles.c.contains_column(condition.field.column) if condition.field.column is not None else False


def _count_matches(db: Connection, queries: list[Select]) -> int:
    """Return the total number of rows of `queries`, counted up to MAX_COUNTED_MATCHES."""
    match_count = 0
    for query in queries:
        if match_count < MAX_COUNTED_MATCHES:
            parameters = {"max_count": MAX_COUNTED_MATCHES - match_count}
            match_count += db.execute(_select_limited_count(query), parameters).scalar_one()
    return match_count


def _stream_ids(db: Connection, query: Select, after: str) -> Iterator[str]:
    id_column = query.selected_columns[0]
    while page := db.scalars(query.where(id_column > after).order_by(id_column).limit(PAGE_SIZE)).all():
        yield from page
        after = page[-1]
