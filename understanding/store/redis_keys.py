"""The connection to Redis, the key names, and their ownership."""

import json
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import redis
from pydantic_core import to_json
from redis.client import Pipeline
from redis.connection import parse_url
from redis.exceptions import ClusterCrossSlotError, MovedError

from understanding.errors import Outage, UserError
from understanding.profile import Profile
from understanding.store import topics
from understanding.store.ownership import build_foreign_store_error
from understanding.store.sql import split_into_chunks
from understanding.store.workspace import Workspace


class RedisKeys:
    """The names of the keys under one `redis_prefix`."""

    def __init__(self, prefix: str) -> None:
        self.item_prefix = f"{prefix}:item:"
        self.cursor = f"{prefix}:cursor"
        self.owner = f"{prefix}:owner"
        self.takedown_count = f"{prefix}:takedowns"
        """Incremented by each takedown. A publisher watches it, and so cannot write a just-deleted item back."""
        self.pool_prefix = f"{prefix}:pool:"
        self.trending_prefix = f"{prefix}:trending:"
        self.topic_prefix = f"{prefix}:topic:"
        self.local_prefix = f"{prefix}:local:"
        self.lists = f"{prefix}:lists"
        """The set of all keys that have one of the four prefixes above."""
        self.hot_topics = f"{prefix}:hot_topics"
        self.neighbours_prefix = f"{prefix}:neighbours:"
        self.neighbour_of_prefix = f"{prefix}:neighbour_of:"
        """For each item, a set that includes the ids of all items whose neighbours it is among."""
        self.neighbour_queue = f"{prefix}:neighbour_queue"
        """The changed items, scored by the time at which they were published."""
        self.neighbour_tokens = f"{prefix}:neighbour_tokens"
        """A hash that identifies the vectors from which each item's neighbours were computed."""


@contextmanager
def connect_redis(workspace: Workspace, *, take_over: bool = False) -> Iterator[tuple[redis.Redis, RedisKeys]]:
    """Yield a client and the key names, after checking that this store owns `redis_prefix` or, if asked, taking it."""
    settings = workspace.settings
    if not settings.redis_url:
        raise UserError("Setting redis_url is not set, so there is no Redis to publish to")
    keys = RedisKeys(settings.redis_prefix)
    try:
        with _connect_to_node(settings.redis_url.get_secret_value(), keys) as client:
            if take_over:
                client.set(keys.owner, workspace.owner.id)
            elif _get_or_claim_owner(client, keys, workspace.owner.id) != workspace.owner.id:
                location = f"The prefix {settings.redis_prefix!r} in Redis"
                raise build_foreign_store_error(location, "redis_url or redis_prefix")
            yield client, keys
    except redis.RedisError as error:
        raise Outage(f"Redis is unavailable: {error}") from error


def _connect_to_node(url: str, keys: RedisKeys) -> redis.Redis:
    """Return a client of the server at `url` or, in a Redis Cluster, of the node that has the slot of `keys`."""
    try:
        options: dict[str, Any] = {"socket_timeout": 60, "socket_connect_timeout": 10, **parse_url(url)}
    except ValueError:
        raise UserError("Setting redis_url is not a Redis URL; use the form redis://:password@host:6379/0") from None
    client = redis.Redis.from_pool(redis.ConnectionPool(**options))
    try:
        client.exists(keys.owner, keys.cursor, keys.lists)
    except ClusterCrossSlotError:
        client.close()
        raise UserError(
            "redis_url is a Redis Cluster, where a transaction needs its keys in one slot; set redis_prefix to a hash "
            'tag, such as "{understanding}"'
        ) from None
    except MovedError as redirection:
        client.close()
        options |= {"host": redirection.host, "port": redirection.port}
        return redis.Redis.from_pool(redis.ConnectionPool(**options))
    return client


def _get_or_claim_owner(client: redis.Redis, keys: RedisKeys, owner_id: str) -> str:
    values: Any = client.mget(keys.owner, keys.cursor)
    stored_owner_id, cursor = values
    if stored_owner_id:
        return stored_owner_id.decode()
    # Release 0.1.0 wrote no owner key, but its cursor starts with the same id.
    client.set(keys.owner, cursor.decode().partition("-")[0] if cursor else owner_id, nx=True)
    claimed_owner_id: Any = client.get(keys.owner)
    return claimed_owner_id.decode()


