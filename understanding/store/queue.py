"""The work queue: a row for each item that has stages to run, leased by one worker at a time.

The rows of hidden items are neither leased nor counted.
"""

import time
import uuid
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sqlalchemy import Connection, case, func, select

from understanding.store.schema import queue
from understanding.store.sql import delete_item_rows, replace_item_rows, select_by_keys
from understanding.store.visibility import is_visible

# Entries with a lower priority value are leased first.
FRESH_PRIORITY = 0
BACKFILL_PRIORITY = 1
LEASE_DURATION_S = 120


class QueueEntry(NamedTuple):
    """One item's pending work. The fields are the columns of `queue`, in order."""

    item_id: str
    stages: str
    """Stage names, separated by spaces."""
    next_pass: str
    priority: int
    queued_at: float
    ticket: str
    """Changes whenever the item is queued again, which tells its worker that the input it read may be stale."""
    attempts: int = 0
    worker: str | None = None
    leased_until: float = 0


def create_ticket() -> str:
    """Return a new random value for `QueueEntry.ticket`."""
    return uuid.uuid4().hex[:12]


def load_entries(db: Connection, item_ids: Iterable[str]) -> dict[str, QueueEntry]:
    """Return the entries of the queued items among `item_ids`."""
    return {row.item_id: QueueEntry(*row) for row in select_by_keys(db, select(queue), queue.c.item_id, item_ids)}


def save_entries(db: Connection, entries: Sequence[QueueEntry]) -> None:
    """Insert or replace `entries`, and delete those that have no stages."""
    delete_item_rows(db, queue, [entry.item_id for entry in entries if not entry.stages])
    replace_item_rows(db, queue, [entry._asdict() for entry in entries if entry.stages])


def list_unleased_entries(db: Connection, pass_name: str, limit: int) -> list[QueueEntry]:
    """Return up to `limit` entries of `pass_name` that have no valid lease, by priority and then oldest first."""
    query = (
        select(queue)
        .where(queue.c.next_pass == pass_name, queue.c.leased_until < time.time(), is_visible(queue.c.item_id))
        .order_by(queue.c.priority, queue.c.queued_at)
        .limit(limit)
    )
    return [QueueEntry(*row) for row in db.execute(query)]


def lease_entries(db: Connection, item_ids: Sequence[str], worker: str) -> None:
    """Lease entries to `worker`. The attempt is counted now, in case the item crashes the worker."""
    values = {"worker": worker, "leased_until": time.time() + LEASE_DURATION_S, "attempts": queue.c.attempts + 1}
    db.execute(queue.update().where(queue.c.item_id.in_(item_ids)).values(values))


def renew_leases(db: Connection, worker: str) -> None:
    """Extend all leases of `worker` to LEASE_DURATION_S from now."""
    db.execute(queue.update().where(queue.c.worker == worker).values(leased_until=time.time() + LEASE_DURATION_S))


def release_leases(db: Connection, worker: str, *, refund_attempt: bool) -> None:
    """End all leases of `worker`. With `refund_attempt`, they do not count as attempts."""
    statement = queue.update().where(queue.c.worker == worker).values(worker=None, leased_until=0)
    if refund_attempt:
        statement = statement.values(attempts=case((queue.c.attempts > 0, queue.c.attempts - 1), else_=0))
    db.execute(statement)


def list_workers(db: Connection) -> list[str]:
    """Return the names of the workers that hold leases."""
    return list(db.scalars(select(queue.c.worker).where(queue.c.worker.is_not(None)).distinct()))


def count_entries(db: Connection, pass_name: str | None = None) -> int:
    """Return the number of entries whose next pass is `pass_name`, or of all entries."""
    query = select(func.count()).select_from(queue).where(is_visible(queue.c.item_id))
    if pass_name:
        query = query.where(queue.c.next_pass == pass_name)
    return db.scalar(query) or 0


def get_backlog_age_s(db: Connection) -> float:
    """Return how long the oldest new or edited item has waited, or 0 if there is none. Backfill does not count."""
    query = select(func.min(queue.c.queued_at)).where(queue.c.priority == FRESH_PRIORITY, is_visible(queue.c.item_id))
    queued_at = db.scalar(query)
    return 0 if queued_at is None else max(0, time.time() - queued_at)


def count_pending_by_stage(db: Connection) -> Counter[str]:
    """Return the number of queued items for each stage name."""
    query = select(queue.c.stages, func.count()).where(is_visible(queue.c.item_id)).group_by(queue.c.stages)
    pending_counts: Counter[str] = Counter()
    for stage_names, item_count in db.execute(query):
        pending_counts.update(dict.fromkeys(stage_names.split(), item_count))
    return pending_counts
