"""An `EventIndex` with some rows removed and some events added, which costs only those rows to build."""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from content_models.keys import find_key_indices
from content_models.ranking.recall.event_index import EventIndex, Events, WindowCounts

COUNT_DECIMALS = 6
"""A difference of sums is rounded to this, so that a count of nothing is exactly 0."""


@dataclass(frozen=True)
class PatchedEventIndex(EventIndex):
    """The queries by item, by user and by time include the patch. The arrays of rows, and the row numbers, do not.

    A user's engagements of one UTC day share their discounts, so they must be all in the patch or all outside it.
    """

    removed_rows: np.ndarray
    """Sorted."""
    removed: EventIndex
    added: EventIndex

    @classmethod
    def from_patch(cls, base: EventIndex, removed_rows: np.ndarray, added_events: Events, top_position: float) -> Self:
        """Patch `base`. `added_events` are in time order, and have an item's first event if that is removed."""
        removed = EventIndex.from_events(*base.select_events(removed_rows), top_position)
        added = EventIndex.from_events(*added_events, top_position)
        first_times = np.full(max(base.item_count, added.item_count), np.inf)
        first_times[: base.item_count] = base.first_times
        first_times[: added.item_count] = np.minimum(first_times[: added.item_count], added.first_times)
        arrays = {field.name: getattr(base, field.name) for field in fields(EventIndex)} | {"first_times": first_times}
        return cls(**arrays, removed_rows=removed_rows, removed=removed, added=added)

    def select_current_events(self, rows: np.ndarray, added_rows: np.ndarray) -> Events:
        """Return the events in those `rows` that were not removed, and in the `added_rows` of `added`, by time."""
        kept_rows = rows[find_key_indices(self.removed_rows, rows) < 0]
        return self.select_events(kept_rows).merge(self.added.select_events(added_rows))

    def get_user_events(self, user_key: int) -> Events:
        return self.select_current_events(self.get_user_rows(user_key), self.added.get_user_rows(user_key))

    def find_last_time(self, current_time: float) -> float:
        return max(super().find_last_time(current_time), self.added.find_last_time(current_time))

    def count_item_events(self, items: np.ndarray, times: np.ndarray | float) -> WindowCounts:
        counts = (EventIndex.count_item_events(index, items, times) for index in self._get_parts())
        return WindowCounts._make(map(_combine_counts, *counts, strict=True))

    def count_item_impressions(self, items: np.ndarray, time: float) -> np.ndarray:
        return _combine_counts(*(EventIndex.count_item_impressions(index, items, time) for index in self._get_parts()))

    def count_all_engagements(self, times: np.ndarray | float, *, is_discounted: bool) -> np.ndarray:
        counts = (
            EventIndex.count_all_engagements(index, times, is_discounted=is_discounted) for index in self._get_parts()
        )
        return _combine_counts(*counts)

    def count_engagements(self, start_time: float, end_time: float, *, is_discounted: bool) -> np.ndarray:
        counts = (
            EventIndex.count_engagements(index, start_time, end_time, is_discounted=is_discounted)
            for index in self._get_parts()
        )
        return _combine_counts(*(np.pad(values, (0, self.item_count - len(values))) for values in counts))

    def _get_parts(self) -> tuple[EventIndex, EventIndex, EventIndex]:
        return self, self.removed, self.added


def _combine_counts(base_counts: np.ndarray, removed_counts: np.ndarray, added_counts: np.ndarray) -> np.ndarray:
    return np.round(base_counts - removed_counts + added_counts, COUNT_DECIMALS)
