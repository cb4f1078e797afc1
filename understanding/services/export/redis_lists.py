"""Publishes ranked lists of item ids to Redis, as sorted sets: pools, hot and local lists, and each item's neighbours.

Every write watches the takedown counter, so a list that was read before a takedown is read again.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import chain, islice
from typing import Any

import redis
from pydantic_core import to_json
from redis.client import Pipeline
from sqlalchemy import Connection, select

from understanding.behaviour.archive import open_archive
from understanding.behaviour.recall_files import RecallIndexReader
from understanding.pipeline.filters import build_filter
from understanding.search.similar import find_similar_items
from understanding.settings import Settings
from understanding.store import engagement, pools, schema, topics
from understanding.store.filter_fields import ANY_VALUE
from understanding.store.filters import Filter
from understanding.store.redis_keys import RedisKeys
from understanding.store.sql import select_by_keys
from understanding.store.staleness import is_fresh
from understanding.store.workspace import Workspace
from understanding.taxonomy.regions import list_nested_codes

HOT_LIST_LENGTH = 200
LOCAL_LIST_LENGTH = 50
MAX_LOCAL_ITEMS = 20_000
"""The local lists of all regions are built from this many of the newest local items."""
MAX_SCANNED_ITEMS = 100_000
"""Local items are looked for among this many of the newest items."""
TRENDING_WINDOWS = ("1h", "6h", "1d")
NEIGHBOUR_BATCH_SIZE = 50
MAX_NEIGHBOUR_SEARCHES = 2000
"""Bounds the duration of a scheduled publication. The other items stay queued."""

type Scores = Mapping[str, float]
"""The scores of one list, by item id."""


def build_shared_filter(settings: Settings) -> Filter:
    """Return the filter of the lists that all users share. It admits local items only if `default_region` does."""
    return build_filter(stale=False, local=None if settings.default_region == ANY_VALUE else False)


def publish_lists(workspace: Workspace, client: redis.Redis, keys: RedisKeys) -> None:
    """Replace the pools and the trending, topic and local lists in one transaction, and delete those that ended."""
    shared_filter = build_shared_filter(workspace.settings)
    trending_lists = _load_trending_lists(workspace, keys)

    def write_lists(transaction: Pipeline) -> None:
        previous_keys: Any = transaction.smembers(keys.lists)
        with workspace.begin_read() as db:
            hot_topics = topics.list_topics(db, ["hot"])
            scores_by_key = dict(trending_lists)
            for topic in hot_topics:
                members = topics.list_top_members(db, topic.id, HOT_LIST_LENGTH)
                scores_by_key[keys.topic_prefix + topic.id] = dict(members or ())
            for name in workspace.settings.pools:
                pool_rows = pools.load_members(db, name, None)
                scores_by_key[keys.pool_prefix + name] = {row.item_id: row.score for row in pool_rows}
            scores_by_key = {
                key: _select_recommendable(db, shared_filter, scores) for key, scores in scores_by_key.items()
            }
            scores_by_key |= {keys.local_prefix + code: dates for code, dates in _load_local_lists(db).items()}
        transaction.multi()
        transaction.delete(keys.lists, *previous_keys)
        transaction.set(keys.hot_topics, to_json(hot_topics))
        for key, scores in scores_by_key.items():
            if scores:
                transaction.zadd(key, dict(scores))
                transaction.sadd(keys.lists, key)

    client.transaction(write_lists, keys.takedown_count)


def _load_trending_lists(workspace: Workspace, keys: RedisKeys) -> dict[str, Scores]:
    if not open_archive(workspace).list_day_files():
        return {}
    snapshot = RecallIndexReader(workspace).get_snapshot()
    return {
        keys.trending_prefix + window_name: dict(islice(snapshot.iter_trending_items(window_name), HOT_LIST_LENGTH))
        for window_name in TRENDING_WINDOWS
    }


def _load_local_lists(db: Connection) -> dict[str, Scores]:
    """Return the dates of the newest local items that a user may see, by the code of the user's region."""
    local_regions = schema.profiles.c.local_regions
    dates = schema.items.c.dated_at
    min_date = db.scalar(
        select(dates).where(dates.is_not(None)).order_by(dates.desc()).offset(MAX_SCANNED_ITEMS).limit(1)
    )
    id_query = engagement.select_recommendable_ids().where(local_regions.is_not(None), is_fresh())
    query = engagement.order_by_date(id_query).add_columns(local_regions, dates)
    if min_date is not None:
        query = query.where(dates >= min_date)
    dates_by_code: defaultdict[str, dict[str, float]] = defaultdict(dict)
    for item_id, codes, dated_at in db.execute(query.limit(MAX_LOCAL_ITEMS)).all():
        for user_code in chain.from_iterable(map(list_nested_codes, codes.split())):
            if len(dates_by_code[user_code]) < LOCAL_LIST_LENGTH:
                dates_by_code[user_code][item_id] = dated_at
    return dict(dates_by_code)


