"""Finds the age and gender that were known of each user at the time of an impression."""

import polars as pl

from understanding.behaviour.origins import OriginStore
from understanding.store.workspace import Workspace


def apply_past_demographics(workspace: Workspace, impressions: pl.DataFrame) -> pl.DataFrame:
    """Replace `age` and `gender` of `impressions`, which are in time order, by their values at each `time`.

    An impression before a user's first known value has that value. A shared user id has none.
    """
    store = OriginStore(workspace, allows_local_only=True)
    frames = [store.read_users(origin) for origin in store.origins.values() if origin.users_segment]
    if not frames:
        return impressions
    users = pl.concat(frames).sort("valid_from", "loaded_at", maintain_order=True)
    start_time = pl.when(pl.col("user").is_first_distinct()).then(float("-inf")).otherwise("valid_from")
    for column in ("age", "gender"):
        values = users.drop_nulls(column).select("user", column, time=start_time).sort("time", maintain_order=True)
        impressions = impressions.drop(column).join_asof(values, on="time", by="user", check_sortedness=False)
    return impressions.with_columns(pl.when(~pl.col("is_shared")).then(pl.col("age", "gender")).name.keep())
