"""Purges items. It needs no stages, so it works whatever state the models and the taxonomy are in."""

import logging
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager

from sqlalchemy import Connection, select

from understanding.errors import Outage
from understanding.pipeline.registry import load_built_in_components
from understanding.store import (
    changes,
    graph,
    items,
    key_values,
    purged_terms,
    schema,
    takedown_log,
    visibility_transitions,
)
from understanding.store.items import Tombstone
from understanding.store.sql import CHUNK_SIZE
from understanding.store.takedown_log import LogEntry
from understanding.store.workspace import Workspace

log = logging.getLogger(__name__)

COMPACTION_KEY = "needs compaction"
"""Set while the database's files may still hold bytes of purged rows."""


def purge_items(db: Connection, tombstones: dict[str, Tombstone]) -> None:
    """Delete the items' rows and store `tombstones`. Call `propagate_purge` after the transaction."""
    if not tombstones:
        return
    purged_terms.collect_terms(db, tombstones)
    graph.delete_unsupported_facts(db, tombstones)
    items.delete_item_data(db, tombstones)
    for component in load_built_in_components():
        component.remove_relations(db, tombstones)
    key_values.set_value(db, COMPACTION_KEY, time.time())
    key_values.set_value(db, items.PURGE_SEQUENCE_KEY, changes.get_last_sequence(db))


@contextmanager
def collect_outage(outages: list[str]) -> Iterator[None]:
    """Append an Outage's message to `outages`, so that a takedown still reaches the other services."""
    try:
        yield
    except Outage as error:
        outages.append(str(error))


def propagate_takedown(workspace: Workspace, removed_ids: Collection[str], entries: Sequence[LogEntry]) -> list[str]:
    """Remove `removed_ids` from Redis, and log `entries` for restores. Return a message for each outage."""
    outages: list[str] = []
    if removed_ids and workspace.settings.redis_url:
        from understanding.store.redis_keys import delete_item_keys

        with collect_outage(outages):
            delete_item_keys(workspace, removed_ids)
    with collect_outage(outages):
        takedown_log.append_entries(workspace, entries)
    return outages


def propagate_purge(workspace: Workspace, tombstones: Mapping[str, Tombstone]) -> list[str]:
    """Carry committed purges to Redis, the takedown log and the media store. Return a message for each outage."""
    # A restored store computes expiry by itself, so expiry is not logged.
    entries = [
        LogEntry(action="purge", id=item_id, deleted_at=tombstone.deleted_at, deleted_by=tombstone.deleted_by)
        for item_id, tombstone in tombstones.items()
        if tombstone.deleted_by != "expiry"
    ]
    return propagate_takedown(workspace, tombstones, entries) + purge_media(workspace, tombstones)


def propagate_feed_purge(workspace: Workspace, tombstones: Mapping[str, Tombstone]) -> None:
    """Call `propagate_purge` and only log its outages, so that the rest of a feed is still applied."""
    for message in propagate_purge(workspace, tombstones):
        log.warning("%s", message)


def retract_items(workspace: Workspace, item_ids: Collection[str]) -> None:
    """Purge items that no source meant to create. They leave no tombstone, so their ids stay usable."""
    if not item_ids:
        return
    with workspace.begin_write() as db:
        purge_items(db, dict.fromkeys(item_ids, Tombstone(time.time(), "feed")))
        items.delete_tombstones(db, item_ids)
    for message in propagate_takedown(workspace, item_ids, []) + purge_media(workspace, item_ids):
        log.warning("%s", message)


def purge_media(workspace: Workspace, item_ids: Collection[str] | None = None) -> list[str]:
    """Delete the media of purged items: those in `item_ids`, or all. Return a message for each outage.

    An item stays in the `purges` table until its files are gone, so a later call finishes what a crash, an outage or a
    refused deletion left.
    """
    purges = schema.pending_purges
    outages: list[str] = []
    last_id = ""
    while item_ids is None or item_ids:
        query = select(purges.c.item_id).where(purges.c.item_id > last_id).order_by(purges.c.item_id)
        if item_ids is not None and len(item_ids) <= CHUNK_SIZE:
            query = query.where(purges.c.item_id.in_(list(item_ids)))
        with workspace.begin_read() as db:
            pending_ids = db.scalars(query.limit(CHUNK_SIZE)).all()
        if not pending_ids:
            break
        last_id = pending_ids[-1]
        try:
            failures = workspace.media.remove_items(pending_ids)
        except Outage as error:
            return [*outages, str(error)]
        outages += [f"Cannot delete the media of item {item_id!r}: {cause}" for item_id, cause in failures.items()]
        # With invalid settings, `media_url` may be the setting that was misspelled.
        if not workspace.settings.is_partial:
            with workspace.begin_write() as db:
                items.clear_pending_purges(db, set(pending_ids) - failures.keys())
    return outages


def purge_hidden_items(workspace: Workspace) -> None:
    """Purge the hidden items whose grace period has ended, with their media."""
    while True:
        with workspace.begin_write() as db:
            reasons = visibility_transitions.find_items_past_grace(db, workspace.settings.grace_days)
            tombstones = {}
            for item in items.stream_items(db, list(reasons)):
                if reasons[item.id] == "takedown":
                    tombstones[item.id] = Tombstone(time.time(), "command")
                else:
                    # Dated as the item was, so that any newer row undoes it.
                    last_edit = max(item.stamps.values(), default=item.updated_at)
                    tombstones[item.id] = Tombstone(last_edit.timestamp(), "expiry")
            purge_items(db, tombstones)
        if not tombstones:
            return
        propagate_feed_purge(workspace, tombstones)
