"""Predicts each item's share of the next engagements, as a mixture of its shares in the counting windows.

The mixture's weights are estimated from the log, so they favour hours for news and weeks for films.
"""

import numpy as np

from content_models.ranking.recall.event_index import WINDOW_NAMES, EventIndex, WindowCounts

MIXTURE_SAMPLE_SIZE = 5000
LATEST_FRACTION = 0.5
"""The mixture is estimated on this latest part of the engagements."""
MAX_FORECAST_SECONDS = 21_600
"""An engagement is predicted from counts that are up to this old, since a list outlives the counts behind it."""
EM_ITERATION_COUNT = 30
PRIOR_ENGAGEMENT_COUNT = 0.5
"""Added to every item's count over all time, so that an item with no engagement has a positive share."""
PRIOR_WINDOW_TOTAL = 50
"""A window's shares are smoothed with this many engagements, distributed as in the next longer window."""


def compute_window_shares(
    index: EventIndex, counts: WindowCounts, times: np.ndarray | float, *, is_discounted: bool
) -> np.ndarray:
    """Return the smoothed shares [items, windows] that `counts`, as of `times`, have in all engagements."""
    engagements = counts.discounted_engagements if is_discounted else counts.engagements
    totals = index.count_all_engagements(times, is_discounted=is_discounted)
    shares = np.empty(engagements.shape)
    prior_total = PRIOR_ENGAGEMENT_COUNT * max(index.item_count, 1)
    shares[:, -1] = (engagements[:, -1] + PRIOR_ENGAGEMENT_COUNT) / (totals[..., -1] + prior_total)
    for window in reversed(range(len(WINDOW_NAMES) - 1)):
        smoothed_counts = engagements[:, window] + PRIOR_WINDOW_TOTAL * shares[:, window + 1]
        shares[:, window] = smoothed_counts / (totals[..., window] + PRIOR_WINDOW_TOTAL)
    return shares


def estimate_window_weights(index: EventIndex, end_time: float, *, is_discounted: bool) -> np.ndarray:
    """Return the mixture weight of each window, by expectation maximization on the engagements before `end_time`.

    Engagements with items that were still unknown are left out, since no window can predict them.
    """
    weights = np.full(len(WINDOW_NAMES), 1 / len(WINDOW_NAMES))
    end = int(index.count_all_engagements(end_time, is_discounted=False)[-1])
    start = int((1 - LATEST_FRACTION) * end)
    if start == end:
        return weights
    rng = np.random.default_rng(0)
    discounts = np.diff(index.discount_sums[start : end + 1]) if is_discounted else np.ones(end - start)
    rows = rng.choice(index.engagement_rows[start:end], MIXTURE_SAMPLE_SIZE, p=discounts / discounts.sum())
    times = index.times[rows] - rng.uniform(0, MAX_FORECAST_SECONDS, len(rows))
    counts = index.count_item_events(index.items[rows], times)
    shares = compute_window_shares(index, counts, times, is_discounted=is_discounted)[counts.engagements[:, -1] > 0]
    if not len(shares):
        return weights
    for _ in range(EM_ITERATION_COUNT):
        responsibilities = shares * weights
        weights = (responsibilities / responsibilities.sum(axis=1, keepdims=True)).mean(axis=0)
    return weights
