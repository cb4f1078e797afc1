"""Finds the period in which a tag is an event, by a scan over time intervals with a Poisson likelihood ratio."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

BUCKET_S = 6 * 3600
"""Times are rounded down to this, so the items of one import have one time, whatever their order."""
MAX_EVENT_BUCKETS = 56
"""An event lasts at most 14 days."""
MIN_RATE_RATIO = 4
"""A tag's share of the items within an event is at least this multiple of its share of the others."""
MIN_LOG_LIKELIHOOD_RATIO = 8


class Event(NamedTuple):
    """The items that have a tag during the period in which it is most overrepresented."""

    item_indices: set[int]
    log_likelihood_ratio: float


class EventDetector:
    """Tests whether sets of items are concentrated in time, relative to all items. `item_times` are Unix times."""

    def __init__(self, item_times: Sequence[float]) -> None:
        self._item_buckets = np.asarray(item_times, float) // BUCKET_S
        self._sorted_buckets = np.sort(self._item_buckets)

    def find_event(self, item_indices: Collection[int]) -> Event | None:
        """Return the event among the items of one tag, or None if the tag is used at a steady rate."""
        indices = np.fromiter(item_indices, int)
        item_buckets = self._item_buckets[indices]
        buckets, bucket_counts = np.unique(item_buckets, return_counts=True)
        # The candidate intervals are [start buckets, lengths]. Each starts and ends with a bucket that has the tag.
        first_indices = np.arange(len(buckets))[:, None]
        last_indices = np.minimum(first_indices + np.arange(MAX_EVENT_BUCKETS), len(buckets) - 1)
        first_buckets = buckets[first_indices]
        last_buckets = buckets[last_indices]

        cumulative_counts = np.concatenate([[0], bucket_counts.cumsum()])
        inside_counts = cumulative_counts[last_indices + 1] - cumulative_counts[first_indices]
        outside_counts = len(indices) - inside_counts
        end_offsets = self._sorted_buckets.searchsorted(last_buckets, "right")
        fractions = (end_offsets - self._sorted_buckets.searchsorted(first_buckets)) / len(self._sorted_buckets)
        log_likelihood_ratios = (
            xlogy(inside_counts, inside_counts / (len(indices) * fractions))
            + xlogy(outside_counts, outside_counts / len(indices))
            - xlogy(outside_counts, 1 - fractions)
        )
        has_grown = inside_counts * (1 - fractions) >= MIN_RATE_RATIO * outside_counts * fractions
        is_short = last_buckets - first_buckets < MAX_EVENT_BUCKETS
        log_likelihood_ratios[~(has_grown & is_short)] = 0

        row_index, column_index = divmod(int(log_likelihood_ratios.argmax()), MAX_EVENT_BUCKETS)
        log_likelihood_ratio = float(log_likelihood_ratios[row_index, column_index])
        if log_likelihood_ratio < MIN_LOG_LIKELIHOOD_RATIO:
            return None
        is_inside = (item_buckets >= buckets[row_index]) & (item_buckets <= last_buckets[row_index, column_index])
        return Event(set(indices[is_inside].tolist()), log_likelihood_ratio)
