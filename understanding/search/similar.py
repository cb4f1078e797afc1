"""Finds the items most similar to an item. The vector indexes supply candidates, which are rescored from the store."""

from collections import defaultdict
from itertools import islice

from sqlalchemy import Connection

from understanding.search.ranking import ScoredId, stream_ranking, validate_page
from understanding.search.vector_scores import compute_cosines
from understanding.store import vector_index, vectors
from understanding.store.filters import Filter
from understanding.store.workspace import Workspace

BASELINE_COSINE_BY_SPACE = {"text": 0.0, "picture": 0.5}
"""The cosine of two unrelated items in each space that is combined. It is rescaled to a score of 0."""
EXTRA_CANDIDATE_COUNT = 200
"""Additional candidates from each space when spaces are combined: the best mean need not be the best in either."""


def find_similar_items(
    db: Connection,
    workspace: Workspace,
    item_id: str,
    item_filter: Filter,
    limit: int,
    offset: int = 0,
    space: str | None = None,
) -> list[ScoredId]:
    """Return a page of the items that match `item_filter` and are most similar to `item_id`, without its duplicates.

    With `space`, the score is the cosine in that space. Without it, the score is the mean of the rescaled cosines in
    those spaces of `BASELINE_COSINE_BY_SPACE` in which both items have a vector.
    """
    validate_page(limit, offset)
    baselines = {vectors.validate_space(db, space): 0.0} if space else BASELINE_COSINE_BY_SPACE
    query_vectors = {
        space_name: vector
        for space_name in baselines
        for _, [vector] in vectors.stream_vectors(db, space_name, [item_id])
    }
    versions = vectors.get_serving_versions(db)
    extra_count = EXTRA_CANDIDATE_COUNT if len(query_vectors) > 1 else 0

    def score_candidates(count: int) -> dict[str, float]:
        candidate_ids = {
            candidate_id
            for space_name, vector in query_vectors.items()
            for candidate_id in vector_index.find_nearest(
                db, workspace, space_name, versions[space_name], vector, count + extra_count, item_filter
            )
        }
        space_scores_by_id = defaultdict(list)
        for space_name, vector in query_vectors.items():
            baseline = baselines[space_name]
            for candidate_id, cosine in compute_cosines(db, space_name, vector, candidate_ids).items():
                space_scores_by_id[candidate_id].append((cosine - baseline) / (1 - baseline))
        return {candidate_id: sum(scores) / len(scores) for candidate_id, scores in space_scores_by_id.items()}

    return list(islice(stream_ranking(db, score_candidates, excluded_ids=[item_id]), offset, offset + limit))
