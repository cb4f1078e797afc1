"""The recall index: the event log and the collaborative model, which requests read. `recall_files` stores it."""

import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from content_models.ranking.recall.collaborative import CollaborativeModel, select_top_indices
from content_models.ranking.recall.event_index import WINDOW_NAMES, EventIndex, Feedback
from content_models.ranking.recall.popularity import estimate_window_weights
from understanding.behaviour.archive import DISLIKED_EXPRESSION, ENGAGED_EXPRESSION, EventArchive
from understanding.behaviour.day_inputs import split_days
from understanding.behaviour.impressions import hash_column
from understanding.profile import Behaviour

MAX_INDEXED_EVENTS = 30_000_000
"""The index has at most this many of the latest impressions."""
LONGEST_WINDOW_DAYS = 30
"""Skipped impressions are indexed for this many days before `history_days`, which the longest rate window needs."""
RANKING_LENGTH = 2000
"""The length of a ranking that all users share, and from which each user's seen items are removed."""
WELL_RECEIVED_WINDOW = "30d"
MAX_COUNTED_ENGAGEMENTS = 500_000
"""The ranking of a window counts at most this many of its latest engagements."""
MIN_SKIPPED_SHARE = 0.2
"""A log with a smaller share of skipped impressions is taken to record only the items that users chose."""

FEEDBACK_EXPRESSION = (
    pl.when(DISLIKED_EXPRESSION)
    .then(Feedback.DISLIKED.value)
    .when(ENGAGED_EXPRESSION)
    .then(Feedback.ENGAGED.value)
    .when(pl.col("rating").is_not_null())
    .then(Feedback.RATED.value)
    .otherwise(Feedback.SKIPPED.value)
    .cast(pl.Int8)
    .alias("feedback")
)
"""The `Feedback` of an impression."""


def find_end_time(index: EventIndex, current_time: float) -> float:
    """Return the time just after the last event up to `current_time`, or `current_time` if there is none."""
    last_time = index.find_last_time(current_time)
    return float(np.nextafter(last_time, np.inf)) if np.isfinite(last_time) else current_time


def rank_well_received_items(index: EventIndex, end_time: float) -> np.ndarray:
    """Return the indices of the items with the highest engagement rates in `WELL_RECEIVED_WINDOW`, highest first."""
    items = np.flatnonzero(index.count_window_engagements(WELL_RECEIVED_WINDOW, end_time, is_discounted=False))
    rates = index.count_item_events(items, end_time).compute_rates()[:, WINDOW_NAMES.index(WELL_RECEIVED_WINDOW)]
    return items[select_top_indices(rates, RANKING_LENGTH)]


@dataclass(frozen=True)
class IndexedLog:
    """The stored impressions, with the id of each item index."""

    index: EventIndex
    item_ids: list[str]
    history_start: float
    """The start of the last `history_days` that have events. A skipped impression before it is forgotten."""

    @cached_property
    def _index_by_id(self) -> dict[str, int]:
        return {item_id: item_index for item_index, item_id in enumerate(self.item_ids)}

    @cached_property
    def has_skips(self) -> bool:
        """Whether the log records the items that users were shown, and not only those that they chose."""
        skipped_count = int(np.count_nonzero(self.index.feedback == Feedback.SKIPPED))
        return skipped_count > MIN_SKIPPED_SHARE * len(self.index.feedback)

    def find_item_indices(self, item_ids: Iterable[str]) -> np.ndarray:
        """Return the index of each of `item_ids`, or -1 for an item with no events."""
        return np.array([self._index_by_id.get(item_id, -1) for item_id in item_ids], np.int64)

    def get_item_ids(self, item_indices: np.ndarray) -> list[str]:
        """Return the id of each of `item_indices`."""
        return [self.item_ids[item_index] for item_index in item_indices.tolist()]


