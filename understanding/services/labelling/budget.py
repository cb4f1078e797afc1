"""Counts the answered requests of the current UTC day, over all tasks and machines."""

import time

from sqlalchemy import Connection

from content_models.durations import SECONDS_PER_DAY
from understanding.store import key_values

_USAGE_KEY = "language model usage"


def _get_current_day() -> int:
    return int(time.time() // SECONDS_PER_DAY)


def count_used_requests(db: Connection) -> int:
    """Return the number of requests that were answered today."""
    usage = key_values.get_value(db, _USAGE_KEY)
    return usage["request_count"] if usage and usage["day"] == _get_current_day() else 0


def count_remaining_requests(db: Connection, daily_requests: int) -> int:
    """Return how many of `daily_requests` are left today."""
    return max(0, daily_requests - count_used_requests(db))


def record_requests(db: Connection, request_count: int) -> None:
    """Add `request_count` to today's usage."""
    usage = {"day": _get_current_day(), "request_count": count_used_requests(db) + request_count}
    key_values.set_value(db, _USAGE_KEY, usage)
