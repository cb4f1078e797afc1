"""Chooses the items to send to the language model.

Training items are uncertain and diverse, as in the review queue. Held-out items are a uniform sample, because a gate
that saw only the active model's weakest predictions would favour any other model.
"""

import random
from collections.abc import Iterator
from itertools import islice

import numpy as np
from sqlalchemy import Connection

from understanding.learning.retraining.labels import is_held_out, is_model_labelled
from understanding.services.editing.review import MAX_CANDIDATES, MAX_CORRECTED_ITEMS, select_representatives
from understanding.services.labelling.labellers import Labeller
from understanding.store import corrections, engagement, generated_labels, items, profiles, schema, vectors
from understanding.store.filters import Filter
from understanding.store.sql import split_into_chunks

MAX_POOL_SIZE = 20_000
"""Items are chosen from this many eligible ones, the most recently changed."""
MAX_SCANNED_ITEMS = 200_000
HELD_OUT_INTERVAL = 4
"""One request in this many is for a held-out item."""


def select_item_ids(
    db: Connection, labeller: Labeller, item_filter: Filter, sources: list[str] | None, count: int
) -> list[str]:
    """Return up to `count` ids. Held-out ids are interleaved, so that a run that stops early has its share of them."""
    uncertainties_by_id = dict(islice(_iter_eligible_items(db, labeller, item_filter, sources), MAX_POOL_SIZE))
    held_out_ids = sorted(filter(is_held_out, uncertainties_by_id))
    random.Random(0).shuffle(held_out_ids)
    for item_id in held_out_ids:
        del uncertainties_by_id[item_id]
    training_ids = _rank_training_ids(db, labeller, uncertainties_by_id, count)

    positions_by_id = {item_id: float(index) for index, item_id in enumerate(training_ids)}
    for index, item_id in enumerate(held_out_ids, start=1):
        positions_by_id[item_id] = index * (HELD_OUT_INTERVAL - 1) - 0.5
    return sorted(positions_by_id, key=positions_by_id.__getitem__)[:count]


def _iter_eligible_items(
    db: Connection, labeller: Labeller, item_filter: Filter, sources: list[str] | None
) -> Iterator[tuple[str, float]]:
    """Yield (id, uncertainty) for the finished items that need a label. Each distinct text is yielded once."""
    query = engagement.order_by_recency(engagement.select_recommendable_ids(item_filter)).limit(MAX_SCANNED_ITEMS)
    if sources is not None:
        query = query.where(schema.profiles.c.source.in_(sources))
    seen_digests = generated_labels.load_answered_digests(db, labeller.task, labeller.prompt_digest)
    for item_ids in split_into_chunks(db.scalars(query).all()):
        items_by_id = items.load_items(db, item_ids)
        for profile in profiles.load_stored_profiles(db, item_ids):
            if labeller.task in profile.corrected or is_model_labelled(profile, labeller.task):
                continue
            content_digest = items_by_id[profile.id].compute_content_digest()
            uncertainty = labeller.estimate_uncertainty(profile)
            if uncertainty is not None and content_digest not in seen_digests and labeller.build_document(profile):
                seen_digests.add(content_digest)
                yield profile.id, uncertainty


def _rank_training_ids(
    db: Connection, labeller: Labeller, uncertainties_by_id: dict[str, float], count: int
) -> list[str]:
    """Return the ids by usefulness: `count` representatives of the least certain, and then the rest by uncertainty."""
    ranked_ids = sorted(uncertainties_by_id, key=lambda item_id: (-uncertainties_by_id[item_id], item_id))
    candidate_ids, candidate_vectors = vectors.load_matrix(db, "text", ranked_ids[:MAX_CANDIDATES])
    if not candidate_ids:
        return ranked_ids
    labelled_ids = [
        *dict(corrections.list_recently_corrected(db, labeller.task, MAX_CORRECTED_ITEMS)),
        *generated_labels.list_recent_labels(db, labeller.task, MAX_CORRECTED_ITEMS),
    ]
    _, labelled_vectors = vectors.load_matrix(db, "text", labelled_ids)
    uncertainties = np.array([uncertainties_by_id[item_id] for item_id in candidate_ids], np.float32)
    indices = select_representatives(candidate_vectors, uncertainties, labelled_vectors, count)
    return list(dict.fromkeys([*(candidate_ids[index] for index in indices), *ranked_ids]))
