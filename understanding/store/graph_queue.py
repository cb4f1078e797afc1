"""The items that must be linked to the graph again, because they have changed or one of their names has."""

from collections.abc import Iterable

from sqlalchemy import Connection, Select, select

from understanding.store.schema import graph_queue, item_annotations, item_spellings
from understanding.store.sql import delete_item_rows, replace_item_rows, split_into_chunks


def enqueue_items(db: Connection, item_ids: Iterable[str]) -> None:
    """Queue `item_ids`, which need not exist."""
    replace_item_rows(db, graph_queue, [{"item_id": item_id} for item_id in set(item_ids)])


def enqueue_all_items(db: Connection) -> None:
    """Queue every annotated item."""
    _enqueue_selected(db, select(item_annotations.c.item_id))


def enqueue_by_spellings(db: Connection, spellings: Iterable[str]) -> None:
    """Queue the linked items that have a name or a tag with one of the normalized `spellings`."""
    for chunk in split_into_chunks(spellings):
        _enqueue_selected(db, select(item_spellings.c.item_id).where(item_spellings.c.spelling.in_(chunk)).distinct())


def _enqueue_selected(db: Connection, id_query: Select) -> None:
    is_queued = select(graph_queue).where(graph_queue.c.item_id == id_query.selected_columns[0]).exists()
    db.execute(graph_queue.insert().from_select(["item_id"], id_query.where(~is_queued)))


def list_queued_ids(db: Connection, limit: int) -> list[str]:
    """Return the first `limit` queued ids."""
    return list(db.scalars(select(graph_queue.c.item_id).order_by(graph_queue.c.item_id).limit(limit)))


def list_purged_ids(db: Connection) -> list[str]:
    """Return the queued ids that have no annotations, which include those of the purged items."""
    is_annotated = select(item_annotations.c.item_id).filter_by(item_id=graph_queue.c.item_id).exists()
    return list(db.scalars(select(graph_queue.c.item_id).where(~is_annotated)))


def dequeue_items(db: Connection, item_ids: Iterable[str]) -> None:
    """Remove `item_ids` from the queue."""
    delete_item_rows(db, graph_queue, item_ids)
