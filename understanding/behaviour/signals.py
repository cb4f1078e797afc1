"""Computes the signals of candidate items for one user. Serving, training and the feature export share this code."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from sqlalchemy import Connection

from content_models.ranking.recall.collaborative import ItemScores
from content_models.ranking.recall.event_index import PREFERENCE_BY_FEEDBACK, WINDOW_NAMES
from content_models.ranking.recall.popularity import compute_window_shares
from understanding.behaviour.content_index import ContentIndex
from understanding.behaviour.recall_index import LogSnapshot
from understanding.behaviour.user_history import UserHistory

SEQUENCE_HALF_LIFE = 2
"""The weight of an item in the user's history halves with every this many later items. Likewise the next three."""
NEIGHBOUR_HALF_LIFE = 8
FACTOR_HALF_LIFE = 10
TEXT_HALF_LIFE = 10
MAX_HALF_LIFE_COUNT = 5
"""The collaborative model reads this many half-lives of the history."""
HALF_ACTIVITY_ITEM_COUNT = 5
"""A user who has reacted to this many items has the activity 0.5, on a scale from 0 to 1."""
HALF_ACTIVITY_IDLE_SECONDS = 900
"""So does a user whose last impression is this old."""
RATE_WINDOWS = ("1h", "1d", "30d")
SESSION_SIGNALS = ("popularity", "share_all", "age", "sequence_lift", "collaborative_lift", "text_similarity")
MAX_TURNOVER_WINDOW = "1d"
COLLABORATIVE_WEIGHTS = {"sequence": 2, "neighbours": 2, "factors": 6}
"""How much more each collaborative prediction counts than an item's overall popularity does."""

DEFAULT_WEIGHTS = {
    "popularity": 1.0,
    "active_popularity": 1.0,
    "collaborative_lift": 0.25,
    "active_collaborative_lift": 1.25,
    "text_similarity": 1.0,
    "age": -0.1,
    "turnover_age": -0.3,
    "turnover_share_all": 0.25,
}
"""The weights of the fusion ranker before it is trained. The other signals have the weight 0."""


def _compute_recency_weights(count: int, half_life: float) -> np.ndarray:
    return 0.5 ** (np.arange(count) / half_life)


