"""The number of rows in `item_annotations`. It is stored, because counting them reads an index of every item."""

from collections.abc import Iterable

from sqlalchemy import Connection, select

from understanding.store import key_values
from understanding.store.schema import item_annotations
from understanding.store.sql import select_by_keys

_COUNT_KEY = "annotation count"
_IDS_QUERY = select(item_annotations.c.item_id)


def get_count(db: Connection) -> int:
    """Return the number of annotated items, hidden ones included."""
    return key_values.get_value(db, _COUNT_KEY) or 0


def update_count(db: Connection, replaced_ids: Iterable[str], new_row_count: int) -> None:
    """Count `new_row_count` rows in place of the rows of `replaced_ids`. Call it before those are deleted."""
    replaced_count = len(list(select_by_keys(db, _IDS_QUERY, item_annotations.c.item_id, replaced_ids)))
    if new_row_count != replaced_count:
        key_values.set_value(db, _COUNT_KEY, get_count(db) + new_row_count - replaced_count)
