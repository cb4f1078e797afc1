"""Replays an event log as requests, each with the log as of its time and with the items that the user chose next."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from content_models.ranking.recall.collaborative import MAX_TRAINING_EVENTS
from content_models.ranking.recall.event_index import Feedback
from content_models.ranking.recall.popularity import MAX_FORECAST_SECONDS
from understanding.behaviour.archive import EventArchive
from understanding.behaviour.rates import compute_behaviours
from understanding.behaviour.recall_index import IndexedLog, LogSnapshot, build_indexed_log, read_indexed_events
from understanding.behaviour.user_history import UserHistory

TARGET_SECONDS = 86_400
"""A request's targets are the items that its user engaged with during this time after it."""
MAX_TARGET_COUNT = 10
MAX_PERIOD_COUNT = 6
"""A replay is divided into at most this many periods, and refits the collaborative model at the start of each."""


class ReplayedRequest(NamedTuple):
    """A request of a user at a past time, with what followed."""

    user_id: str
    snapshot: LogSnapshot
    history: UserHistory
    target_ids: list[str]
    """The unseen items that the user engaged with next. There is at least one."""
    later_rows: np.ndarray
    """The user's rows of the log during `TARGET_SECONDS` after the request."""


@dataclass(frozen=True)
class EventReplay:
    """Samples requests from `events`, which have the rows of `log`."""

    events: pl.DataFrame
    log: IndexedLog
    archive: EventArchive | None = None
    """The source of the items' past rates. Without it, the snapshots have no rates."""

    @classmethod
    def from_archive(cls, archive: EventArchive) -> Self:
        """Return a replay of the stored impressions."""
        events = read_indexed_events(archive, "request_id")
        return cls(events, build_indexed_log(events, archive.get_period_start(archive.settings.history_days)), archive)

    def iter_requests(self, start_time: float, end_time: float, request_count: int) -> Iterator[ReplayedRequest]:
        """Yield up to `request_count` requests in time order, whose targets are from `start_time` to `end_time`.

        Each request precedes a sampled engagement, and follows that user's previous impression. The sample is close to
        uniform over users, so that the most active users do not dominate.
        """
        index = self.log.index
        start_row, end_row = np.searchsorted(index.times, [start_time, end_time])
        rows = index.engagement_rows[(index.engagement_rows >= start_row) & (index.engagement_rows < end_row)]
        user_indices = index.compute_user_indices()
        rows = rows[user_indices[rows] >= 0]
        if not len(rows):
            return
        rng = np.random.default_rng(0)
        period_count = int(np.clip(MAX_TRAINING_EVENTS // end_row, 1, min(MAX_PERIOD_COUNT, len(rows), request_count)))
        cutoff = start_time
        for period_rows in np.array_split(rows, period_count):
            period_users = user_indices[period_rows]
            weights = 1 / np.bincount(period_users)[period_users]
            sample_size = min(request_count // period_count, len(period_rows))
            sampled_rows = np.sort(rng.choice(period_rows, sample_size, replace=False, p=weights / weights.sum()))
            snapshot = self._fit_snapshot(cutoff)
            for row in sampled_rows.tolist():
                earliest_time = max(cutoff, index.times[row] - rng.uniform(0, MAX_FORECAST_SECONDS))
                user_rows = index.get_user_rows(index.user_keys[user_indices[row]])
                request = self._build_request(snapshot, row, user_rows[user_rows < end_row], earliest_time)
                if request.target_ids:
                    yield request
            cutoff = float(index.times[period_rows[-1]])

    def _fit_snapshot(self, cutoff: float) -> LogSnapshot:
        past_behaviours = {}
        if self.archive and cutoff > self.log.index.times[0]:
            for behaviours_by_id in compute_behaviours(self.archive.scan_impressions(end_time=cutoff)):
                past_behaviours.update(behaviours_by_id)
        return replace(LogSnapshot.fit(self.log, cutoff), replay_cutoff=cutoff, past_behaviours=past_behaviours)

    def _build_request(
        self, snapshot: LogSnapshot, row: int, user_rows: np.ndarray, earliest_time: float
    ) -> ReplayedRequest:
        """Return the request that precedes `row`, at `earliest_time` or else just after the user's previous row."""
        index = self.log.index
        user_times = index.times[user_rows]
        previous_time = user_times[user_times < index.times[row]].max(initial=-np.inf)
        request_time = float(max(earliest_time, np.nextafter(previous_time, np.inf)))
        user_id = self.events["user"][row]
        history = UserHistory.from_log(self.log, user_id, request_time)
        later_rows = user_rows[(user_times >= request_time) & (user_times < request_time + TARGET_SECONDS)]
        engaged_ids = self.log.get_item_ids(index.items[later_rows[index.feedback[later_rows] == Feedback.ENGAGED]])
        target_ids = history.select_unseen_ids(engaged_ids)[:MAX_TARGET_COUNT]
        return ReplayedRequest(user_id, snapshot.advance_to(request_time), history, target_ids, later_rows)


def iter_held_out_requests(
    snapshot: LogSnapshot, held_out_events: pl.DataFrame, request_count: int
) -> Iterator[ReplayedRequest]:
    """Yield a request as of `snapshot` for up to `request_count` users, whose targets are in `held_out_events`."""
    engagements = held_out_events.filter(pl.col("feedback") == Feedback.ENGAGED.value).drop_nulls("user")
    item_ids_by_user = engagements.group_by("user").agg("item").sort("user")
    for user_id, item_ids in item_ids_by_user.sample(min(request_count, len(item_ids_by_user)), seed=0).iter_rows():
        history = UserHistory.from_log(snapshot.log, user_id)
        if target_ids := history.select_unseen_ids(item_ids):
            yield ReplayedRequest(user_id, snapshot, history, target_ids, np.zeros(0, np.int64))
