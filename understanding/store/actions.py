"""The log of who did what. An action is one request by an editor, on any number of items."""

import json
import time
from collections.abc import Collection, Mapping

from sqlalchemy import Connection, Row, func, select

from content_models.durations import SECONDS_PER_DAY
from understanding.results import EditorAction
from understanding.store import key_values
from understanding.store.schema import action_items, actions, visibility
from understanding.store.sql import insert_rows, sanitize_text

RETENTION_S = 365 * SECONDS_PER_DAY
CORRECTION = "correct"
TAKEDOWN = "take down"
"""The kinds of action that can be undone as a whole."""


def _parse_row(row: Row) -> EditorAction:
    return EditorAction.model_validate({**row._mapping, "id": row.action_id, "details": json.loads(row.details)})


def record_action(
    db: Connection,
    kind: str,
    editor_name: str,
    details: Mapping[str, str] | None = None,
    item_ids: Collection[str] = (),
) -> int:
    """Log an action, and return its id. `details` outlive a purge, so they must hold no item's content."""
    [action_id] = key_values.allocate_numbers(db, "action id", 1)
    row = {
        "action_id": action_id,
        "kind": kind,
        "details": json.dumps({name: sanitize_text(value) for name, value in (details or {}).items()}),
        "item_count": 0,
        "made_by": editor_name,
        "made_at": time.time(),
    }
    insert_rows(db, actions, [row])
    add_items(db, action_id, item_ids)
    return action_id


def add_items(db: Connection, action_id: int, item_ids: Collection[str]) -> None:
    """Record that the action `action_id` changed the distinct `item_ids` too."""
    insert_rows(db, action_items, [{"action_id": action_id, "item_id": item_id} for item_id in item_ids])
    statement = actions.update().filter_by(action_id=action_id)
    db.execute(statement.values(item_count=actions.c.item_count + len(item_ids)))


def mark_undone(db: Connection, action_id: int, editor_name: str) -> None:
    """Mark an action as undone by `editor_name`, unless it already is."""
    statement = actions.update().filter_by(action_id=action_id, undone_at=None)
    db.execute(statement.values(undone_at=time.time(), undone_by=editor_name))


def get_action(db: Connection, action_id: int) -> EditorAction | None:
    """Return the action with `action_id`, or None if there is none."""
    row = db.execute(select(actions).filter_by(action_id=action_id)).first()
    return _parse_row(row) if row else None


def list_actions(
    db: Connection, limit: int, *, editor_name: str | None = None, before: int | None = None
) -> list[EditorAction]:
    """Return up to `limit` actions with ids below `before`, of `editor_name` or of everyone, newest first."""
    query = select(actions).order_by(actions.c.action_id.desc()).limit(limit)
    if editor_name:
        query = query.filter_by(made_by=editor_name)
    if before:
        query = query.where(actions.c.action_id < before)
    return [_parse_row(row) for row in db.execute(query)]


def list_item_ids(db: Connection, action_id: int, limit: int | None = None) -> list[str]:
    """Return the ids of the items that an action changed and that are not purged, in order."""
    query = select(action_items.c.item_id).filter_by(action_id=action_id)
    return list(db.scalars(query.order_by(action_items.c.item_id).limit(limit)))


def find_restorable_ids(db: Connection, action_id: int) -> set[str]:
    """Return the items that have been hidden ever since the takedown `action_id`, and are in no later active one."""
    own_ids = select(action_items.c.item_id).filter_by(action_id=action_id)
    made_at = select(actions.c.made_at).filter_by(action_id=action_id).scalar_subquery()
    hidden_query = select(visibility.c.item_id).filter_by(reason="takedown").where(visibility.c.recorded_at <= made_at)
    active_action_ids = select(actions.c.action_id).filter_by(kind=TAKEDOWN, undone_at=None)
    repeated_ids = select(action_items.c.item_id).where(
        action_items.c.action_id > action_id, action_items.c.action_id.in_(active_action_ids)
    )
    item_id = visibility.c.item_id
    return set(db.scalars(hidden_query.where(item_id.in_(own_ids), item_id.not_in(repeated_ids))))


def count_single_corrections(db: Connection, editor_name: str, since: float) -> int:
    """Return how many corrections of one item `editor_name` has made since the time `since`, and not undone."""
    query = select(func.count()).select_from(actions).where(actions.c.made_at >= since)
    return db.scalar(query.filter_by(made_by=editor_name, kind=CORRECTION, item_count=1, undone_at=None)) or 0


def delete_old_actions(db: Connection) -> None:
    """Delete the actions that are older than RETENTION_S. Their corrections remain."""
    is_old = actions.c.made_at < time.time() - RETENTION_S
    db.execute(action_items.delete().where(action_items.c.action_id.in_(select(actions.c.action_id).where(is_old))))
    db.execute(actions.delete().where(is_old))
