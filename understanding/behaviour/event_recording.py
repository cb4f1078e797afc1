"""Records events that arrive through the API, and compacts them into the raw events."""

import re
import time
from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl
from sqlalchemy import Connection

from understanding.behaviour.archive import fill_likes_from_ratings
from understanding.behaviour.event_files import EVENT_SCHEMA, parse_event_rows
from understanding.behaviour.event_merging import PLACEHOLDER_USER_PATTERN, ZERO_USER_PATTERN
from understanding.behaviour.origins import OriginStore
from understanding.behaviour.recall_index import FEEDBACK_EXPRESSION
from understanding.results import Receipt
from understanding.store import erased_users, items, recorded_events
from understanding.store.event_origins import RECORDED_ORIGIN_NAME
from understanding.store.recorded_events import EventValues, RecordedEvent
from understanding.store.workspace import Workspace
from understanding.tables.row import Row

COMPACTION_BATCH_SIZE = 100_000
_STORED_COLUMNS = (*EVENT_SCHEMA, "feedback")
"""`feedback` is computed once, so that a request builds the user's history without a data frame."""


def record_events(workspace: Workspace, events: Sequence[Mapping[str, Any]], source: str | None) -> list[Receipt]:
    """Store the valid `events` in one transaction, and return a receipt for each. `source` prefixes the item ids."""
    if not events:
        return []
    frame = parse_event_rows([_create_row(event) for event in events], workspace.settings.timezone)
    frame = frame.with_columns(pl.col("time").fill_null(time.time()))
    if source:
        with workspace.begin_read() as db:
            prefixed_ids = items.find_prefixed_ids(db, source, frame["item"].drop_nulls())
        prefix = pl.when(pl.col("item").is_in(list(prefixed_ids))).then(pl.lit("")).otherwise(pl.lit(f"{source}:"))
        frame = frame.with_columns(item=prefix + pl.col("item"))
    feedback = fill_likes_from_ratings(frame.lazy(), workspace.settings.liked_rating).select(FEEDBACK_EXPRESSION)
    rows = frame.hstack(feedback.collect()).to_dicts()
    with workspace.begin_write() as db:
        erased_ids = set(erased_users.find_erased_ids(db, frame["user"].drop_nulls().unique()))
        _save_rows(db, [row for row in rows if not row["problem"] and row["user"] not in erased_ids], source)
    return [_build_receipt(row, is_erased=row["user"] in erased_ids) for row in rows]


def _create_row(event: object) -> Row:
    if isinstance(event, Mapping):
        return Row(line=0, values={str(header): value for header, value in event.items()})
    return Row(line=0, error=f"an event must be a mapping of columns to values, not {type(event).__name__}")


def _save_rows(db: Connection, rows: Sequence[dict[str, Any]], source: str | None) -> None:
    events: list[EventValues] = [
        {column: row[column] for column in _STORED_COLUMNS if row[column] is not None} for row in rows
    ]
    recorded_events.save_events(db, events, source)


def _build_receipt(row: Mapping[str, Any], *, is_erased: bool) -> Receipt:
    if row["problem"]:
        return Receipt(id=row["item"], outcome="failed", error=row["problem"])
    warnings = [row["warning"]] if row["warning"] else []
    return Receipt(id=row["item"], outcome="erased user" if is_erased else "recorded", warnings=warnings)


def is_anonymous_id(user_id: str) -> bool:
    """Return whether logged-out viewers share `user_id`, or it is empty, as in the request of an erased user."""
    is_placeholder = re.match(PLACEHOLDER_USER_PATTERN, user_id) and not re.match(ZERO_USER_PATTERN, user_id)
    return bool(is_placeholder) or not user_id


def load_recent_events(db: Connection, user_id: str) -> list[EventValues]:
    """Return the user's recorded events, newest first. An anonymous id has none."""
    return [] if is_anonymous_id(user_id) else recorded_events.load_user_events(db, user_id)


def compact_recorded_events(workspace: Workspace, store: OriginStore) -> int:
    """Copy the newly recorded events to the raw events, and return their count. The caller holds `INGEST_LOCK_NAME`.

    Each source has one origin. Its segments and the progress are committed together, so no event is copied twice.
    """
    compacted_count = 0
    while True:
        with workspace.begin_read() as db:
            batch = recorded_events.load_uncompacted_events(db, COMPACTION_BATCH_SIZE)
        if batch:
            _compact_batch(workspace, store, batch)
        compacted_count += len(batch)
        if len(batch) < COMPACTION_BATCH_SIZE:
            return compacted_count


def _compact_batch(workspace: Workspace, store: OriginStore, batch: Sequence[RecordedEvent]) -> None:
    origins = [store.get_origin(RECORDED_ORIGIN_NAME, source) for source in {event.source for event in batch}]
    for origin in origins:
        rows = pl.DataFrame([event.values for event in batch if event.source == origin.source], EVENT_SCHEMA)
        store.append_events(origin, rows.drop_nulls("item"))
        store.add_users(origin, rows)
    with workspace.begin_write() as db:
        for origin in origins:
            store.save_origin(db, origin)
        recorded_events.set_compacted_serial(db, batch[-1].serial)
