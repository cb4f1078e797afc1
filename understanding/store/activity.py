"""Hourly totals of the items that each stage processed and the time that it took."""

import time
from collections.abc import Mapping, Sequence

from sqlalchemy import Connection, Row, select

from content_models.durations import SECONDS_PER_HOUR
from understanding.store.schema import activity
from understanding.store.sql import insert_rows

RETENTION_HOURS = 24 * 30


def get_current_hour() -> int:
    """Return the number of whole hours since the Unix epoch."""
    return int(time.time() // SECONDS_PER_HOUR)


def record_activity(db: Connection, usage_by_stage: Mapping[str, tuple[int, float]]) -> None:
    """Add each stage's (item count, seconds) to the current hour, and delete the hours past RETENTION_HOURS."""
    hour = get_current_hour()
    stored_rows = db.execute(select(activity).filter_by(hour=hour)).mappings()
    rows_by_stage = {row["stage"]: dict(row) for row in stored_rows}
    for stage, (item_count, seconds) in usage_by_stage.items():
        row = rows_by_stage.setdefault(stage, {"hour": hour, "stage": stage, "items": 0, "seconds": 0})
        row["items"] += item_count
        row["seconds"] += seconds
    db.execute(activity.delete().where((activity.c.hour == hour) | (activity.c.hour < hour - RETENTION_HOURS)))
    insert_rows(db, activity, list(rows_by_stage.values()))


def load_recent_activity(db: Connection, hour_count: int) -> Sequence[Row]:
    """Return the (hour, stage, items, seconds) rows of the last `hour_count` hours."""
    return db.execute(select(activity).where(activity.c.hour > get_current_hour() - hour_count)).all()
