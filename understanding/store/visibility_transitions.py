"""Transitions between visibility states. Each writes a change, so incremental exports add up to a full one."""

import time
from collections.abc import Collection, Iterable, Mapping
from datetime import UTC, datetime

from sqlalchemy import Connection, Row, or_, select

from content_models.durations import SECONDS_PER_DAY
from understanding.profile import Profile
from understanding.results import HiddenItem
from understanding.settings import Settings
from understanding.store import duplicate_groups, graph_queue, key_values, schema, topics
from understanding.store.media import get_item_directory
from understanding.store.profiles import mark_changed
from understanding.store.schema import visibility
from understanding.store.sql import (
    CHUNK_SIZE,
    delete_item_rows,
    insert_rows,
    paginate_query,
    select_by_keys,
    split_into_chunks,
)
from understanding.store.visibility import NOW, HiddenReason

_EXPIRY_RULES_KEY = "expiry rules"
_IS_DUE = visibility.c.recorded_at.is_(None) & (visibility.c.hidden_at <= NOW)


def _get_expiry_rules(settings: Settings) -> dict[str, float]:
    return {name: source.expire_days for name, source in settings.sources.items() if source.expire_days}


def has_current_expiry_rules(db: Connection, settings: Settings) -> bool:
    """Return whether the stored expiry times were computed from the `expire_days` values in `settings`."""
    return key_values.get_value(db, _EXPIRY_RULES_KEY) == _get_expiry_rules(settings)


def apply_expiry_rules(db: Connection, settings: Settings) -> None:
    """Recompute expiry times from `settings`. Items that are no longer past their expiry time become live again."""
    rules = _get_expiry_rules(settings)
    previous_rules = key_values.get_value(db, _EXPIRY_RULES_KEY) or {}
    key_values.set_value(db, _EXPIRY_RULES_KEY, rules)
    changed_sources = {name for name, _ in rules.items() ^ previous_rules.items()}
    items = schema.items
    query = select(items.c.item_id).where(or_(items.c.source.in_(changed_sources), items.c.expires_at.is_not(None)))
    for page in paginate_query(db, query, items.c.item_id):
        schedule_expiry(db, [item_id for (item_id,) in page])


def _compute_expiry_time(item_row: Row, rules: Mapping[str, float]) -> float | None:
    expiry_times = [] if item_row.expires_at is None else [item_row.expires_at]
    if item_row.source in rules:
        expiry_times.append(item_row.dated_at + rules[item_row.source] * SECONDS_PER_DAY)
    return min(expiry_times, default=None)


def schedule_expiry(db: Connection, item_ids: Collection[str]) -> None:
    """Set the expiry time of each stored item in `item_ids` from its `expires_at` and its source's `expire_days`."""
    rules = key_values.get_value(db, _EXPIRY_RULES_KEY) or {}
    items = schema.items
    item_query = select(items.c.item_id, items.c.source, items.c.dated_at, items.c.expires_at)
    stored_query = select(visibility).where(visibility.c.reason == "expiry")
    stored_rows = {row.item_id: row for row in select_by_keys(db, stored_query, visibility.c.item_id, item_ids)}
    now = time.time()
    changed_ids = []
    revived_ids = []
    new_rows = []
    for item_row in list(select_by_keys(db, item_query, items.c.item_id, item_ids)):
        expiry_time = _compute_expiry_time(item_row, rules)
        stored_row = stored_rows.get(item_row.item_id)
        if expiry_time == (stored_row and stored_row.hidden_at):
            continue
        changed_ids.append(item_row.item_id)
        recorded_at = stored_row and stored_row.recorded_at
        if recorded_at and (expiry_time is None or expiry_time > now):
            revived_ids.append(item_row.item_id)
            recorded_at = None
        if expiry_time is not None:
            new_rows.append(_build_row(item_row.item_id, "expiry", expiry_time) | {"recorded_at": recorded_at})
    delete_item_rows(db, visibility, changed_ids, visibility.c.reason == "expiry")
    insert_rows(db, visibility, new_rows)
    mark_changed(db, changed_ids)  # a Redis key carries its item's expiry time
    propagate_transition(db, revived_ids)


