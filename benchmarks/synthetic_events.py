"""Generate a large event log for a store's items, and store it as raw events without parsing any file."""

import time
from pathlib import Path

import numpy as np
import polars as pl
from sqlalchemy import select

from content_models.durations import SECONDS_PER_DAY
from understanding.behaviour.origins import RAW_SCHEMA, USER_SCHEMA, OriginStore
from understanding.store.event_origins import INGEST_LOCK_NAME
from understanding.store.schema import profiles
from understanding.store.workspace import Workspace

EVENTS_PER_ITEM = 100
EVENTS_PER_USER = 200
DAY_COUNT = 90
"""The log has this length at every size, so a larger log has larger days."""
MEAN_ITEM_AGE_DAYS = 2
"""The mean time from an item's arrival to an impression of it."""
PAGE_SIZE = 4
RELATED_SHARE = 0.1
"""The share of impressions in the scene `related`, which logs no position. The others are in `feed`."""
CLICK_RATE_SHAPE = (3, 20)
"""The Beta distribution of the items' click rates at the top of the feed."""
LIKES_PER_CLICK = 0.1
MEAN_WATCH_S = 30


def _list_item_ids(workspace: Workspace) -> pl.Series:
    with workspace.begin_read() as db:
        return pl.Series(list(db.scalars(select(profiles.c.item_id).order_by(profiles.c.item_id))))


def _to_user_ids(user_indices: np.ndarray) -> pl.Series:
    return "u" + pl.Series(user_indices).cast(pl.String)


def _count_users(item_count: int) -> int:
    return item_count * EVENTS_PER_ITEM // EVENTS_PER_USER


def _get_end_time() -> float:
    """Return the last UTC midnight, at which the log ends."""
    return time.time() // SECONDS_PER_DAY * SECONDS_PER_DAY


def _generate_day(item_ids: pl.Series, click_rates: np.ndarray, day_index: int) -> pl.DataFrame:
    """Return one day's impressions. The items arrive in the order of `item_ids`, evenly over the days."""
    rng = np.random.default_rng(day_index)
    item_count = len(item_ids)
    row_count = item_count * EVENTS_PER_ITEM // DAY_COUNT
    days = day_index + np.sort(rng.random(row_count))
    arrival_days = np.abs(days - rng.exponential(MEAN_ITEM_AGE_DAYS, row_count))
    items = np.minimum(arrival_days * item_count / DAY_COUNT, item_count - 1).astype(np.int64)
    positions = rng.integers(PAGE_SIZE, size=row_count)
    is_clicked = rng.random(row_count) < click_rates[items] / np.log2(2 + positions)
    columns = {
        "user": _to_user_ids(rng.integers(_count_users(item_count), size=row_count)),
        "item": item_ids.gather(items),
        "time": (_get_end_time() + (days - DAY_COUNT) * SECONDS_PER_DAY) // 1,
        "position": positions,
        "click": is_clicked,
        "like": is_clicked & (rng.random(row_count) < LIKES_PER_CLICK),
        "watch_s": (is_clicked * rng.exponential(MEAN_WATCH_S, row_count)).round(1).astype(np.float32),
        "is_related": rng.random(row_count) < RELATED_SHARE,
    }
    events = pl.DataFrame(columns).with_columns(
        scene=pl.when("is_related").then(pl.lit("related")).otherwise(pl.lit("feed")),
        position=pl.when(~pl.col("is_related")).then("position"),
        is_follow_up=False,
    )
    return pl.concat([pl.DataFrame(schema=RAW_SCHEMA), events.drop("is_related")], how="diagonal")


def store_events(workspace: Workspace) -> None:
    """Store `EVENTS_PER_ITEM` events for each item, with one origin for each day, and the users' ages."""
    item_ids = _list_item_ids(workspace)
    rng = np.random.default_rng(0)
    click_rates = rng.beta(*CLICK_RATE_SHAPE, len(item_ids))
    user_count = _count_users(len(item_ids))
    ages = rng.integers(18, 70, user_count).astype(np.float32)
    users = pl.DataFrame({"user": _to_user_ids(np.arange(user_count)), "age": ages})
    with workspace.acquire_lock(INGEST_LOCK_NAME):
        store = OriginStore(workspace)
        for day_index in range(DAY_COUNT):
            origin = store.get_origin(f"day-{day_index}.parquet", None)
            store.add_events(origin, _generate_day(item_ids, click_rates, day_index))
            if day_index == 0:
                store.add_users(origin, pl.concat([pl.DataFrame(schema=USER_SCHEMA), users], how="diagonal"))
            with workspace.begin_write() as db:
                store.save_origin(db, origin)


def write_new_events(workspace: Workspace, path: Path, event_count: int, item_count: int) -> None:
    """Write a CSV file of `event_count` events on the last `item_count` items, late on the last day of the log.

    Its first row is of a new user, and its second row withdraws a like.
    """
    rng = np.random.default_rng()
    item_ids = _list_item_ids(workspace)
    last_day = max(day for origin in OriginStore(workspace).origins.values() for day in origin.segments[0].day_digests)
    is_clicked = rng.random(event_count) < CLICK_RATE_SHAPE[0] / sum(CLICK_RATE_SHAPE)
    row_index = pl.int_range(pl.len())
    columns = {
        "user_id": _to_user_ids(rng.integers(_count_users(len(item_ids)), size=event_count)),
        "item_id": item_ids.tail(item_count).gather(rng.integers(item_count, size=event_count)),
        "time": (last_day + 1) * SECONDS_PER_DAY - rng.integers(1, 600, event_count),
        "scene": "feed",
        "position": rng.integers(PAGE_SIZE, size=event_count),
        "click": is_clicked,
        "like": False,
        "watch_s": (is_clicked * rng.exponential(MEAN_WATCH_S, event_count)).round(1),
    }
    pl.DataFrame(columns).with_columns(
        user_id=pl.when(row_index == 0).then(pl.lit(f"new-{path.stem}")).otherwise("user_id"),
        age=pl.when(row_index == 0).then(30),
        action=pl.when(row_index == 1).then(pl.lit("unlike")),
    ).write_csv(path)
