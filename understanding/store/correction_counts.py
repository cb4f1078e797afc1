"""Counts the corrections of the items that arrived in a period."""

from typing import NamedTuple

from sqlalchemy import Connection, distinct, func, select

from understanding.store.schema import corrections, profiles
from understanding.store.visibility import is_visible


class CorrectionCount(NamedTuple):
    """The items of one source that have a correction of one field."""

    source: str | None
    field: str
    item_count: int


def count_corrected_items(db: Connection, start: float, end: float) -> list[CorrectionCount]:
    """Count the corrected, visible items that have a category and arrived from `start` until `end`, in Unix seconds."""
    group_columns = (profiles.c.source, corrections.c.field)
    query = (
        select(*group_columns, func.count(distinct(corrections.c.item_id)))
        .join_from(corrections, profiles, corrections.c.item_id == profiles.c.item_id)
        .where(
            corrections.c.undone_at.is_(None),
            corrections.c.made_at >= start,
            profiles.c.arrived_at >= start,
            profiles.c.arrived_at < end,
            profiles.c.first_level.is_not(None),
            is_visible(profiles.c.item_id),
        )
        .group_by(*group_columns)
    )
    return [CorrectionCount(*row) for row in db.execute(query)]