@dataclass(frozen=True)
class LogSnapshot:
    """What a request knows of the log: the events before `time`, and the models that were fitted on earlier events."""

    log: IndexedLog
    collaborative_model: CollaborativeModel
    window_weights: np.ndarray
    discounted_window_weights: np.ndarray
    well_received_items: np.ndarray
    """The indices of the items with the highest engagement rates, highest first."""
    time: float
    replay_cutoff: float | None = None
    """In a replay, the time as of which the models were fitted. Items that did not exist at `time` are then hidden."""
    past_behaviours: Mapping[str, Behaviour] | None = None
    """In a replay, the items' rates as of `replay_cutoff`, which replace the stored ones."""
    _rankings: dict[str, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict, init=False)
    """The item indices and the counts of each window's ranking, which is the same for all users."""

    @classmethod
    def fit(cls, log: IndexedLog, end_time: float) -> Self:
        """Fit the models on the events of `log` before `end_time`."""
        index = log.index
        return cls(
            log=log,
            collaborative_model=CollaborativeModel.fit(index, end_time),
            window_weights=estimate_window_weights(index, end_time, is_discounted=False),
            discounted_window_weights=estimate_window_weights(index, end_time, is_discounted=True),
            well_received_items=rank_well_received_items(index, end_time),
            time=end_time,
        )

    def iter_trending_items(self, window_name: str) -> Iterator[tuple[str, float]]:
        """Yield (item id, count) for the `RANKING_LENGTH` items with the most discounted engagements in the window."""
        if window_name not in self._rankings:
            counts = self.log.index.count_window_engagements(
                window_name, self.time, is_discounted=True, max_count=MAX_COUNTED_ENGAGEMENTS
            )
            items = select_top_indices(counts, RANKING_LENGTH)
            self._rankings[window_name] = (items, counts[items])
        for item_index, count in zip(*self._rankings[window_name], strict=True):
            yield self.log.item_ids[item_index], float(count)

    def advance_to(self, later_time: float) -> Self:
        """Return a snapshot that has the same models, and counts the events before `later_time`."""
        return replace(self, time=later_time)


def select_indexed_columns(impressions: pl.LazyFrame, *extra_columns: str) -> pl.LazyFrame:
    """Return the columns of `impressions` that the index reads. `user` is null for a shared user id."""
    user_id = pl.when(~pl.col("is_shared")).then("user")
    return impressions.select(user_id, "item", "time", "position", FEEDBACK_EXPRESSION, *extra_columns)


def get_skip_start(archive: EventArchive) -> float:
    """Return the time from which skipped impressions are indexed, or 0 if all are."""
    day_count = archive.settings.history_days + LONGEST_WINDOW_DAYS
    return archive.get_period_start(day_count) if len(archive.list_days()) > day_count else 0


def filter_indexed_events(events: pl.LazyFrame, skip_start: float) -> pl.LazyFrame:
    """Return `events` without the skipped impressions before `skip_start`."""
    return events.filter((pl.col("feedback") != Feedback.SKIPPED.value) | (pl.col("time") >= skip_start))


def read_indexed_events(archive: EventArchive, *extra_columns: str) -> pl.DataFrame:
    """Return the stored impressions that the index holds, in time order."""
    skip_start = get_skip_start(archive)
    frames: list[pl.DataFrame] = []
    for batch_days in reversed([[], *split_days(archive.list_days(), archive.count_impressions())]):
        events = select_indexed_columns(archive.scan_days(batch_days), *extra_columns)
        frames.insert(0, filter_indexed_events(events, skip_start).collect())
        if sum(map(len, frames)) >= MAX_INDEXED_EVENTS:
            break
    return pl.concat(frames).tail(MAX_INDEXED_EVENTS)


def build_indexed_log(events: pl.DataFrame, history_start: float = 0) -> IndexedLog:
    """Index `events`, which are in time order and come from `select_indexed_columns`. The index has the same rows."""
    item_ids = events["item"].unique().sort()
    index = EventIndex.from_events(
        times=events["time"].to_numpy(),
        user_keys=hash_column("user", events["user"]),
        items=events["item"].cast(pl.Enum(item_ids)).to_physical().cast(pl.Int32).to_numpy(),
        feedback=events["feedback"].to_numpy(),
        positions=events["position"].cast(pl.Float32).to_numpy(),
    )
    return IndexedLog(index, item_ids.to_list(), history_start)


def build_snapshot(archive: EventArchive) -> LogSnapshot:
    """Index the stored impressions and fit the models, in memory."""
    log = build_indexed_log(read_indexed_events(archive), archive.get_period_start(archive.settings.history_days))
    return LogSnapshot.fit(log, find_end_time(log.index, time.time()))
