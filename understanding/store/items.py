"""Items, their earlier revisions, and the tombstones of purged items."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from sqlalchemy import Connection, select

from understanding.item import Item
from understanding.store import (
    annotation_count,
    corrections,
    generated_labels,
    graph_queue,
    key_values,
    publishers,
    schema,
    visibility_transitions,
)
from understanding.store.profiles import mark_changed
from understanding.store.sql import delete_item_rows, insert_rows, replace_item_rows, select_by_keys, split_into_chunks

STREAM_BATCH_SIZE = 32
PURGE_SEQUENCE_KEY = "index purge sequence"
"""The last change of the latest purge. An index that was built before it may hold data of purged items."""
# The tables whose rows are deleted with their item.
_ITEM_TABLES = (
    schema.items,
    schema.revisions,
    schema.item_comments,
    schema.corrections,
    schema.action_items,
    schema.review_claims,
    schema.generated_labels,
    schema.results,
    schema.queue,
    schema.profiles,
    schema.facets,
    schema.vectors,
    schema.engagement_rates,
    schema.probe_scores,
    schema.past_probe_scores,
    schema.probe_candidates,
    schema.probe_allocations,
    schema.pool_candidates,
    schema.pools,
    schema.item_annotations,
    schema.memberships,
    schema.claims,
    schema.mentions,
    schema.past_profiles,
    schema.past_vectors,
    schema.visibility,
    schema.model_changes,
)

DeletedBy = Literal["feed", "command", "expiry"]


class Tombstone(NamedTuple):
    """When and by what an item was purged. The fields are columns of `tombstones`."""

    deleted_at: float
    deleted_by: DeletedBy


def load_items(db: Connection, item_ids: Iterable[str]) -> dict[str, Item]:
    """Return the stored items among `item_ids`, hidden ones included, with their corrections and generated labels."""
    table = schema.items
    rows = select_by_keys(db, select(table.c.item_id, table.c.content), table.c.item_id, item_ids)
    items_by_id = {item_id: Item.model_validate_json(content) for item_id, content in rows}
    for correction in corrections.load_active_corrections(db, items_by_id):
        items_by_id[correction.item_id].corrections.append(correction)
    for item_id, label in generated_labels.load_labels(db, items_by_id):
        items_by_id[item_id].generated_labels.append(label)
    return items_by_id


def stream_items(db: Connection, item_ids: Sequence[str]) -> Iterator[Item]:
    """Yield the items in the order of `item_ids`, loading STREAM_BATCH_SIZE at a time. Each must exist."""
    for chunk in split_into_chunks(item_ids, STREAM_BATCH_SIZE):
        items_by_id = load_items(db, chunk)
        yield from (items_by_id[item_id] for item_id in chunk)


def find_stored_ids(db: Connection, item_ids: Iterable[str]) -> list[str]:
    """Return those of `item_ids` that the store has, live or hidden."""
    id_column = schema.items.c.item_id
    return [item_id for (item_id,) in select_by_keys(db, select(id_column), id_column, item_ids)]


def find_prefixed_ids(db: Connection, source: str, given_ids: Iterable[str]) -> set[str]:
    """Return those of `given_ids` that already are the full id of a stored or purged item of `source`.

    An id is not among them if the source has used it as its own id, so that an item has the prefix twice.
    """
    prefix = f"{source}:"
    prefixed_ids = [item_id for item_id in given_ids if item_id.startswith(prefix)]
    queried_ids = [*prefixed_ids, *(prefix + item_id for item_id in prefixed_ids)]
    existing_ids = {*find_stored_ids(db, queried_ids), *load_tombstones(db, queried_ids)}
    return {item_id for item_id in prefixed_ids if item_id in existing_ids and prefix + item_id not in existing_ids}


def _to_row(item: Item) -> dict[str, object]:
    return {
        "item_id": item.id,
        "kind": item.kind,
        "content": item.model_dump_json(),
        "source": item.source,
        "dated_at": (item.published_at or item.arrived_at or item.updated_at).timestamp(),
        "expires_at": item.expires_at.timestamp() if item.expires_at else None,
    }


def save_items(db: Connection, current_items: Sequence[Item], replaced_revisions: Sequence[Item]) -> None:
    """Store `current_items` and schedule their expiry, and archive `replaced_revisions`."""
    item_ids = [item.id for item in current_items]
    clear_pending_purges(db, item_ids)  # A purge must not delete the new media of an item that was ingested again.
    replace_item_rows(db, schema.items, [_to_row(item) for item in current_items])
    revision_rows = [
        {"item_id": item.id, "revision": item.revision, "content": item.model_dump_json()}
        for item in replaced_revisions
    ]
    insert_rows(db, schema.revisions, revision_rows)
    visibility_transitions.schedule_expiry(db, item_ids)


def load_earlier_revisions(db: Connection, item_id: str) -> list[Item]:
    """Return every revision of `item_id` except the current one, oldest first."""
    table = schema.revisions
    query = select(table.c.content).where(table.c.item_id == item_id).order_by(table.c.revision)
    return [Item.model_validate_json(content) for content in db.scalars(query)]


def load_tombstones(db: Connection, item_ids: Iterable[str]) -> dict[str, Tombstone]:
    """Return the tombstones of the purged items among `item_ids`."""
    rows = select_by_keys(db, select(schema.tombstones), schema.tombstones.c.item_id, item_ids)
    return {row.item_id: Tombstone(row.deleted_at, row.deleted_by) for row in rows}


def delete_item_data(db: Connection, tombstones: dict[str, Tombstone]) -> None:
    """Replace all rows of the items in `tombstones` with their tombstones, and mark their media for deletion."""
    publishers.update_counts(db, tombstones, [])
    annotation_count.update_count(db, tombstones, 0)
    graph_queue.enqueue_items(db, tombstones)  # Linking an item that has no annotations removes it from the graph.
    for table in _ITEM_TABLES:
        delete_item_rows(db, table, tombstones)
    tombstone_rows = [{"item_id": item_id, **tombstone._asdict()} for item_id, tombstone in tombstones.items()]
    replace_item_rows(db, schema.tombstones, tombstone_rows)
    mark_for_purge(db, tombstones)
    mark_changed(db, tombstones)


def get_purge_sequence(db: Connection) -> int:
    """Return the sequence number of the latest purge, or 0 if there was none."""
    return key_values.get_value(db, PURGE_SEQUENCE_KEY) or 0


def mark_for_purge(db: Connection, item_ids: Iterable[str]) -> None:
    """Record that the media files of `item_ids` must be deleted."""
    replace_item_rows(db, schema.pending_purges, [{"item_id": item_id} for item_id in item_ids])


def clear_pending_purges(db: Connection, item_ids: Iterable[str]) -> None:
    """Record that `item_ids` have no media files to delete."""
    delete_item_rows(db, schema.pending_purges, item_ids)


def delete_tombstones(db: Connection, item_ids: Iterable[str]) -> None:
    """Delete the tombstones of `item_ids`, so that those ids can be ingested again."""
    delete_item_rows(db, schema.tombstones, item_ids)
