"""Lists the failed items and the files with bad rows for an operator, who can dismiss the latter."""

from typing import NamedTuple

from sqlalchemy import Connection

from understanding.errors import Message, NotFound
from understanding.item import Item
from understanding.store import actions, bad_rows, file_records, items, results
from understanding.store.workspace import Workspace


class ItemFailure(NamedTuple):
    """One stage's failure on `item`."""

    item: Item
    stage: str
    message: str
    run_id: str
    failed_at: float


def list_item_failures(db: Connection, limit: int) -> list[ItemFailure]:
    """Return the `limit` newest failures of visible items."""
    rows = results.list_recent_failures(db, limit)
    items_by_id = items.load_items(db, {row.item_id for row in rows})
    return [ItemFailure(items_by_id[row.item_id], row.stage, row.error, row.run_id, row.finished_at) for row in rows]


def dismiss_bad_rows(workspace: Workspace, uri: str, source: str, user_name: str) -> int:
    """Stop listing the bad rows of the file at `uri` until it is read again, and return their count."""
    with workspace.begin_write() as db:
        row_count = bad_rows.dismiss_bad_rows(db, uri, source)
        if not row_count:
            raise NotFound(Message("The file %(file)r has no bad rows to dismiss", file=uri))
        file_name = file_records.get_file_name(file_records.from_uri(uri))
        actions.record_action(db, "dismiss bad rows", user_name, {"file": file_name})
    return row_count
