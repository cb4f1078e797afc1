"""Merges raw events into impressions. The result depends on neither the order nor the repetition of their files.

Events with the same user, item, scene and UTC day are one impression. `attribution` has the exceptions.
"""

from itertools import groupby
from operator import itemgetter
from typing import Any

import polars as pl

from content_models.durations import SECONDS_PER_DAY
from understanding.behaviour.attribution import AttributedEvent, attribute_events
from understanding.behaviour.event_columns import WITHDRAWAL_COLUMNS
from understanding.behaviour.event_files import EVENT_SCHEMA
from understanding.behaviour.watch_time import compute_max_progress, compute_watch_times
from understanding.profile import ACTIONS, AMOUNTS

DAY_EXPRESSION = (pl.col("time") // SECONDS_PER_DAY).cast(pl.Int32).alias("day")

PLACEHOLDER_USER_PATTERN = (
    r"(?i)^(-1|0[0-]*|-|anon|anonymous|guest|visitor|unknown|undefined|none|nil|n/a|\\n|logged.?out"
    r"|游客|匿名|匿名用户|未登录)$"
)
"""Matches the user ids that logs give to every logged-out viewer."""
ZERO_USER_PATTERN = r"^0{1,8}$"
MIN_SHARED_ID_ROWS = 3
"""An id of zeros can be a real user's. It is shared on a day when it has this many rows of one kind for an item."""

IMPRESSION_SCHEMA: dict[str, Any] = {
    **{
        column: EVENT_SCHEMA[column]
        for column in ("user", "item", "scene", "device", "cover", "time", *AMOUNTS, *ACTIONS, "request_id", "position")
    },
    **{f"{action}_at": pl.Float64 for action in WITHDRAWAL_COLUMNS},  # the time of the action's latest event
    "is_shared": pl.Boolean,  # whether many viewers have the user id
}

IMPRESSION_ORDER = ("time", "user", "item", "scene", "request_id", "click", "watch_s")
WITHDRAWAL_SCHEMA: dict[str, Any] = {
    column: EVENT_SCHEMA[column] for column in ("user", "item", "time", *WITHDRAWAL_COLUMNS.values())
}

_ACTION_MASK = pl.sum_horizontal(
    pl.col(action).fill_null(False).cast(pl.Int32) * (1 << bit) for bit, action in enumerate(ACTIONS)
)
_IS_WITHDRAWAL = pl.any_horizontal(pl.col(WITHDRAWAL_COLUMNS.values()).fill_null(False))
_PAIR_KEY = ("user", "item", "is_shared")


def describe_file(file_index: int, *, is_merged: bool = False) -> list[pl.Expr]:
    """Return the columns that `annotate_events` needs besides those of `EVENT_SCHEMA`, for the rows of one file.

    `is_merged` means that the rows are impressions which an earlier release stored.
    """
    return [
        pl.lit(file_index).alias("file_index"),
        pl.lit(is_merged).alias("is_merged"),
        pl.all_horizontal(pl.col(ACTIONS).is_null()).alias("is_bare"),
    ]


def annotate_events(events: pl.DataFrame) -> pl.DataFrame:
    """Add the columns that `merge_events` reads, and drop the rows that only withdraw an action."""
    events = events.with_columns(
        DAY_EXPRESSION.fill_null(0),
        pl.col("is_follow_up").fill_null(False),
        action_mask=_ACTION_MASK,
        occurrence=pl.lit(0, pl.Int64),
        is_shared=False,
    ).filter(~_IS_WITHDRAWAL | (pl.col("action_mask") != 0))
    user_ids = events["user"].unique()
    placeholder_ids = user_ids.filter(user_ids.str.contains(PLACEHOLDER_USER_PATTERN)).to_list()
    if placeholder_ids:
        is_placeholder = pl.col("user").is_in(placeholder_ids)
        events = pl.concat([events.filter(~is_placeholder), _mark_shared_ids(events.filter(is_placeholder))])
    # Viewers who share an id cannot be told apart, so their rows are follow-ups only where the file says so.
    has_reaction = (pl.col("action_mask") != 0) | pl.any_horizontal((pl.col(AMOUNTS) != 0).fill_null(False))
    return events.with_columns(pl.col("is_follow_up") | (has_reaction & ~pl.col("is_shared")))


def _mark_shared_ids(events: pl.DataFrame) -> pl.DataFrame:
    """Set `is_shared` and `occurrence` on `events`, whose user ids are placeholders."""
    row_kind = pl.when("is_follow_up").then("action_mask").otherwise(-1)
    events = events.sort("time", "action_mask", "watch_s", descending=[False, True, True], nulls_last=True)
    events = events.with_columns(row_kind=row_kind).with_columns(
        occurrence=pl.int_range(pl.len()).over("file_index", "user", "item", "scene", "time", "row_kind")
    )
    series_key = ("user", "item", "scene", "day", "row_kind")
    progress_s = pl.col("watch_s").diff()
    is_heartbeat = (pl.col("watch_s") > 0) & progress_s.is_between(0, compute_max_progress(pl.col("time").diff()))
    row_counts = (
        events.filter(~pl.col("is_merged"), pl.col("row_kind") != 0)
        .unique([*series_key, "time", "occurrence"], keep="first", maintain_order=True)
        .group_by(series_key)
        .agg(row_count=(~is_heartbeat.fill_null(False)).sum())
        .group_by("user", "day")
        .agg(pl.col("row_count").max())
    )
    may_be_real = pl.col("user").str.contains(ZERO_USER_PATTERN)
    events = events.join(row_counts, ["user", "day"], "left").with_columns(
        is_shared=~may_be_real | (pl.col("row_count").fill_null(0) >= MIN_SHARED_ID_ROWS)
    )
    # An earlier release merged all viewers into one impression, which their own rows replace.
    has_own_rows = (~pl.col("is_merged")).any().over("user", "item", "time")
    return events.filter(~(pl.col("is_shared") & pl.col("is_merged") & has_own_rows)).drop("row_kind", "row_count")


def merge_events(events: pl.DataFrame) -> pl.DataFrame:
    """Merge the result of `annotate_events` into impressions, sorted by time, with their `day`.

    An impression has its earliest event's time, its latest rating, and each action that any of its events has.
    """
    events = events.with_columns(pl.when(action).then("time").alias(f"{action}_at") for action in WITHDRAWAL_COLUMNS)
    is_repeated = events.select(pl.struct(_PAIR_KEY).is_duplicated()).to_series()
    impressions = events.filter(~is_repeated).select(*IMPRESSION_SCHEMA, "day")
    if is_repeated.any():
        merged_impressions = _aggregate_impressions(_assign_impressions(events.filter(is_repeated)))
        impressions = pl.concat([impressions, merged_impressions.select(impressions.columns)])
    return impressions.sort(IMPRESSION_ORDER)


def _assign_impressions(events: pl.DataFrame) -> pl.DataFrame:
    """Return `events` in time order for each user and item, with the index of their `impression`."""
    events = events.sort(
        *_PAIR_KEY, "time", "is_follow_up", "scene", "is_bare", "request_id", "action_mask", "position"
    )
    events = events.with_columns(pair=pl.struct(_PAIR_KEY).rle_id(), viewer_index=pl.lit(0, pl.Int64))
    has_several_keys = pl.any_horizontal(pl.col("scene", "day").n_unique().over("pair") > 1)
    needs_attribution = pl.col("is_shared") | (has_several_keys & pl.col("is_follow_up").any().over("pair"))
    events = pl.concat([events.filter(~needs_attribution), _attribute_pairs(events.filter(needs_attribution))])
    impression_key = ("pair", "day", "scene", "viewer_index")
    return events.sort(impression_key, maintain_order=True).with_columns(impression=pl.struct(impression_key).rle_id())


def _attribute_pairs(events: pl.DataFrame) -> pl.DataFrame:
    """Overwrite `day`, `scene` and `viewer_index` of `events`, which are sorted by `pair` and time."""
    fields = ("time", "day", "scene", "request_id", "is_follow_up", "is_bare", "action_mask", "occurrence")
    rows = events.with_columns(pl.col("time").fill_null(0)).select("pair", "is_shared", *fields).iter_rows()
    days = []
    scenes = []
    viewer_indices = []
    for (_, is_shared), pair_rows in groupby(rows, itemgetter(0, 1)):
        pair_events = [AttributedEvent(*row[2:]) for row in pair_rows]
        attribute_events(pair_events, is_shared=is_shared)
        for event in pair_events:
            days.append(event.day - event.moves_back)
            scenes.append(event.scene)
            viewer_indices.append(event.viewer_index)
    return events.with_columns(
        day=pl.Series(days, dtype=pl.Int32),
        scene=pl.Series(scenes, dtype=pl.String),
        viewer_index=pl.Series(viewer_indices, dtype=pl.Int64),
    )


def _aggregate_impressions(events: pl.DataFrame) -> pl.DataFrame:
    """Reduce the result of `_assign_impressions` to one row for each impression."""
    action_times = [f"{action}_at" for action in WITHDRAWAL_COLUMNS]
    impressions = events.group_by("impression").agg(
        pl.col(*_PAIR_KEY, "scene", "day").first(),
        pl.col("time").min(),
        pl.col("request_id", "position").first(ignore_nulls=True),
        pl.col("rating").sort_by("time", "rating").last(ignore_nulls=True),
        pl.col("device", "cover", "watch_s", "follow_on", *ACTIONS, *action_times).max(),
    )
    file_events = events.filter(~pl.col("is_merged"))
    watch_times = compute_watch_times(file_events.select("impression", "time", "watch_s", "action_mask"))
    impressions = impressions.join(watch_times, "impression", "left", suffix="_total")
    impressions = impressions.with_columns(watch_s=pl.max_horizontal("watch_s", "watch_s_total"))
    for action in WITHDRAWAL_COLUMNS:
        if file_events[action].any():
            is_reset = pl.col("impression").is_in(_find_reset_impressions(file_events, action))
            impressions = impressions.with_columns(pl.col(action) & ~is_reset)
    return impressions


def _find_reset_impressions(events: pl.DataFrame, action: str) -> list[int]:
    """Return the impressions in which the last row that has `action` is repeated later with only that set to false.

    A log of states writes a withdrawal this way. A false in any other row only says that the row is about something
    else, as does a row with no action in a file that logs several.
    """
    action_bit = 1 << ACTIONS.index(action)
    other_actions = [other for other in ACTIONS if other != action]
    is_state_row = ((pl.col("action_mask") & ~action_bit) != 0) | pl.all_horizontal(pl.col(other_actions).is_null())
    last_rows = events.filter(action, pl.col("time") == pl.col(f"{action}_at").max().over("impression"))
    resets = events.filter(~pl.col(action), is_state_row, ~pl.col("is_shared"))
    state_key = ["impression", "action_mask", "watch_s"]
    matches = resets.with_columns(pl.col("action_mask") | action_bit).join(
        last_rows.select(*state_key, set_at="time"), state_key, nulls_equal=True
    )
    return matches.filter(pl.col("time") > pl.col("set_at"))["impression"].to_list()


def extract_withdrawals(events: pl.DataFrame) -> pl.DataFrame:
    """Return `user`, `item`, `time` and the withdrawal columns of those `events` that withdraw an action."""
    withdrawals = events.filter(_IS_WITHDRAWAL).select(*WITHDRAWAL_SCHEMA)
    return withdrawals.unique().sort(pl.all())


def apply_withdrawals(impressions: pl.LazyFrame, withdrawals: pl.LazyFrame) -> pl.LazyFrame:
    """Set an action of `impressions` to false where its user withdrew it at the same time or later."""
    withdrawal_times = withdrawals.group_by("user", "item").agg(
        pl.col("time").filter(column).max().alias(column) for column in WITHDRAWAL_COLUMNS.values()
    )
    is_identified = ~pl.col("is_shared").fill_null(False)
    return (
        impressions.join(withdrawal_times, ["user", "item"], "left", maintain_order="left")
        .with_columns(
            pl.when(is_identified, pl.col(column) >= pl.col(f"{action}_at")).then(False).otherwise(action).alias(action)
            for action, column in WITHDRAWAL_COLUMNS.items()
        )
        .drop(WITHDRAWAL_COLUMNS.values())
    )