def delete_item_keys(workspace: Workspace, item_ids: Collection[str]) -> None:
    """Remove items and their headlines from Redis at once, without waiting for the publisher's lock or its backlog."""
    with connect_redis(workspace) as (client, keys):
        client.incr(keys.takedown_count)
        for chunk in split_into_chunks(item_ids):
            with client.pipeline() as transaction:
                remove_items(client, transaction, keys, chunk)
                transaction.execute()
        _retitle_hot_topics(workspace, client, keys)


def _retitle_hot_topics(workspace: Workspace, client: redis.Redis, keys: RedisKeys) -> None:
    """Give the published hot topics their stored titles, also in their members' profiles, and drop the ended ones.

    A hot topic's title is an item's headline, which a takedown of that item replaces in the store.
    """

    def write_titles(transaction: Pipeline) -> None:
        document: Any = transaction.get(keys.hot_topics)
        published_titles = {topic["id"]: topic["title"] for topic in json.loads(document or "[]")}
        if not published_titles:
            return
        with workspace.begin_read() as db:
            hot_topics = [topic for topic in topics.list_topics(db, ["hot"]) if topic.id in published_titles]
            new_titles = {topic.id: topic.title for topic in hot_topics if topic.title != published_titles[topic.id]}
            member_keys = [keys.item_prefix + item_id for item_id in topics.find_member_ids(db, new_titles)]
        profiles_by_key = _watch_profiles(client, transaction, member_keys)
        transaction.multi()
        transaction.set(keys.hot_topics, to_json(hot_topics))
        for item_key, profile in profiles_by_key.items():
            for membership in profile.topics:
                membership.title = new_titles.get(membership.id, membership.title)
            transaction.hset(item_key, "profile", profile.model_dump_json())

    client.transaction(write_titles, keys.hot_topics, keys.takedown_count)


def _watch_profiles(client: redis.Redis, transaction: Pipeline, item_keys: Sequence[str]) -> dict[str, Profile]:
    """Return the published profiles by key. `transaction` fails if one of `item_keys` changes or expires afterwards."""
    if not item_keys:
        return {}
    transaction.watch(*item_keys)
    with client.pipeline(transaction=False) as reads:
        for item_key in item_keys:
            reads.hget(item_key, "profile")
        documents = reads.execute()
    return {
        item_key: Profile.model_validate_json(document)
        for item_key, document in zip(item_keys, documents, strict=True)
        if document
    }


def remove_items(client: redis.Redis, transaction: Pipeline, keys: RedisKeys, item_ids: Sequence[str]) -> None:
    """Queue the commands on `transaction` that remove `item_ids` from every key. `client` reads where they are."""
    if not item_ids:
        return
    transaction.delete(*(keys.item_prefix + item_id for item_id in item_ids))
    list_keys: Any = client.smembers(keys.lists)
    for list_key in (*list_keys, keys.neighbour_queue):
        transaction.zrem(list_key, *item_ids)
    remove_from_neighbours(client, transaction, keys, item_ids)
    transaction.delete(*(keys.neighbours_prefix + item_id for item_id in item_ids))


def remove_from_neighbours(
    client: redis.Redis, transaction: Pipeline, keys: RedisKeys, item_ids: Sequence[str]
) -> None:
    """Queue the commands that remove `item_ids` from other items' neighbours, and let a later search add them again."""
    if not item_ids:
        return
    transaction.hdel(keys.neighbour_tokens, *item_ids)
    with client.pipeline(transaction=False) as reads:
        for item_id in item_ids:
            reads.smembers(keys.neighbour_of_prefix + item_id)
        referring_id_sets = reads.execute()
    for item_id, referring_ids in zip(item_ids, referring_id_sets, strict=True):
        for referring_id in referring_ids:
            transaction.zrem(keys.neighbours_prefix + referring_id.decode(), item_id)
        transaction.delete(keys.neighbour_of_prefix + item_id)