def _select_recommendable(db: Connection, shared_filter: Filter, scores: Scores) -> Scores:
    """Return the entries of `scores` that may be recommended to every user."""
    return {item_id: scores[item_id] for item_id in engagement.find_recommendable_ids(db, shared_filter, scores)}


def publish_neighbours(workspace: Workspace, client: redis.Redis, keys: RedisKeys, *, drains_queue: bool) -> None:
    """Write the neighbours of the queued items, latest first. `drains_queue` lifts `MAX_NEIGHBOUR_SEARCHES`."""
    search_count = 0
    while drains_queue or search_count < MAX_NEIGHBOUR_SEARCHES:
        queued_ids: Any = client.zrange(keys.neighbour_queue, -NEIGHBOUR_BATCH_SIZE, -1)
        if not queued_ids:
            return
        write_batch: Any = partial(_write_neighbours, workspace, keys, [item_id.decode() for item_id in queued_ids])
        batch_search_count: Any = client.transaction(write_batch, keys.takedown_count, value_from_callable=True)
        search_count += batch_search_count


def _write_neighbours(workspace: Workspace, keys: RedisKeys, item_ids: Sequence[str], transaction: Pipeline) -> int:
    """Search for the neighbours of those `item_ids` whose vectors have changed, and return the number of searches.

    An item is also added to the lists of its neighbours, so that the list of an older item gains newer ones.
    """
    length = workspace.settings.redis_neighbours
    shared_filter = build_shared_filter(workspace.settings)
    stored_tokens: Any = transaction.hmget(keys.neighbour_tokens, list(item_ids))
    with workspace.begin_read() as db:
        tokens_by_id = _load_change_tokens(db, item_ids, length)
        changed_ids = [
            item_id
            for item_id, stored_token in zip(item_ids, stored_tokens, strict=True)
            if item_id in tokens_by_id and tokens_by_id[item_id].encode() != stored_token
        ]
        scores_by_id = {
            item_id: _select_recommendable(
                db, shared_filter, dict(find_similar_items(db, workspace, item_id, shared_filter, length))
            )
            for item_id in changed_ids
        }
        recommendable_ids = _select_recommendable(db, shared_filter, dict.fromkeys(changed_ids, 0))
    transaction.multi()
    for item_id in changed_ids:
        transaction.delete(keys.neighbours_prefix + item_id)
    for item_id, scores in scores_by_id.items():
        transaction.hset(keys.neighbour_tokens, item_id, tokens_by_id[item_id])
        for neighbour_id, score in scores.items():
            _add_neighbour(transaction, keys, item_id, neighbour_id, score, length)
            if item_id in recommendable_ids:
                _add_neighbour(transaction, keys, neighbour_id, item_id, score, length)
    transaction.zrem(keys.neighbour_queue, *item_ids)
    return len(changed_ids)


def _add_neighbour(
    transaction: Pipeline, keys: RedisKeys, item_id: str, neighbour_id: str, score: float, length: int
) -> None:
    transaction.zadd(keys.neighbours_prefix + item_id, {neighbour_id: score})
    transaction.zremrangebyrank(keys.neighbours_prefix + item_id, 0, -length - 1)
    transaction.sadd(keys.neighbour_of_prefix + neighbour_id, item_id)


def _load_change_tokens(db: Connection, item_ids: Sequence[str], length: int) -> dict[str, str]:
    """Return a text that changes with an item's serving vectors and with `length`, for the items that have a vector."""
    vectors = schema.vectors
    is_serving = (vectors.c.space == schema.vector_spaces.c.space) & (
        vectors.c.version == schema.vector_spaces.c.version
    )
    query = select(vectors.c.item_id, vectors.c.serial).where(is_serving).order_by(vectors.c.serial)
    tokens_by_id: dict[str, str] = {}
    for item_id, serial in select_by_keys(db, query, vectors.c.item_id, item_ids):
        tokens_by_id[item_id] = f"{tokens_by_id.get(item_id, length)} {serial}"
    return tokens_by_id
