"""Editors' corrections of single items, and their decisions on entity names."""

import json
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from sqlalchemy import Connection, Row, func, select

from understanding.item import Item
from understanding.profile import CorrectedField, Correction
from understanding.store import key_values
from understanding.store.schema import corrections, decided_names
from understanding.store.sql import insert_rows, select_by_keys, split_into_chunks
from understanding.store.visibility import is_visible

_ACTIVE_CORRECTIONS = select(corrections).where(corrections.c.undone_at.is_(None)).order_by(corrections.c.correction_id)


def _parse_row(row: Row) -> Correction:
    return Correction.model_validate({**row._mapping, "id": row.correction_id, "value": json.loads(row.value)})


def load_active_corrections(db: Connection, item_ids: Iterable[str]) -> Iterator[Correction]:
    """Yield the corrections of `item_ids` that were not undone, oldest first within each item."""
    return map(_parse_row, select_by_keys(db, _ACTIVE_CORRECTIONS, corrections.c.item_id, item_ids))


def list_recently_corrected(db: Connection, field: CorrectedField, limit: int) -> list[tuple[str, int]]:
    """Return (item id, corrected revision) for the `limit` items whose `field` was corrected most recently."""
    query = (
        select(corrections.c.item_id, func.max(corrections.c.revision))
        .filter_by(field=field, undone_at=None)
        .where(is_visible(corrections.c.item_id))
        .group_by(corrections.c.item_id)
        .order_by(func.max(corrections.c.correction_id).desc())
        .limit(limit)
    )
    return [(item_id, revision) for item_id, revision in db.execute(query)]


def list_corrections(db: Connection, item_id: str | None, limit: int) -> list[Correction]:
    """Return up to `limit` corrections of `item_id`, or of all items, newest first. Undone ones are included."""
    query = select(corrections).where(is_visible(corrections.c.item_id))
    if item_id is not None:
        query = query.where(corrections.c.item_id == item_id)
    return [_parse_row(row) for row in db.execute(query.order_by(corrections.c.correction_id.desc()).limit(limit))]


def get_correction(db: Connection, correction_id: int) -> Correction | None:
    """Return the correction with `correction_id`, or None if there is none."""
    row = db.execute(select(corrections).where(corrections.c.correction_id == correction_id)).first()
    return _parse_row(row) if row else None


def get_last_correction_ids(db: Connection, item_ids: Iterable[str]) -> dict[str, int]:
    """Return the id of the newest correction of each item that has any, undone or not."""
    query = select(corrections.c.item_id, func.max(corrections.c.correction_id)).group_by(corrections.c.item_id)
    return dict(select_by_keys(db, query, corrections.c.item_id, item_ids))


def list_active_corrections_of_action(db: Connection, action_id: int, limit: int | None = None) -> list[Correction]:
    """Return the corrections that the action `action_id` made and that were not undone, oldest first."""
    return [_parse_row(row) for row in db.execute(_ACTIVE_CORRECTIONS.filter_by(action_id=action_id).limit(limit))]


def list_item_corrections_of_action(db: Connection, action_id: int, item_id: str) -> list[Correction]:
    """Return the corrections that the action `action_id` made to `item_id`, oldest first, undone or not."""
    query = select(corrections).filter_by(item_id=item_id, action_id=action_id)
    return [_parse_row(row) for row in db.execute(query.order_by(corrections.c.correction_id))]


def add_corrections(
    db: Connection, item: Item, values: Sequence[tuple[CorrectedField, dict[str, Any]]], editor: str, action_id: int
) -> list[Correction]:
    """Store a correction of `item` for each (field, value) in `values`, and return them in that order."""
    common_columns = {
        "item_id": item.id,
        "revision": item.revision,
        "made_by": editor,
        "made_at": time.time(),
        "action_id": action_id,
    }
    correction_ids = key_values.allocate_numbers(db, "correction id", len(values))
    rows = [
        {"correction_id": correction_id, "field": field, "value": json.dumps(value), **common_columns}
        for correction_id, (field, value) in zip(correction_ids, values, strict=True)
    ]
    insert_rows(db, corrections, rows)
    return list_item_corrections_of_action(db, action_id, item.id)


def undo_corrections(db: Connection, correction_ids: Iterable[int], editor: str) -> None:
    """Mark each correction as undone by `editor`, unless it already is."""
    for chunk in split_into_chunks(correction_ids):
        statement = corrections.update().filter_by(undone_at=None).where(corrections.c.correction_id.in_(chunk))
        db.execute(statement.values(undone_at=time.time(), undone_by=editor))


def has_entity_type(db: Connection, entity_type: str) -> bool:
    """Return whether a correction that was not undone gives a text `entity_type`."""
    values = db.scalars(select(corrections.c.value).filter_by(field="entities", undone_at=None)).all()
    return any(json.loads(value)["type"] == entity_type for value in values)


def load_decided_names(db: Connection) -> dict[str, str]:
    """Return the entity type that editors chose for each folded name, in name order."""
    return dict(db.execute(select(decided_names.c.name, decided_names.c.type).order_by(decided_names.c.name)).all())


def get_decision_editor(db: Connection, name: str) -> str | None:
    """Return the editor who decided on the folded `name`, or None if it is undecided."""
    return db.scalar(select(decided_names.c.made_by).filter_by(name=name))


def list_recent_decisions(db: Connection, limit: int) -> Sequence[Row]:
    """Return the latest `limit` rows of `decided_names`, newest first."""
    return db.execute(select(decided_names).order_by(decided_names.c.made_at.desc()).limit(limit)).all()


def save_name_decision(db: Connection, name: str, entity_type: str | None, editor: str) -> None:
    """Set the entity type of the folded `name`. If `entity_type` is None, delete the decision."""
    db.execute(decided_names.delete().where(decided_names.c.name == name))
    if entity_type:
        db.execute(decided_names.insert().values(name=name, type=entity_type, made_by=editor, made_at=time.time()))
