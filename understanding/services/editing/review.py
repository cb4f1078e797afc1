"""Builds the review queue, and divides it among the editors.

The least certain items are often similar, and a second label for the same story adds little. So the queue is chosen
to be both uncertain and diverse.
"""

import heapq
from collections.abc import Collection

import numpy as np
from sqlalchemy import Connection

from understanding.errors import Message, NotFound
from understanding.store import browsing, corrections, items, review_claims, vectors
from understanding.store.filters import Filter
from understanding.store.workspace import Workspace

MAX_CANDIDATES = 2000
MAX_CORRECTED_ITEMS = 1000
"""The number of recently corrected items that count as already reviewed."""
UNRELATED_SIMILARITY = 0.4
"""Up to this cosine similarity, one item's label says nothing about another's."""


def claim_review_items(workspace: Workspace, item_filter: Filter, editor_name: str, limit: int) -> list[str]:
    """Return up to `limit` items for `editor_name` to review, which no other editor gets for a few minutes.

    The editor's earlier claims are renewed if they still need review, so a reload shows the same items.
    """
    with workspace.begin_read() as db:
        claims = review_claims.load_claims(db, editor_name)
        item_ids = _select_unreviewed(db, item_filter, claims.own_ids)[:limit]
        if len(item_ids) < limit:
            # The spare items replace any that other editors claim before the write.
            spare_count = 2 * limit
            item_ids += build_review_queue(
                db, item_filter, limit + spare_count, {*item_ids, *claims.others_ids}, claims.skipped_ids
            )
    with workspace.begin_write() as db:
        others_ids = review_claims.load_claims(db, editor_name).others_ids
        free_ids = [item_id for item_id in item_ids if item_id not in others_ids]
        claimed_ids = _select_unreviewed(db, item_filter, free_ids)[:limit]
        review_claims.save_claims(db, editor_name, claimed_ids)
    return claimed_ids


def _select_unreviewed(db: Connection, item_filter: Filter, item_ids: list[str]) -> list[str]:
    """Return those of `item_ids` that match and need review: the urgent ones first, and otherwise in order."""
    certainties = browsing.get_certainties(db, item_filter, item_ids)
    unreviewed_ids = [item_id for item_id in item_ids if item_id in certainties]
    return sorted(unreviewed_ids, key=lambda item_id: min(certainties[item_id], 0))


def skip_review_item(workspace: Workspace, item_id: str, editor_name: str) -> None:
    """Leave `item_id` to the other editors for a day."""
    with workspace.begin_write() as db:
        if not items.find_stored_ids(db, [item_id]):
            raise NotFound(Message("There is no item %(id)r", id=item_id))
        review_claims.save_claims(db, editor_name, [item_id], is_skipped=True)


def undo_skips(workspace: Workspace, editor_name: str, item_id: str | None = None) -> None:
    """Let `editor_name` get the skipped item `item_id` again, or all skipped items."""
    with workspace.begin_write() as db:
        review_claims.delete_skips(db, editor_name, item_id)


def build_review_queue(
    db: Connection,
    item_filter: Filter,
    limit: int,
    claimed_ids: Collection[str] = (),
    skipped_ids: Collection[str] = (),
) -> list[str]:
    """Return up to `limit` ids: the urgent items, and then a diverse choice of the least certain.

    An item is urgent if a rule quarantined it or it has a lost correction. `claimed_ids` and `skipped_ids` are left
    out, and the former count as reviewed.
    """
    excluded_ids = {*claimed_ids, *skipped_ids}
    candidates = browsing.list_least_certain(db, item_filter, max(limit, MAX_CANDIDATES) + len(excluded_ids))
    candidates = [(item_id, certainty) for item_id, certainty in candidates if item_id not in excluded_ids]
    urgent_ids = [item_id for item_id, certainty in candidates if certainty < 0]
    if len(urgent_ids) >= limit:
        return urgent_ids[:limit]
    margins_by_id = dict(candidates[len(urgent_ids) : MAX_CANDIDATES])
    candidate_ids, candidate_vectors = vectors.load_matrix(db, "text", list(margins_by_id))
    diverse_ids = []
    if candidate_ids:
        recently_corrected = corrections.list_recently_corrected(db, "category", MAX_CORRECTED_ITEMS)
        reviewed_ids = [*(item_id for item_id, _ in recently_corrected), *claimed_ids]
        _, reviewed_vectors = vectors.load_matrix(db, "text", reviewed_ids)
        uncertainties = 1 - np.array([margins_by_id[item_id] for item_id in candidate_ids], np.float32)
        indices = select_representatives(candidate_vectors, uncertainties, reviewed_vectors, limit - len(urgent_ids))
        diverse_ids = [candidate_ids[index] for index in indices]
    ordered_ids = dict.fromkeys([*urgent_ids, *diverse_ids, *(item_id for item_id, _ in candidates)])
    return list(ordered_ids)[:limit]


def select_representatives(
    candidate_vectors: np.ndarray, uncertainties: np.ndarray, corrected_vectors: np.ndarray, count: int
) -> list[int]:
    """Return the indices of `count` candidates, by greedy facility location (Wei et al., 2015).

    A candidate's gain can only decrease, so each step recomputes gains only until one stays at the top of the heap.
    """
    similarities = candidate_vectors @ candidate_vectors.T
    coverage = np.full(len(candidate_vectors), UNRELATED_SIMILARITY, np.float32)
    if len(corrected_vectors):
        coverage = np.maximum(coverage, (candidate_vectors @ corrected_vectors.T).max(1))
    initial_gains = uncertainties * (np.maximum(similarities - coverage, 0) @ uncertainties)
    heap = [(-gain, index) for index, gain in enumerate(initial_gains.tolist())]
    heapq.heapify(heap)
    selected_indices: list[int] = []
    while heap and len(selected_indices) < count:
        _, index = heapq.heappop(heap)
        gain = float(uncertainties[index] * (np.maximum(similarities[index] - coverage, 0) @ uncertainties))
        if heap and gain < -heap[0][0]:
            heapq.heappush(heap, (-gain, index))
        else:
            selected_indices.append(index)
            coverage = np.maximum(coverage, similarities[index])
    return selected_indices
