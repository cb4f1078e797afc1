"""Collaborative filtering: item-to-item neighbours from users' sequences, and item factors from a truncated SVD.

Neither stores anything about a user. A user is scored from the history in the request, so a new event counts at once.
The factor model is PureSVD (Cremonesi et al., 2010), on a matrix that is normalized by user activity and item count.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import svds

from content_models.keys import find_key_indices
from content_models.ranking.recall.event_index import PREFERENCE_BY_FEEDBACK, EventIndex

MAX_TRAINING_EVENTS = 1_500_000
"""The model is fitted on this many of the latest events that express a preference."""
SEQUENCE_WINDOW = 10
"""Two items co-occur if they are at most this many steps apart in a user's sequence."""
STEP_DECAY = 0.9
BACKWARD_WEIGHT = 0.5
"""The weight of a neighbour that came before the item, relative to one that came after it."""
NEIGHBOUR_COUNT = 100
PRIOR_COOCCURRENCE = 20
"""Added to an item's total co-occurrence weight, which weakens the neighbours of an item with few events."""
FACTOR_COUNT = 32
ITEMS_PER_FACTOR = 4
"""A small log gets fewer factors, since a full-rank model only reproduces each user's own items."""
MAX_FACTOR_ITEMS = 20_000
"""Only this many of the most frequent items have factors, which bounds the cost of a request."""
ITEM_COUNT_EXPONENT = 0.25
"""An item's column is divided by its count to this power."""


def select_top_indices(scores: np.ndarray, limit: int) -> np.ndarray:
    """Return the indices of up to `limit` of the highest positive `scores`, highest first."""
    indices = np.flatnonzero(scores > 0)
    if len(indices) > limit:
        indices = np.sort(indices[np.argpartition(-scores[indices], limit)[:limit]])
    return indices[np.argsort(-scores[indices], kind="stable")]


class ItemScores(NamedTuple):
    """Non-negative scores of the sorted item indices `items`. Every other item has the score 0."""

    items: np.ndarray
    scores: np.ndarray

    def get_scores(self, items: np.ndarray) -> np.ndarray:
        """Return the score of each of `items`."""
        return np.append(self.scores, 0)[find_key_indices(self.items, items)]

    def select_top_items(self, limit: int) -> np.ndarray:
        """Return up to `limit` item indices by descending score."""
        return self.items[select_top_indices(self.scores, limit)]


class CollaborativeModel(NamedTuple):
    """Scores items for a weighted list of a user's items. The scores estimate the probability of being chosen next."""

    neighbour_offsets: np.ndarray
    """With the next two fields, a CSR matrix [items, items] of transition probabilities."""
    neighbour_items: np.ndarray
    neighbour_weights: np.ndarray
    factor_items: np.ndarray
    """The sorted indices of the items that have factors."""
    factors: np.ndarray
    """The right singular vectors [factor items, factors]."""
    factor_scales: np.ndarray
    """What each factor item's column was divided by."""

    @classmethod
    def fit(cls, index: EventIndex, end_time: float) -> Self:
        """Fit the model on the events of identified users before `end_time`."""
        end_row = np.searchsorted(index.times, end_time)
        user_indices = index.compute_user_indices()[:end_row]
        preferences = PREFERENCE_BY_FEEDBACK[index.feedback[:end_row]]
        rows = np.flatnonzero((preferences > 0) & (user_indices >= 0))[-MAX_TRAINING_EVENTS:]
        rows = rows[np.argsort(user_indices[rows], kind="stable")]
        events = (user_indices[rows], index.items[rows], preferences[rows])
        neighbours = _fit_neighbours(*events, index.item_count)
        return cls(neighbours.indptr, neighbours.indices, neighbours.data, *_fit_factors(*events))

    def add_items(self, item_count: int) -> Self:
        """Return this model for `item_count` items, of which those that it was not fitted on have no neighbours."""
        padding = max(item_count + 1 - len(self.neighbour_offsets), 0)
        return self._replace(neighbour_offsets=np.pad(self.neighbour_offsets, (0, padding), "edge"))

    def score_neighbours(self, items: np.ndarray, weights: np.ndarray) -> ItemScores:
        """Return the transition probabilities from `items`, averaged with `weights`."""
        starts = self.neighbour_offsets[items]
        lengths = self.neighbour_offsets[items + 1] - starts
        entries = np.repeat(starts - np.cumsum(lengths) + lengths, lengths) + np.arange(lengths.sum())
        neighbours, neighbour_indices = np.unique(self.neighbour_items[entries], return_inverse=True)
        entry_weights = self.neighbour_weights[entries] * np.repeat(weights / weights.sum(), lengths)
        return ItemScores(neighbours, np.bincount(neighbour_indices, entry_weights))

    def score_factors(self, items: np.ndarray, weights: np.ndarray) -> ItemScores:
        """Return the low-rank reconstruction of a user who has `items` with `weights`, normalized to sum to 1."""
        rows = find_key_indices(self.factor_items, items)
        weights = weights[rows >= 0]
        rows = rows[rows >= 0]
        user_factors = (weights / self.factor_scales[rows]).astype(np.float32) @ self.factors[rows]
        scores = np.maximum(self.factors @ user_factors, 0) * self.factor_scales
        return ItemScores(self.factor_items, scores / (scores.sum() or 1))


