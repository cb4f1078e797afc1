"""The items that have had few impressions, and the impressions that the probing queue has allocated to them."""

import time
from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import Connection, case, func, or_, select

from understanding.profile import Behaviour
from understanding.store import engagement, items
from understanding.store.filters import Filter
from understanding.store.schema import engagement_rates, probe_allocations, probe_candidates, profiles
from understanding.store.sql import delete_item_rows, insert_rows, replace_item_rows, select_by_keys
from understanding.store.staleness import is_fresh
from understanding.store.visibility import NOW

MIN_DELIVERED_FRACTION = 0.5
"""An item is available again once this fraction of its allocated impressions has been loaded."""

_EXPOSURES = func.coalesce(engagement_rates.c.exposures, 0)
_IS_ALLOCATED = probe_allocations.c.expires_at > NOW
_DELIVERED_COUNT = _EXPOSURES - probe_allocations.c.start_exposures
_UNDELIVERED_COUNT = probe_allocations.c.exposures - _DELIVERED_COUNT
_PENDING_COUNT = case((_IS_ALLOCATED & (_UNDELIVERED_COUNT > 0), _UNDELIVERED_COUNT), else_=0)
_IS_AWAITING_EVENTS = _IS_ALLOCATED & (probe_allocations.c.exposures * MIN_DELIVERED_FRACTION > _DELIVERED_COUNT)


class ProbeCandidate(NamedTuple):
    """An item that may be probed. The fields are columns of `probe_candidates`."""

    item_id: str
    dated_at: float
    priority: float | None


class Allocation(NamedTuple):
    """Impressions that a caller is to give an item. The fields are columns of `probe_allocations`."""

    item_id: str
    start_exposures: int
    exposures: int
    reason: str


class AllocationState(NamedTuple):
    """What remains of an item's latest allocation."""

    pending_count: int
    """The number of allocated impressions that have neither loaded nor timed out."""
    expires_at: float | None
    """None if the item has had no allocation."""


def replace_candidates(db: Connection, item_ids: Collection[str], candidates: Sequence[ProbeCandidate]) -> None:
    """Make `candidates` the only candidates among `item_ids`."""
    delete_item_rows(db, probe_candidates, item_ids)
    insert_rows(db, probe_candidates, [candidate._asdict() for candidate in candidates])


def list_available_items(
    db: Connection, item_filter: Filter, exposure_limit: int, limit: int
) -> dict[str, AllocationState]:
    """Return the `limit` newest, highest-priority and last allocated candidates that match `item_filter`, by id.

    An item that is waiting for most of its allocated impressions is omitted.
    """
    # A subquery, so that neither database starts from the profiles in place of the ordered index.
    is_recommendable = (
        engagement.select_recommendable_ids(item_filter, correlated=True)
        .where(profiles.c.item_id == probe_candidates.c.item_id, is_fresh())
        .correlate(probe_candidates)
        .exists()
    )
    query = (
        select(probe_candidates.c.item_id, _PENDING_COUNT, probe_allocations.c.expires_at)
        .outerjoin(engagement_rates, engagement_rates.c.item_id == probe_candidates.c.item_id)
        .outerjoin(probe_allocations, probe_allocations.c.item_id == probe_candidates.c.item_id)
        .where(or_(probe_allocations.c.item_id.is_(None), ~_IS_AWAITING_EVENTS), is_recommendable)
        .where(exposure_limit > _EXPOSURES + _PENDING_COUNT)
        .limit(limit)
    )
    item_order = probe_candidates.c.item_id.desc()
    rows = list(db.execute(query.order_by(probe_candidates.c.dated_at.desc(), item_order)))
    if len(rows) == limit:
        priority = probe_candidates.c.priority
        rows += db.execute(query.where(priority.is_not(None)).order_by(priority.desc(), item_order))
        latest_ids = select(probe_allocations.c.item_id).order_by(probe_allocations.c.expires_at.desc()).limit(limit)
        rows += select_by_keys(db, query, probe_candidates.c.item_id, db.scalars(latest_ids).all())
    return {item_id: AllocationState(pending_count, expires_at) for item_id, pending_count, expires_at in rows}


def count_awaiting_items(db: Connection) -> int:
    """Return the number of items whose allocated impressions have mostly not been loaded, and have not timed out."""
    query = (
        select(func.count())
        .select_from(probe_allocations)
        .outerjoin(engagement_rates, engagement_rates.c.item_id == probe_allocations.c.item_id)
        .where(_IS_AWAITING_EVENTS)
    )
    return db.execute(query).scalar_one()


def save_allocations(db: Connection, allocations: Sequence[Allocation], timeout_s: float, retention_s: float) -> None:
    """Record `allocations` for `timeout_s`, and delete those that timed out more than `retention_s` ago.

    An item keeps the reason of its first allocation.
    """
    now = time.time()
    item_ids = [allocation.item_id for allocation in allocations]
    reason_query = select(probe_allocations.c.item_id, probe_allocations.c.reason)
    first_reasons = dict(select_by_keys(db, reason_query, probe_allocations.c.item_id, item_ids))
    tombstones = items.load_tombstones(db, item_ids)
    rows = [
        allocation._asdict()
        | {"reason": first_reasons.get(allocation.item_id, allocation.reason), "expires_at": now + timeout_s}
        for allocation in allocations
        if allocation.item_id not in tombstones
    ]
    replace_item_rows(db, probe_allocations, rows)
    db.execute(probe_allocations.delete().where(probe_allocations.c.expires_at < now - retention_s))


def load_allocation_outcomes(db: Connection, limit: int) -> list[tuple[str, Behaviour]]:
    """Return the first reason and the rates of the items that have impressions, among the `limit` last allocated."""
    latest = select(probe_allocations).order_by(probe_allocations.c.expires_at.desc()).limit(limit).subquery()
    query = select(latest.c.reason, engagement_rates.c.document).where(engagement_rates.c.item_id == latest.c.item_id)
    return [(reason, Behaviour.model_validate_json(document)) for reason, document in db.execute(query)]