def _build_row(item_id: str, reason: HiddenReason, hidden_at: float) -> dict[str, object]:
    return {"item_id": item_id, "reason": reason, "hidden_at": hidden_at, "media_prefix": get_item_directory(item_id)}


def hide_items(db: Connection, item_ids: Collection[str]) -> None:
    """Hide stored items as a reversible takedown. An item that is already taken down keeps its grace period."""
    query = select(visibility.c.item_id).where(visibility.c.reason == "takedown")
    new_ids = set(item_ids) - {item_id for (item_id,) in select_by_keys(db, query, visibility.c.item_id, item_ids)}
    now = time.time()
    # With hidden_at 0, the item is hidden at once even for a reader whose clock is behind.
    insert_rows(db, visibility, [_build_row(item_id, "takedown", 0) | {"recorded_at": now} for item_id in new_ids])
    propagate_transition(db, new_ids)


def unhide_items(db: Connection, item_ids: Collection[str]) -> list[str]:
    """Undo reversible takedowns, and return the ids that had one. An expired item stays hidden."""
    query = select(visibility.c.item_id).where(visibility.c.reason == "takedown")
    restored_ids = [item_id for (item_id,) in select_by_keys(db, query, visibility.c.item_id, item_ids)]
    delete_item_rows(db, visibility, restored_ids, visibility.c.reason == "takedown")
    propagate_transition(db, restored_ids)
    return restored_ids


def has_due_transitions(db: Connection) -> bool:
    """Return whether an item has reached its expiry time and has no change for it yet."""
    return db.scalar(select(visibility.c.item_id).where(_IS_DUE).limit(1)) is not None


def record_due_transitions(db: Connection) -> int:
    """Write the changes of up to CHUNK_SIZE newly expired items and start their grace periods. Return their count."""
    item_ids = list(db.scalars(select(visibility.c.item_id).where(_IS_DUE).limit(CHUNK_SIZE)))
    db.execute(
        visibility.update()
        .where(visibility.c.item_id.in_(item_ids), visibility.c.recorded_at.is_(None))
        .values(recorded_at=time.time())
    )
    propagate_transition(db, item_ids)
    return len(item_ids)


def propagate_transition(db: Connection, item_ids: Iterable[str]) -> None:
    """Write the items' changes, choose their groups' canonical items again, and queue them for the graph."""
    annotations = schema.item_annotations
    for chunk in split_into_chunks(item_ids):
        duplicate_groups.choose_canonical_items(db, chunk)
        mark_changed(db, chunk)
        topics.remove_headlines(db, chunk)
        graph_queue.enqueue_items(db, chunk)
        # The topics process the annotations whose serial, a time in microseconds, is new.
        db.execute(annotations.update().where(annotations.c.item_id.in_(chunk)).values(serial=time.time_ns() // 1000))


def find_items_past_grace(db: Connection, grace_days: float) -> dict[str, HiddenReason]:
    """Return up to CHUNK_SIZE items whose grace period has ended, with their reasons. A takedown overrides expiry."""
    cutoff = time.time() - grace_days * SECONDS_PER_DAY
    item_ids = db.scalars(
        select(visibility.c.item_id).where(visibility.c.recorded_at <= cutoff).limit(CHUNK_SIZE)
    ).all()
    query = select(visibility.c.item_id, visibility.c.reason).order_by(visibility.c.reason)
    return dict(select_by_keys(db, query, visibility.c.item_id, set(item_ids)))


def list_hidden_items(db: Connection, grace_days: float, limit: int) -> list[HiddenItem]:
    """Return up to `limit` hidden items: takedowns first, and then the most recently hidden."""
    now = time.time()
    query = (
        select(visibility, schema.profiles.c.document)
        .join(schema.profiles, schema.profiles.c.item_id == visibility.c.item_id)
        .where(visibility.c.hidden_at <= NOW)
        .order_by(visibility.c.reason.desc(), visibility.c.recorded_at.desc().nulls_first(), visibility.c.item_id)
    )
    return [
        HiddenItem(
            id=row.item_id,
            title=Profile.model_validate_json(row.document).headline,
            reason=row.reason,
            purged_at=datetime.fromtimestamp((row.recorded_at or now) + grace_days * SECONDS_PER_DAY, UTC),
        )
        for row in db.execute(query.limit(limit))
    ]
