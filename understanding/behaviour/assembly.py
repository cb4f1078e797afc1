"""Assembles the final list from scored candidates."""

from collections.abc import Sequence

import numpy as np

from understanding.behaviour.item_cache import CachedItem
from understanding.behaviour.scoring import ScoredCandidate

DIVERSITY_WEIGHT = 0.5
"""A candidate's log score is lowered by this value × its highest similarity to a selected item."""
SAME_GROUP_SIMILARITY = 0.75
"""The minimum similarity of two items that have the same author or the same subcategory."""
MIN_SCORE = 1e-30
"""Stands in for a score of 0, whose logarithm is undefined."""


def assemble_list(candidates: Sequence[ScoredCandidate], limit: int) -> list[ScoredCandidate]:
    """Return up to `limit` of `candidates`, in the order to show them.

    Avoided items only fill up the list, because diversification would otherwise favour them for being different.
    """
    selected = select_diverse_candidates([candidate for candidate in candidates if not candidate.is_avoided], limit)
    avoided = [candidate for candidate in candidates if candidate.is_avoided]
    return selected + select_diverse_candidates(avoided, limit - len(selected))


def _stack_text_vectors(items: Sequence[CachedItem]) -> np.ndarray:
    """Return the text vectors of `items` as float32 [items, dimension], with zeros for an item that has none."""
    text_vectors = [item.features.vectors.get("text") for item in items]
    dimension = max((len(vector) for vector in text_vectors if vector is not None), default=1)
    zero_vector = np.zeros(dimension, np.float16)
    rows = [zero_vector if vector is None else vector for vector in text_vectors]
    return np.array(rows, np.float32).reshape(len(items), dimension)


def select_diverse_candidates(candidates: Sequence[ScoredCandidate], limit: int) -> list[ScoredCandidate]:
    """Return up to `limit` of `candidates`, by maximal marginal relevance (Carbonell and Goldstein, 1998).

    Relevance is the logarithm of the score, so diversity decides only among candidates with comparable scores. The
    similarity of two items is the cosine of their text vectors, and at least `SAME_GROUP_SIMILARITY` if they have the
    same author or the same subcategory.
    """
    if not candidates or limit <= 0:
        return []
    items = [candidate.item for candidate in candidates]
    relevance = np.log([max(candidate.score, MIN_SCORE) for candidate in candidates])
    text_vectors = _stack_text_vectors(items)
    group_columns = [
        np.array([item.features.names.get(field, "") for item in items]) for field in ("author", "subcategory")
    ]
    selected = []
    redundancy = np.zeros(len(items))  # each item's highest similarity to a selected item
    for _ in range(min(limit, len(items))):
        best_index = int(np.argmax(relevance - DIVERSITY_WEIGHT * redundancy))
        selected.append(candidates[best_index])
        relevance[best_index] = -np.inf
        is_same_group = np.any([(groups == groups[best_index]) & (groups != "") for groups in group_columns], axis=0)
        cosines = text_vectors @ text_vectors[best_index]
        similarity = np.maximum(cosines, np.where(is_same_group, SAME_GROUP_SIMILARITY, 0.0))
        redundancy = np.maximum(redundancy, similarity)
    return selected
