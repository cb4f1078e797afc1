"""The progress of queueing the catalogue for changed stages, which takes one transaction for each page of items."""

from collections.abc import Iterable
from typing import NamedTuple

from sqlalchemy import Connection, select

from understanding.store import key_values, schema

PAGE_SIZE = 1000
_PROGRESS_KEY = "backfill progress"


class BackfillProgress(NamedTuple):
    """The items whose ids sort after `last_item_id` have yet to be queued for `stage_names`."""

    stage_names: list[str]
    last_item_id: str


def load_progress(db: Connection) -> BackfillProgress | None:
    """Return the progress of the unfinished backfill, or None if every item has been queued."""
    values = key_values.get_value(db, _PROGRESS_KEY)
    return BackfillProgress(*values) if values else None


def restart_backfill(db: Connection, stage_names: Iterable[str]) -> BackfillProgress:
    """Start from the first item, for `stage_names` and for the stages of an unfinished backfill."""
    previous_progress = load_progress(db)
    unfinished_names = previous_progress.stage_names if previous_progress else []
    progress = BackfillProgress(sorted({*stage_names, *unfinished_names}), "")
    key_values.set_value(db, _PROGRESS_KEY, progress)
    return progress


def list_next_ids(db: Connection, progress: BackfillProgress) -> list[str]:
    """Return the ids of the next page of items, hidden ones included."""
    item_id = schema.items.c.item_id
    return list(db.scalars(select(item_id).where(item_id > progress.last_item_id).order_by(item_id).limit(PAGE_SIZE)))


def advance_progress(db: Connection, progress: BackfillProgress, queued_ids: list[str]) -> None:
    """Record that `queued_ids`, which `list_next_ids` returned, have been queued. A short page ends the backfill."""
    if len(queued_ids) < PAGE_SIZE:
        key_values.delete_value(db, _PROGRESS_KEY)
    else:
        key_values.set_value(db, _PROGRESS_KEY, progress._replace(last_item_id=queued_ids[-1]))
