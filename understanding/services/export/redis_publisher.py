"""Publishes each item's profile and vectors to Redis, by item id, and then the ranked lists.

The cursor is stored in Redis and advances in the same transaction as the items, so a Redis that lost data is refilled.
"""

import time
from typing import Any

import redis
from sqlalchemy import Connection

from understanding.errors import Conflict
from understanding.results import Changes
from understanding.services.export.redis_lists import build_shared_filter, publish_lists, publish_neighbours
from understanding.store import changes, items, vectors, visibility
from understanding.store.filters import Filter
from understanding.store.redis_keys import RedisKeys, connect_redis, remove_from_neighbours, remove_items
from understanding.store.sql import split_into_chunks
from understanding.store.workspace import Workspace

PAGE_SIZE = 500
_SCAN_BATCH_SIZE = 1000


def publish_to_redis(workspace: Workspace, *, rewrite_all: bool = False) -> str:
    """Write the changes after Redis's cursor, or every item if `rewrite_all` is set, and return a summary."""
    with workspace.acquire_lock("publishing"), connect_redis(workspace) as (client, keys):
        workspace.record_due_transitions()
        if rewrite_all:
            _reset_cursor(workspace, client, keys)
        summary = _publish_changes(workspace, client, keys)
        publish_lists(workspace, client, keys)
        if workspace.settings.redis_neighbours:
            publish_neighbours(workspace, client, keys, drains_queue=rewrite_all)
        return summary


def _publish_changes(workspace: Workspace, client: redis.Redis, keys: RedisKeys) -> str:
    shared_filter = build_shared_filter(workspace.settings)
    written_count = 0
    removed_count = 0
    has_more = True
    while has_more:
        with client.pipeline() as transaction, workspace.begin_read() as db:
            transaction.watch(keys.cursor, keys.takedown_count)
            cursor: Any = transaction.get(keys.cursor)
            try:
                page = changes.load_changes(db, workspace, cursor and cursor.decode(), Filter(), PAGE_SIZE)
            except Conflict:
                _reset_cursor(workspace, client, keys)
                continue
            transaction.multi()
            # A quarantined item leaves every list, and its profile is then written again.
            unserved_ids = [change.id for change in page.changes if not change.profile or change.profile.is_quarantined]
            remove_items(client, transaction, keys, unserved_ids)
            changed_profiles = [change.profile for change in page.changes if change.profile]
            restricted_ids = [profile.id for profile in changed_profiles if not shared_filter.matches_profile(profile)]
            remove_from_neighbours(client, transaction, keys, restricted_ids)
            _write_page(db, transaction, keys, page)
            changed_ids = [change.id for change in page.changes if change.profile]
            if changed_ids and workspace.settings.redis_neighbours:
                transaction.zadd(keys.neighbour_queue, dict.fromkeys(changed_ids, time.time()))
            transaction.set(keys.cursor, page.cursor)
            try:
                transaction.execute()
            except redis.WatchError:
                continue  # A takedown may have removed an item of this page, so the page is read again.
        deletion_count = sum(change.profile is None for change in page.changes)
        written_count += len(page.changes) - deletion_count
        removed_count += deletion_count
        has_more = page.more
    return f"Redis: {written_count:,} items written, {removed_count:,} removed"


def _write_page(db: Connection, transaction: redis.client.Pipeline, keys: RedisKeys, page: Changes) -> None:
    fields_by_id: dict[str, dict] = {
        change.id: {"profile": change.profile.model_dump_json()} for change in page.changes if change.profile
    }
    for space, version in vectors.get_serving_versions(db).items():
        for item_ids, matrix in vectors.stream_vectors(db, space, list(fields_by_id)):
            for item_id, vector in zip(item_ids, matrix.astype("<f2"), strict=True):
                fields_by_id[item_id] |= {space: vector.tobytes(), f"{space}_version": version}
    hiding_times = visibility.get_hiding_times(db, fields_by_id)
    for item_id, fields in fields_by_id.items():
        item_key = keys.item_prefix + item_id
        transaction.delete(item_key)
        transaction.hset(item_key, mapping=fields)
        if item_id in hiding_times:
            transaction.pexpireat(item_key, round(hiding_times[item_id] * 1000))


def _reset_cursor(workspace: Workspace, client: redis.Redis, keys: RedisKeys) -> None:
    """Delete the cursor, and the keys of the items that the store lacks, as it may after a restore.

    The other items stay readable until they are rewritten.
    """
    for item_keys in split_into_chunks(client.scan_iter(f"{keys.item_prefix}*", _SCAN_BATCH_SIZE)):
        item_ids = {item_key.decode().removeprefix(keys.item_prefix) for item_key in item_keys}
        with workspace.begin_read() as db:
            unknown_ids = item_ids - items.load_items(db, item_ids).keys()
        with client.pipeline() as transaction:
            remove_items(client, transaction, keys, list(unknown_ids))
            transaction.execute()
    client.delete(keys.cursor, keys.neighbour_tokens)
