"""Finds the items that resemble what a user disliked, and lowers their scores."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from understanding.behaviour.candidates import MIN_COSINE_BY_SPACE
from understanding.behaviour.item_cache import CachedItem

DISLIKED_SIMILARITY_FACTOR = 0.1
"""An avoided item's score is capped at the lowest score of the other items, and then multiplied by this value.

A negative score is lowered by the same fraction of its magnitude.
"""
MIN_NET_DISLIKES_BY_FIELD = {"author": 1, "subcategory": 1, "category": 2}
"""A user avoids an author or a class after disliking this many more of its items than the user liked."""


def find_avoided_items(
    items: Sequence[CachedItem],
    signals: Mapping[str, np.ndarray],
    liked_items: Sequence[CachedItem],
    disliked_items: Sequence[CachedItem],
) -> np.ndarray:
    """Return whether each of `items`, which have `signals`, is disliked or nearer to the dislikes than to the likes."""
    disliked_ids = {item.profile.id for item in disliked_items}
    is_avoided = signals["disliked_similarity"] > np.maximum(signals["liked_similarity"], MIN_COSINE_BY_SPACE["text"])
    is_avoided |= np.array([item.profile.id in disliked_ids for item in items], bool)
    for field, min_net_dislikes in MIN_NET_DISLIKES_BY_FIELD.items():
        net_dislikes = Counter(item.features.names.get(field) for item in disliked_items)
        net_dislikes.subtract(item.features.names.get(field) for item in liked_items)
        avoided_names = {name for name, count in net_dislikes.items() if name and count >= min_net_dislikes}
        is_avoided |= np.array([item.features.names.get(field) in avoided_names for item in items], bool)
    return is_avoided


def demote_scores(scores: np.ndarray, is_avoided: np.ndarray) -> np.ndarray:
    """Return `scores`, lowered where `is_avoided` to below all others. An expected rating can be negative."""
    capped_scores = np.minimum(scores, scores[~is_avoided].min(initial=np.inf))
    return np.where(is_avoided, capped_scores - (1 - DISLIKED_SIMILARITY_FACTOR) * np.abs(capped_scores), scores)
