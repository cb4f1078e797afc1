"""The events that `Store.record_events` has received, until the users' history includes them.

A row is first compacted, which copies it to the raw events. It is deleted only after the history has been rebuilt from
those, so a request always finds an event in the table, in the history, or in both.
"""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, select

from understanding.store import erased_users, key_values
from understanding.store.schema import recorded_events
from understanding.store.sql import insert_rows

MAX_USER_EVENTS = 1000
"""A request reads at most this many of its user's newest rows."""

_SERIAL_KEY = "recorded event serial"
_COMPACTED_SERIAL_KEY = "recorded events compacted"
_USER_EVENTS_QUERY = (
    select(recorded_events.c.document)
    .where(recorded_events.c.user_digest == bindparam("user_digest"))
    .order_by(recorded_events.c.serial.desc())
    .limit(MAX_USER_EVENTS)
)

type EventValues = dict[str, Any]
"""The non-null columns of one event, and its `feedback`. A row that only describes its user has no `item`."""


class RecordedEvent(NamedTuple):
    """One row of the table."""

    serial: int
    source: str | None
    values: EventValues


def save_events(db: Connection, events: Sequence[EventValues], source: str | None) -> None:
    """Append `events`. The caller has removed those of erased users, in the same transaction."""
    user_ids_by_digest = erased_users.compute_digests(db, {event["user"] for event in events})
    digests_by_user = {user_id: digest for digest, user_id in user_ids_by_digest.items()}
    serials = key_values.allocate_numbers(db, _SERIAL_KEY, len(events))
    rows = [
        {
            "serial": serial,
            "user_digest": digests_by_user[event["user"]],
            "source": source,
            "document": json.dumps(event),
        }
        for serial, event in zip(serials, events, strict=True)
    ]
    insert_rows(db, recorded_events, rows)


def get_last_serial(db: Connection) -> int:
    """Return the serial of the latest event that was ever saved, or 0."""
    return key_values.get_value(db, _SERIAL_KEY) or 0


def has_recorded_events(db: Connection) -> bool:
    """Return whether the table has ever had a row."""
    return key_values.get_value(db, _SERIAL_KEY) is not None


def load_user_events(db: Connection, user_id: str) -> list[EventValues]:
    """Return the last `MAX_USER_EVENTS` events of `user_id`, with the most recently recorded first."""
    (user_digest,) = erased_users.compute_digests(db, [user_id])
    return [json.loads(document) for document in db.scalars(_USER_EVENTS_QUERY, {"user_digest": user_digest})]


def load_uncompacted_events(db: Connection, limit: int) -> list[RecordedEvent]:
    """Return the first `limit` events that have not been compacted, in the order in which they were recorded."""
    query = (
        select(recorded_events.c.serial, recorded_events.c.source, recorded_events.c.document)
        .where(recorded_events.c.serial > get_compacted_serial(db))
        .order_by(recorded_events.c.serial)
        .limit(limit)
    )
    return [RecordedEvent(serial, source, json.loads(document)) for serial, source, document in db.execute(query)]


def get_compacted_serial(db: Connection) -> int:
    """Return the serial number of the last compacted event, or 0 if there is none."""
    return key_values.get_value(db, _COMPACTED_SERIAL_KEY) or 0


def set_compacted_serial(db: Connection, serial: int) -> None:
    """Record that the raw events include every event up to `serial`."""
    key_values.set_value(db, _COMPACTED_SERIAL_KEY, serial)


def delete_events(db: Connection, last_serial: int) -> None:
    """Delete the events up to `last_serial`."""
    db.execute(recorded_events.delete().where(recorded_events.c.serial <= last_serial))