def _fit_neighbours(users: np.ndarray, items: np.ndarray, preferences: np.ndarray, item_count: int) -> sparse.csr_array:
    """Return the `NEIGHBOUR_COUNT` likeliest transitions of each item. The events are sorted by user and then time."""
    shape = (item_count, item_count)
    cooccurrences = sparse.csr_array(shape, dtype=np.float32)
    for step in range(1, SEQUENCE_WINDOW + 1):
        earlier = np.flatnonzero((users[step:] == users[:-step]) & (items[step:] != items[:-step]))
        later = earlier + step
        weights = STEP_DECAY**step * np.concatenate([preferences[later], BACKWARD_WEIGHT * preferences[earlier]])
        sources = items[np.concatenate([earlier, later])]
        targets = items[np.concatenate([later, earlier])]
        cooccurrences += sparse.csr_array((weights, (sources, targets)), shape=shape)
    offsets = cooccurrences.indptr
    lengths = np.diff(offsets)
    cooccurrences.data /= np.repeat(cooccurrences.sum(axis=1) + PRIOR_COOCCURRENCE, lengths)
    for item in np.flatnonzero(lengths > NEIGHBOUR_COUNT):
        row_weights = cooccurrences.data[offsets[item] : offsets[item + 1]]
        row_weights[np.argpartition(-row_weights, NEIGHBOUR_COUNT)[NEIGHBOUR_COUNT:]] = 0
    cooccurrences.eliminate_zeros()
    return cooccurrences


def _fit_factors(
    users: np.ndarray, items: np.ndarray, preferences: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the `factor_items`, `factors` and `factor_scales` of a `CollaborativeModel`."""
    factor_items = np.sort(select_top_indices(np.bincount(items), MAX_FACTOR_ITEMS))
    columns = find_key_indices(factor_items, items)
    distinct_users, rows = np.unique(users, return_inverse=True)
    shape = (len(distinct_users), len(factor_items))
    factor_count = min(FACTOR_COUNT, min(shape) // ITEMS_PER_FACTOR)
    if factor_count == 0:
        return factor_items[:0], np.zeros((0, 1), np.float32), np.zeros(0, np.float32)
    is_kept = columns >= 0
    matrix = sparse.csr_array((preferences[is_kept], (rows[is_kept], columns[is_kept])), shape=shape).minimum(1)
    user_scales = np.sqrt(matrix.sum(axis=1) + 1)
    item_scales = (matrix.sum(axis=0) + 1) ** ITEM_COUNT_EXPONENT
    normalized_matrix = sparse.diags_array(1 / user_scales) @ matrix @ sparse.diags_array(1 / item_scales)
    _, singular_values, right_vectors = svds(normalized_matrix, factor_count, tol=1e-2, rng=0)
    factors = right_vectors.T * np.sqrt(singular_values)
    return factor_items, np.ascontiguousarray(factors, np.float32), item_scales
