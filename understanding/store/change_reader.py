"""Follows the change feed, for derived tables that are updated one changed item at a time."""

from collections.abc import Iterator

from sqlalchemy import Connection, select

from understanding.store import key_values
from understanding.store.schema import changes
from understanding.store.sql import CHUNK_SIZE
from understanding.store.workspace import Workspace


def iter_changed_ids(workspace: Workspace, cursor_key: str, fingerprint: str) -> Iterator[list[str]]:
    """Yield, in pages, the ids of the items that changed after the cursor that is stored under `cursor_key`.

    If the cursor was stored with another `fingerprint`, every item is yielded. The cursor passes a page when the
    caller asks for the next one, so a page that was not completely processed is yielded again by the next call.
    """
    with workspace.begin_read() as db:
        stored_fingerprint, sequence = key_values.get_value(db, cursor_key) or (None, 0)
    if stored_fingerprint != fingerprint:
        sequence = 0
        _save_cursor(workspace, cursor_key, fingerprint, sequence)
    page_query = select(changes.c.item_id, changes.c.sequence).order_by(changes.c.sequence).limit(CHUNK_SIZE)
    while True:
        with workspace.begin_read() as db:
            rows = db.execute(page_query.where(changes.c.sequence > sequence)).all()
        if rows:
            yield [row.item_id for row in rows]
            sequence = rows[-1].sequence
            _save_cursor(workspace, cursor_key, fingerprint, sequence)
        if len(rows) < CHUNK_SIZE:
            return


def delete_cursor(db: Connection, cursor_key: str) -> None:
    """Make the next `iter_changed_ids` with `cursor_key` yield every item."""
    key_values.delete_value(db, cursor_key)


def _save_cursor(workspace: Workspace, cursor_key: str, fingerprint: str, sequence: int) -> None:
    with workspace.begin_write() as db:
        key_values.set_value(db, cursor_key, [fingerprint, sequence])
