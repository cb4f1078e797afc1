"""An event log that is indexed by time, user and item, so that histories and counts can be read as of any time."""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple, Self

import numpy as np

from content_models.durations import SECONDS_PER_DAY
from content_models.keys import find_key_indices

WINDOW_SECONDS = {"10m": 600, "1h": 3600, "6h": 21_600, "1d": 86_400, "7d": 604_800, "30d": 2_592_000, "all": np.inf}
"""The length of each counting window, by name, shortest first."""
WINDOW_NAMES = tuple(WINDOW_SECONDS)
PRIOR_EXPOSURE_COUNT = 10
"""An item's engagement rate is smoothed with this many impressions at `PRIOR_RATE`."""
PRIOR_RATE = 0.1


class Feedback(IntEnum):
    """A user's response to an impression."""

    SKIPPED = 0
    RATED = 1
    """A rating that is too low to count as a like."""
    ENGAGED = 2
    DISLIKED = 3


PREFERENCE_BY_FEEDBACK = np.array([0, 0.5, 1, 0], np.float32)
"""How much each `Feedback` says about what a user chooses. A user who rated an item low had still chosen it."""


class Events(NamedTuple):
    """Impressions as one array for each column, in the order of the parameters of `EventIndex.from_events`."""

    times: np.ndarray
    user_keys: np.ndarray
    items: np.ndarray
    feedback: np.ndarray
    positions: np.ndarray

    def select_rows(self, rows: np.ndarray | slice) -> Self:
        return type(self)._make(array[rows] for array in self)

    def merge(self, other: Events) -> Self:
        """Return these events and `other`, in time order."""
        events = type(self)._make(map(np.concatenate, zip(self, other, strict=True)))
        return events.select_rows(np.argsort(events.times, kind="stable"))


class WindowCounts(NamedTuple):
    """Counts [items, windows], in the order of `WINDOW_SECONDS`."""

    engagements: np.ndarray
    discounted_engagements: np.ndarray
    """A user's n-th engagement of a UTC day counts as 1 / n, so that a few very active users do not set the trend."""
    exposures: np.ndarray
    """Impressions, each weighted by the probability that its position was examined."""

    def compute_rates(self) -> np.ndarray:
        """Return the smoothed engagements per exposure."""
        return (self.engagements + PRIOR_EXPOSURE_COUNT * PRIOR_RATE) / (self.exposures + PRIOR_EXPOSURE_COUNT)


def find_top_position(positions: np.ndarray) -> float:
    """Return the lowest of `positions`, which is the top of a list, or infinity if all are NaN."""
    return float(np.nanmin(positions, initial=np.inf))


def compute_examination_probabilities(positions: np.ndarray, top_position: float | None = None) -> np.ndarray:
    """Return the probability that a user looks at each of `positions`, by the logarithmic discount of DCG.

    `top_position` defaults to the lowest. A position that was not logged is NaN, and has the probability 1.
    """
    top_position = find_top_position(positions) if top_position is None else top_position
    return np.nan_to_num(1 / np.log2(2 + positions - top_position), nan=1).astype(np.float32)


def _compute_prefix_sums(values: np.ndarray, dtype: type) -> np.ndarray:
    prefix_sums: np.ndarray = np.zeros(len(values) + 1, dtype)
    np.cumsum(values, out=prefix_sums[1:], dtype=dtype)
    return prefix_sums


def _sum_windows(prefix_sums: np.ndarray) -> np.ndarray:
    """Convert prefix sums at the rows of `EventIndex.find_window_rows` to the sum within each window."""
    return prefix_sums[..., -1:] - prefix_sums[..., :-1]


def _compute_discounts(times: np.ndarray, user_keys: np.ndarray) -> np.ndarray:
    """Return 1 / n for each user's n-th event of a UTC day, and 1 for the user key 0. `times` are ascending."""
    order = np.argsort(user_keys, kind="stable")
    sorted_keys = user_keys[order]
    days = times[order] // SECONDS_PER_DAY
    is_first = sorted_keys == 0
    is_first[1:] |= (sorted_keys[1:] != sorted_keys[:-1]) | (days[1:] != days[:-1])
    indices = np.arange(len(order))
    discounts = np.empty(len(order))
    discounts[order] = 1 / (1 + indices - np.maximum.accumulate(indices * is_first))
    return discounts


