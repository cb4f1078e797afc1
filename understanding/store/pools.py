"""The candidate pools. Every item that qualifies for a pool is a candidate, and the best candidates are its members."""

import time
from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import Connection, Row, select

from understanding.store import change_reader, key_values
from understanding.store.engagement import select_recommendable_ids
from understanding.store.profiles import IS_POOL_MEMBER, mark_existing_changed
from understanding.store.schema import pool_candidates, pools, profiles
from understanding.store.sql import delete_item_rows, insert_rows, replace_item_rows
from understanding.store.staleness import is_fresh

_POOL_NAMES_KEY = "pool names"


class PoolCandidate(NamedTuple):
    """An item that qualifies for a pool. The fields are columns of `pool_candidates` and of `pools`."""

    item_id: str
    score: float
    exposures: int
    confidence: float
    expires_at: float | None


def get_cursor_key(pool_name: str) -> str:
    """Return the key under which the pool's position in the change feed is stored."""
    return f"pool cursor {pool_name}"


def replace_candidates(
    db: Connection, pool_name: str, item_ids: Collection[str], candidates: Sequence[PoolCandidate]
) -> None:
    """Make `candidates` the only candidates of the pool among `item_ids`."""
    delete_item_rows(db, pool_candidates, item_ids, pool_candidates.c.pool == pool_name)
    insert_rows(db, pool_candidates, [{"pool": pool_name, **candidate._asdict()} for candidate in candidates])


def update_members(db: Connection, pool_name: str, size: int) -> int:
    """Make the best `size` candidates the pool's members, and return their count.

    An item that enters or leaves gets a change. One that stays keeps its entry time.
    """
    now = time.time()
    is_in_pool = pool_candidates.c.pool == pool_name
    db.execute(pool_candidates.delete().where(is_in_pool, pool_candidates.c.expires_at <= now))
    candidate_query = (
        select(*pool_candidates.c[PoolCandidate._fields])
        .where(is_in_pool)
        .order_by(pool_candidates.c.score.desc(), pool_candidates.c.item_id.desc())
        .limit(size)
    )
    new_members = {row.item_id: PoolCandidate(*row) for row in db.execute(candidate_query)}
    member_query = select(pools.c.entered_at, *pools.c[PoolCandidate._fields]).where(pools.c.pool == pool_name)
    old_rows = {row.item_id: row for row in db.execute(member_query)}
    changed_rows = []
    for item_id, member in new_members.items():
        old_row = old_rows.get(item_id)
        if old_row is None or tuple(old_row[1:]) != member:
            entered_at = old_row.entered_at if old_row else now
            changed_rows.append({"pool": pool_name, "entered_at": entered_at, **member._asdict()})
    delete_item_rows(db, pools, old_rows.keys() - new_members.keys(), pools.c.pool == pool_name)
    replace_item_rows(db, pools, changed_rows, pools.c.pool == pool_name)
    mark_existing_changed(db, sorted(old_rows.keys() ^ new_members.keys()))
    return len(new_members)


def retain_pools(db: Connection, pool_names: Collection[str]) -> None:
    """Delete every pool that is not in `pool_names`, and record a change for each of its members."""
    stored_names = key_values.get_value(db, _POOL_NAMES_KEY)
    if stored_names is None:
        stored_names = db.scalars(select(pools.c.pool).distinct()).all()
    for pool_name in set(stored_names).difference(pool_names):
        db.execute(pool_candidates.delete().where(pool_candidates.c.pool == pool_name))
        update_members(db, pool_name, 0)
        change_reader.delete_cursor(db, get_cursor_key(pool_name))
    key_values.set_value(db, _POOL_NAMES_KEY, sorted(pool_names))


def load_members(db: Connection, pool_name: str, limit: int | None) -> Sequence[Row]:
    """Return the rows of the pool's members that are still fresh and recommendable, highest score first."""
    query = (
        select_recommendable_ids()
        .join(pools, pools.c.item_id == profiles.c.item_id)
        .where(pools.c.pool == pool_name, IS_POOL_MEMBER, is_fresh())
        .add_columns(pools.c.score, pools.c.exposures, pools.c.confidence, pools.c.entered_at)
        .order_by(pools.c.score.desc(), pools.c.item_id)
        .limit(limit)
    )
    return db.execute(query).all()
