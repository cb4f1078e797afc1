"""The simple recommenders that a backtest compares with: most popular, trending and item-kNN."""

from collections.abc import Set
from functools import partial

import numpy as np
from scipy import sparse

from content_models.ranking.recall.collaborative import select_top_indices
from content_models.ranking.recall.event_index import Feedback
from understanding.behaviour.eligibility import Eligibility
from understanding.behaviour.recall_index import IndexedLog, LogSnapshot
from understanding.behaviour.user_history import UserHistory

BASELINE_NAMES = ("popular", "trending", "item-kNN")
TRENDING_WINDOW = "6h"
MIN_FETCH_COUNT = 200
"""A baseline ranks this many spare items, since the most popular ones of a long log may all be stale."""
TIE_BREAK_WEIGHT = 1e-6
"""The weight of overall popularity in the other baselines, which only breaks ties and fills short lists."""


def _list_top_items(log: IndexedLog, scores: np.ndarray, count: int) -> list[tuple[str, float]]:
    item_indices = select_top_indices(scores, count)
    return list(zip(log.get_item_ids(item_indices), scores[item_indices].tolist(), strict=True))


class BaselineRecommender:
    """Recommends the unseen items that `recommend` could also return."""

    def __init__(self, eligible_ids: Set[str]) -> None:
        self._eligible_ids = eligible_ids
        self._fitted_time: float | None = None

    def build_lists(
        self, snapshot: LogSnapshot, history: UserHistory, eligibility: Eligibility, limit: int
    ) -> dict[str, list[str]]:
        """Return each baseline's item ids, by its name in `BASELINE_NAMES`."""
        log = snapshot.log
        self._fit_engagement_matrix(snapshot)
        counts = log.index.count_window_engagements("all", snapshot.time, is_discounted=False)
        tie_breaks = TIE_BREAK_WEIGHT * counts / counts.max(initial=1)
        trending_counts = log.index.count_window_engagements(TRENDING_WINDOW, snapshot.time, is_discounted=False)
        liked_ids = (item_id for item_id, feedback in history.feedback_by_id.items() if feedback == Feedback.ENGAGED)
        liked_items = log.find_item_indices(liked_ids)
        is_liked = np.zeros(log.index.item_count, np.float32)
        is_liked[liked_items[liked_items >= 0]] = 1
        cosine_sums = self._matrix.T @ (self._matrix @ is_liked)
        scores_by_name = zip(BASELINE_NAMES, (counts, trending_counts, cosine_sums), strict=True)
        lists_by_name = {}
        for name, scores in scores_by_name:
            fetch_top = partial(_list_top_items, log, (scores + tie_breaks) * self._is_eligible)
            top_items = eligibility.fetch_eligible(fetch_top, MIN_FETCH_COUNT + 2 * (limit + len(history.shown_ids)))
            lists_by_name[name] = history.select_unseen_ids(dict(top_items))[:limit]
        return lists_by_name

    def _fit_engagement_matrix(self, snapshot: LogSnapshot) -> None:
        """Build the binary matrix [users, items] with unit columns, as of the time that `snapshot` was fitted for."""
        fitted_time = snapshot.replay_cutoff or snapshot.time
        if fitted_time == self._fitted_time:
            return
        index = snapshot.log.index
        user_indices = index.compute_user_indices()
        rows = index.engagement_rows[index.times[index.engagement_rows] < fitted_time]
        rows = rows[user_indices[rows] >= 0]
        entries = (np.ones(len(rows), np.float32), (user_indices[rows], index.items[rows]))
        matrix = sparse.csr_array(entries, shape=(len(index.user_keys), index.item_count)).minimum(1)
        self._matrix = matrix @ sparse.diags_array(1 / np.sqrt(np.maximum(matrix.sum(axis=0), 1)))
        self._is_eligible = np.array([item_id in self._eligible_ids for item_id in snapshot.log.item_ids], bool)
        self._fitted_time = fitted_time