@dataclass(frozen=True)
class EventIndex:
    """Impressions as one-dimensional arrays. A row is an index into `times`. A query at `time` reads earlier rows."""

    times: np.ndarray
    """Unix seconds, ascending."""
    items: np.ndarray
    """The item index of each row."""
    feedback: np.ndarray
    positions: np.ndarray
    user_indices: np.ndarray
    """Each row's index into `user_keys`."""
    first_times: np.ndarray
    """The time of each item's first row."""
    user_keys: np.ndarray
    """Distinct and sorted. The key 0 stands for all users who cannot be identified."""
    user_offsets: np.ndarray
    """The start of each user's range in `rows_by_user`, followed by the end of the last."""
    rows_by_user: np.ndarray
    item_row_keys: np.ndarray
    """item index × (row count + 1) + row, sorted, so that a binary search finds an item's rows in any period."""
    item_engagement_sums: np.ndarray
    """Prefix sums in the order of `item_row_keys`."""
    item_discount_sums: np.ndarray
    item_exposure_sums: np.ndarray
    engagement_rows: np.ndarray
    """The rows whose feedback is `ENGAGED`."""
    discount_sums: np.ndarray
    """Prefix sums of the discounted engagements, in the order of `engagement_rows`."""

    @classmethod
    def from_events(
        cls,
        times: np.ndarray,
        user_keys: np.ndarray,
        items: np.ndarray,
        feedback: np.ndarray,
        positions: np.ndarray,
        top_position: float | None = None,
    ) -> Self:
        """Index events that are in time order. `items` are indices from 0.

        `top_position` defaults to the lowest of `positions`. An item with no events has an infinite first time.
        """
        is_engaged = feedback == Feedback.ENGAGED
        discounts = np.zeros(len(times))
        discounts[is_engaged] = _compute_discounts(times[is_engaged], user_keys[is_engaged])
        key_stride = len(times) + 1
        item_row_keys = np.sort(items.astype(np.int64) * key_stride + np.arange(len(times)))
        rows_by_item = item_row_keys % key_stride
        item_offsets = np.searchsorted(item_row_keys, np.arange(items.max(initial=-1) + 1) * key_stride)
        first_rows = rows_by_item[item_offsets]
        rows_by_user = np.argsort(user_keys, kind="stable").astype(np.int32)
        distinct_keys, row_counts = np.unique(user_keys, return_counts=True)
        user_indices = np.empty(len(times), np.int32)
        user_indices[rows_by_user] = np.repeat(np.arange(len(distinct_keys), dtype=np.int32), row_counts)
        return cls(
            times=times,
            items=items.astype(np.int32),
            feedback=feedback.astype(np.int8),
            positions=positions.astype(np.float32),
            user_indices=user_indices,
            first_times=np.where(items[first_rows] == np.arange(len(first_rows)), times[first_rows], np.inf),
            user_keys=distinct_keys,
            user_offsets=_compute_prefix_sums(row_counts, np.int64),
            rows_by_user=rows_by_user,
            item_row_keys=item_row_keys,
            item_engagement_sums=_compute_prefix_sums(is_engaged[rows_by_item], np.int32),
            item_discount_sums=_compute_prefix_sums(discounts[rows_by_item], np.float64),
            item_exposure_sums=_compute_prefix_sums(
                compute_examination_probabilities(positions, top_position)[rows_by_item], np.float64
            ),
            engagement_rows=np.flatnonzero(is_engaged),
            discount_sums=_compute_prefix_sums(discounts[is_engaged], np.float64),
        )

    @property
    def item_count(self) -> int:
        return len(self.first_times)

    def get_user_rows(self, user_key: int) -> np.ndarray:
        """Return all rows of the user with `user_key`, in time order. The key 0 has none."""
        [user_index] = find_key_indices(self.user_keys, np.array([user_key]))
        if user_index < 0 or user_key == 0:
            return self.rows_by_user[:0]
        return self.rows_by_user[self.user_offsets[user_index] : self.user_offsets[user_index + 1]]

    def compute_user_indices(self) -> np.ndarray:
        """Return each row's index into `user_keys`, or -1 if its user cannot be identified."""
        return np.where(self.user_keys == 0, -1, np.arange(len(self.user_keys))).astype(np.int32)[self.user_indices]

    def select_events(self, rows: np.ndarray) -> Events:
        """Return the events in `rows`."""
        user_keys = self.user_keys[self.user_indices[rows]]
        return Events(self.times[rows], user_keys, self.items[rows], self.feedback[rows], self.positions[rows])

    def get_user_events(self, user_key: int) -> Events:
        """Return the events of the user with `user_key`, in time order. The key 0 has none."""
        return self.select_events(self.get_user_rows(user_key))

    def find_last_time(self, current_time: float) -> float:
        """Return the time of the last event up to `current_time`, or minus infinity if there is none."""
        past_count = np.searchsorted(self.times, current_time, side="right")
        return float(self.times[past_count - 1]) if past_count else -np.inf

    def find_window_rows(self, times: np.ndarray | float) -> np.ndarray:
        """Return the first row of each window that ends at `times`, and then the end row: [..., windows + 1]."""
        window_lengths = np.array([*WINDOW_SECONDS.values(), 0])
        return np.searchsorted(self.times, np.expand_dims(times, -1) - window_lengths)

    def count_item_events(self, items: np.ndarray, times: np.ndarray | float) -> WindowCounts:
        """Count the events of `items` in the windows before `times`, which is one time or one for each item.

        The item index -1 has no events.
        """
        offsets = self._find_item_offsets(items, self.find_window_rows(times))
        prefix_sums = (self.item_engagement_sums, self.item_discount_sums, self.item_exposure_sums)
        return WindowCounts._make(_sum_windows(sums[offsets]) for sums in prefix_sums)

    def count_item_impressions(self, items: np.ndarray, time: float) -> np.ndarray:
        """Return the number of impressions of each of `items` before `time`, whatever their positions."""
        offsets = self._find_item_offsets(items, np.array([0, np.searchsorted(self.times, time)]))
        return offsets[:, 1] - offsets[:, 0]

    def _find_item_offsets(self, items: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return the index into `item_row_keys` of each item's first event from each of `rows` on: [items, rows]."""
        return np.searchsorted(self.item_row_keys, items.astype(np.int64)[:, None] * (len(self.times) + 1) + rows)

    def count_all_engagements(self, times: np.ndarray | float, *, is_discounted: bool) -> np.ndarray:
        """Return the engagements with any item in the windows before `times`: [..., windows]."""
        offsets = np.searchsorted(self.engagement_rows, self.find_window_rows(times))
        return _sum_windows(self.discount_sums[offsets] if is_discounted else offsets)

    def count_window_engagements(
        self, window_name: str, time: float, *, is_discounted: bool, max_count: int | None = None
    ) -> np.ndarray:
        """Return every item's engagements in one window before `time`, among the latest `max_count` engagements."""
        start_time = time - WINDOW_SECONDS[window_name]
        end = np.searchsorted(self.engagement_rows, np.searchsorted(self.times, time))
        if max_count and end > max_count:
            start_time = max(start_time, self.times[self.engagement_rows[end - max_count]])
        return self.count_engagements(start_time, time, is_discounted=is_discounted)

    def count_engagements(self, start_time: float, end_time: float, *, is_discounted: bool) -> np.ndarray:
        """Return every item's engagements from `start_time` up to, but not including, `end_time`."""
        start, end = np.searchsorted(self.engagement_rows, np.searchsorted(self.times, [start_time, end_time]))
        weights = np.diff(self.discount_sums[start : end + 1]) if is_discounted else None
        return np.bincount(self.items[self.engagement_rows[start:end]], weights, minlength=self.item_count)
