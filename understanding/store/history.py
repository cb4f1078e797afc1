"""Earlier versions of profiles, vectors and probe scores, so that a ranker can train on what was known at the time."""

import math
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

from sqlalchemy import Connection, Table, case, func, select

from content_models.durations import SECONDS_PER_DAY
from understanding.errors import UserError
from understanding.profile import ProbeScores
from understanding.store import key_values
from understanding.store.schema import past_probe_scores, past_profiles, past_vectors, probe_scores, profiles, vectors
from understanding.store.sql import delete_item_rows, insert_rows, select_by_keys, split_into_chunks
from understanding.store.visibility import is_visible

DELETION_BATCH_SIZE = 20_000
"""Limits how long one deletion holds the write lock."""
MIN_SAVE_INTERVAL_S = 1e-6
"""Keeps an item's `saved_at` increasing when the machines' clocks differ."""
_HISTORY_START_KEY = "history from"


class ProbePeriod(NamedTuple):
    """A prediction, and the period in which it was the item's current one."""

    scored_at: float
    replaced_at: float
    """Infinite for the current prediction."""
    scores: ProbeScores


def archive_replaced_profiles(db: Connection, new_rows: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """Archive the finished profiles that `new_rows` will replace, and return the rows that differ from the stored ones.

    An edit saves its profile before its stages run, so the stored vectors are then still the earlier revision's.
    """
    changed_rows_by_id = {row["item_id"]: row for row in new_rows}
    archived_rows = []
    edited_ids = []
    for old_row in list(select_by_keys(db, select(profiles), profiles.c.item_id, changed_rows_by_id)):
        new_row = changed_rows_by_id[old_row.item_id]
        new_row["saved_at"] = max(new_row["saved_at"], old_row.saved_at + MIN_SAVE_INTERVAL_S)
        if old_row.document == new_row["document"]:
            del changed_rows_by_id[old_row.item_id]
        elif old_row.state != "pending":
            values = {**old_row._mapping, "replaced_at": new_row["saved_at"]}
            archived_rows.append({column.name: values[column.name] for column in past_profiles.c})
            if old_row.revision != new_row["revision"]:
                edited_ids.append(old_row.item_id)
    insert_rows(db, past_profiles, archived_rows)
    _archive_vectors(db, edited_ids)
    return list(changed_rows_by_id.values())


def _archive_vectors(db: Connection, item_ids: Sequence[str]) -> None:
    column_names = past_vectors.c.keys()
    columns = [profiles.c.revision if name == "revision" else vectors.c[name] for name in column_names]
    for chunk in split_into_chunks(item_ids):
        query = select(*columns).where(vectors.c.item_id == profiles.c.item_id, profiles.c.item_id.in_(chunk))
        db.execute(past_vectors.insert().from_select(column_names, query))


def stream_documents_at(db: Connection, timestamp: float) -> Iterator[tuple[str, float]]:
    """Yield, in id order, the JSON and `saved_at` of each visible item's latest finished profile at `timestamp`."""
    past_row = (
        select(past_profiles)
        .where(past_profiles.c.item_id == profiles.c.item_id, past_profiles.c.saved_at <= timestamp)
        .order_by(past_profiles.c.saved_at.desc())
        .limit(1)
    )
    was_current = (profiles.c.saved_at <= timestamp) & (profiles.c.state != "pending")
    columns = [
        case((was_current, profiles.c[name]), else_=past_row.with_only_columns(past_profiles.c[name]).scalar_subquery())
        for name in ("document", "saved_at")
    ]
    query = select(*columns).where(is_visible(profiles.c.item_id)).order_by(profiles.c.item_id)
    rows = db.execute(query, execution_options={"yield_per": 200})
    return ((document, saved_at) for document, saved_at in rows if document)


def load_probe_history(db: Connection, item_ids: Iterable[str]) -> dict[str, list[ProbePeriod]]:
    """Return the stored predictions of those of `item_ids` that have any, oldest first."""
    item_ids = list(item_ids)
    periods_by_id = defaultdict(list)
    for table in (past_probe_scores, probe_scores):
        for row in select_by_keys(db, select(table).order_by(table.c.scored_at), table.c.item_id, item_ids):
            replaced_at = row.replaced_at if table is past_probe_scores else math.inf
            scores = ProbeScores.model_validate_json(row.document)
            periods_by_id[row.item_id].append(ProbePeriod(row.scored_at, replaced_at, scores))
    return dict(periods_by_id)


def load_probe_scores_at(db: Connection, item_ids: Iterable[str], timestamp: float) -> dict[str, ProbeScores]:
    """Return the scores that were current at `timestamp`, for those of `item_ids` that had some."""
    return {
        item_id: period.scores
        for item_id, periods in load_probe_history(db, item_ids).items()
        for period in periods
        if period.scored_at <= timestamp < period.replaced_at
    }


def has_expired_history(db: Connection, retention_days: int) -> bool:
    """Return whether a stored profile or probe score was replaced more than `retention_days` ago."""
    cutoff = time.time() - retention_days * SECONDS_PER_DAY
    return any(
        db.scalar(select(table.c.item_id).where(table.c.replaced_at < cutoff).limit(1)) is not None
        for table in (past_profiles, past_probe_scores)
    )


def delete_expired_history(db: Connection, retention_days: int) -> None:
    """Delete one batch of the profiles, vectors and probe scores that were replaced over `retention_days` ago."""
    cutoff = time.time() - retention_days * SECONDS_PER_DAY
    rescored_ids = _delete_replaced_rows(db, past_probe_scores, cutoff)
    item_ids = _delete_replaced_rows(db, past_profiles, cutoff)
    if not item_ids and not rescored_ids:
        return
    remaining_profiles = select(past_profiles.c.item_id).filter_by(
        item_id=past_vectors.c.item_id, revision=past_vectors.c.revision
    )
    delete_item_rows(db, past_vectors, item_ids, ~remaining_profiles.exists())
    key_values.set_value(db, _HISTORY_START_KEY, max(cutoff, _get_history_start(db)))


def _delete_replaced_rows(db: Connection, table: Table, cutoff: float) -> set[str]:
    """Delete one batch of the rows of `table` that were replaced before `cutoff`, and return their item ids."""
    is_expired = table.c.replaced_at < cutoff
    item_ids = set(db.scalars(select(table.c.item_id).where(is_expired).limit(DELETION_BATCH_SIZE)))
    delete_item_rows(db, table, item_ids, is_expired)
    return item_ids


def check_history_retention(db: Connection, as_of: datetime) -> None:
    """Raise UserError if no item existed at `as_of`, or if the profiles of that time may have been deleted."""
    first_arrival = db.scalar(select(func.min(profiles.c.arrived_at)))
    if first_arrival and as_of.timestamp() < first_arrival:
        raise UserError(
            f"The first item arrived at {datetime.fromtimestamp(first_arrival, UTC):%Y-%m-%d %H:%M:%S} UTC, "
            f"and as_of is {as_of.isoformat()}; pass a later time"
        )
    history_start = _get_history_start(db)
    if as_of.timestamp() < history_start:
        raise UserError(
            f"Earlier profiles are kept only from {datetime.fromtimestamp(history_start, UTC):%Y-%m-%d %H:%M} UTC, "
            f"and as_of is {as_of.isoformat()}; pass a later time"
        )


def _get_history_start(db: Connection) -> float:
    return key_values.get_value(db, _HISTORY_START_KEY) or 0