class UserSignals:
    """Scores items for one user, as of the time of `snapshot`."""

    def __init__(self, db: Connection, content: ContentIndex, snapshot: LogSnapshot, history: UserHistory) -> None:
        self._db = db
        self._content = content
        self.snapshot = snapshot
        self.history = history

    @cached_property
    def collaborative_scores(self) -> dict[str, ItemScores]:
        """The predictions of the collaborative model, by the keys of `COLLABORATIVE_WEIGHTS`."""
        feedback_by_id = self.history.feedback_by_id
        items = self.snapshot.log.find_item_indices(feedback_by_id)
        preferences = PREFERENCE_BY_FEEDBACK[list(feedback_by_id.values())]
        kept_indices = np.flatnonzero((items >= 0) & (preferences > 0))
        model = self.snapshot.collaborative_model

        def select_latest_items(half_life: int) -> tuple[np.ndarray, np.ndarray]:
            latest_indices = kept_indices[: MAX_HALF_LIFE_COUNT * half_life]
            recency_weights = _compute_recency_weights(len(latest_indices), half_life)
            return items[latest_indices], preferences[latest_indices] * recency_weights

        return {
            "sequence": model.score_neighbours(*select_latest_items(SEQUENCE_HALF_LIFE)),
            "neighbours": model.score_neighbours(*select_latest_items(NEIGHBOUR_HALF_LIFE)),
            "factors": model.score_factors(*select_latest_items(FACTOR_HALF_LIFE)),
        }

    def get_vectors(self, space: str, item_ids: Sequence[str]) -> np.ndarray:
        """Return the vectors [items, width] of `item_ids`, with zeros for an item that has none in `space`."""
        return self._content.get_vectors(space, self._content.find_rows(self._db, item_ids))

    def get_creation_times(self, item_ids: Sequence[str]) -> np.ndarray:
        """Return the earlier of each item's date and its first event. It is infinite for an item that has neither."""
        log = self.snapshot.log
        items = log.find_item_indices(item_ids)
        creation_times = self._content.get_dates(self._content.find_rows(self._db, item_ids))
        has_events = items >= 0
        creation_times[has_events] = np.minimum(creation_times[has_events], log.index.first_times[items[has_events]])
        return creation_times

    def compute_signals(self, item_ids: Sequence[str]) -> dict[str, np.ndarray]:
        """Return each signal's values for `item_ids`, by its name. Trained fusion models store these names."""
        ages_s = np.maximum(self.snapshot.time - self.get_creation_times(item_ids), 0)
        signals = {
            **self._compute_event_signals(self.snapshot.log.find_item_indices(item_ids)),
            **self._compute_text_signals(item_ids),
            "age": np.log1p(ages_s / 3600),
        }
        # The turnover is near 1 for news, whose popularity the short windows predict, and near 0 for films. In news, an
        # item lasts if it has gathered many engagements for its age.
        turnover = self.snapshot.window_weights[: WINDOW_NAMES.index(MAX_TURNOVER_WINDOW) + 1].sum()
        signals |= {f"turnover_{name}": turnover * signals[name] for name in ("age", "share_all")}
        # Training can thus weight a request within a session differently from a user's first request of a visit.
        session_activity = self._compute_session_activity()
        return signals | {f"session_{name}": session_activity * signals[name] for name in SESSION_SIGNALS}

    def _compute_event_signals(self, items: np.ndarray) -> dict[str, np.ndarray]:
        snapshot = self.snapshot
        index = snapshot.log.index
        counts = index.count_item_events(items, snapshot.time)
        shares = compute_window_shares(index, counts, snapshot.time, is_discounted=False)
        discounted_shares = compute_window_shares(index, counts, snapshot.time, is_discounted=True)
        signals = {"popularity": np.log(discounted_shares @ snapshot.discounted_window_weights)}
        for window_index, window_name in enumerate(WINDOW_NAMES):
            signals[f"share_{window_name}"] = np.log(discounted_shares[:, window_index])
        rates = counts.compute_rates()
        for window_name in RATE_WINDOWS:
            signals[f"rate_{window_name}"] = np.log(rates[:, WINDOW_NAMES.index(window_name)])
        # A lift is a personal probability over the overall one, so it applies to the item's current popularity.
        lifts = {name: scores.get_scores(items) / shares[:, -1] for name, scores in self.collaborative_scores.items()}
        for name, lift in lifts.items():
            signals[f"{name}_lift"] = np.log1p(lift)
        signals["collaborative_lift"] = np.log1p(sum(COLLABORATIVE_WEIGHTS[name] * lifts[name] for name in lifts))
        # An active user resembles those whom the discount suppresses, and has a history that predicts more.
        activity = self._compute_activity()
        signals["active_popularity"] = activity * (np.log(shares @ snapshot.window_weights) - signals["popularity"])
        signals["active_collaborative_lift"] = activity * signals["collaborative_lift"]
        return signals

    def _compute_activity(self) -> float:
        """Return a value from 0 to 1, which is high if the user's history is long or the user is in a session."""
        history_activity = 1 - 0.5 ** (len(self.history.feedback_by_id) / HALF_ACTIVITY_ITEM_COUNT)
        return max(history_activity, self._compute_session_activity())

    def _compute_session_activity(self) -> float:
        """Return 1 just after the user's last event, halved for every `HALF_ACTIVITY_IDLE_SECONDS` since."""
        if not self.history.feedback_by_id:
            return 0
        idle_s = max(self.snapshot.time - self.history.events[0].time, 0)
        return 0.5 ** (idle_s / HALF_ACTIVITY_IDLE_SECONDS)

    def _compute_text_signals(self, item_ids: Sequence[str]) -> dict[str, np.ndarray]:
        liked_ids = self.history.liked_ids
        history_ids = [*liked_ids, *self.history.disliked_ids]
        text_vectors = self.get_vectors("text", [*history_ids, *item_ids])
        cosines = text_vectors[len(history_ids) :] @ text_vectors[: len(history_ids)].T
        liked_cosines = cosines[:, : len(liked_ids)]
        recency_weights = _compute_recency_weights(len(liked_ids), TEXT_HALF_LIFE)
        return {
            "text_similarity": liked_cosines @ (recency_weights / recency_weights.sum()),
            "liked_similarity": liked_cosines.max(axis=1, initial=0),
            "last_liked_similarity": liked_cosines[:, :1].sum(axis=1),
            "disliked_similarity": cosines[:, len(liked_ids) :].max(axis=1, initial=0),
        }
