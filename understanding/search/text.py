"""Finds the items that match a text query, by their terms, their text vectors and their pictures.

Each index supplies candidates, and every candidate is then scored by all three signals. Embedding a query for the
picture space takes ten times as long as the rest, so pictures are left out where they cannot add a result.
"""

from collections.abc import Collection
from itertools import islice
from typing import get_args

import numpy as np
from sqlalchemy import Connection

from content_models.errors import ModelUnavailableError
from understanding.errors import Message, Outage, UserError
from understanding.results import SearchMatch, SearchOrder
from understanding.search import vector_scores
from understanding.search.lexical_search import LexicalSearch
from understanding.search.query import ParsedQuery
from understanding.search.ranking import SCORE_DIGITS, ScoredId, stream_ranking, validate_page
from understanding.search.snippets import build_snippet
from understanding.store import profiles, vector_index, vectors
from understanding.store.filters import Filter
from understanding.store.workspace import Workspace
from understanding.text.normalise import normalise_text

MAX_QUERY_LENGTH = 2000
"""A query is truncated to this many characters."""

LEXICAL_WEIGHT = 3
"""A text's similarity is its cosine plus this multiple of its squared lexical score.

The square keeps a few shared characters from outweighing a match by meaning, as in another language. Weights from 2 to
4 rank equally well, so the value need not follow the encoder.
"""
SIMILARITY_MIDPOINT = 0.6
"""The similarity at which the match probability of a text is 0.5."""
SIMILARITY_EXPONENT = 4
"""The odds of a match are a power of the similarity. A logistic curve would round every good match to 1."""
EXACT_MATCH_SCORE = 0.9
"""Exact matches score from this value to 1, and all other items score below it."""


class _HybridSearch:
    """One query, prepared for the lexical index and the vector spaces."""

    def __init__(self, db: Connection, workspace: Workspace, text: str, item_filter: Filter) -> None:
        self._db = db
        self._workspace = workspace
        self._item_filter = item_filter
        query = ParsedQuery.from_text(text)
        # Normalisation removes URLs and user mentions, which only the lexical index can find.
        model_text = normalise_text(text).text
        if not (model_text or query.units):
            raise UserError(Message("The search text is empty"))
        self.lexical_search = LexicalSearch(db, workspace, query, item_filter)
        self._model_text = model_text
        self._versions = vectors.get_serving_versions(db) if model_text else {}
        self._text_vector = vector_scores.embed_text_query(
            db, workspace.settings, self._versions.get("text"), model_text
        )
        self._can_search_pictures = vector_scores.can_search_pictures(db, self._versions.get("picture"))

    def list_by_relevance(self, limit: int, offset: int) -> list[ScoredId]:
        """Return a page of the items by descending score."""
        return list(islice(stream_ranking(self._db, self._score_candidates), offset, offset + limit))

    def list_newest(self, limit: int, offset: int) -> list[ScoredId]:
        """Return a page of the items that have every word of the query, by descending publication time."""

        def score_by_recency(count: int) -> dict[str, float]:
            return {item_id: -rank for rank, item_id in enumerate(self.lexical_search.find_newest(count))}

        page = islice(stream_ranking(self._db, score_by_recency), offset, offset + limit)
        item_ids = [item_id for item_id, _ in page]
        scores_by_id = self._score_items(item_ids, use_pictures=False)
        return [(item_id, round(scores_by_id[item_id], SCORE_DIGITS)) for item_id in item_ids]

    def _score_candidates(self, count: int) -> dict[str, float]:
        candidate_ids = self.lexical_search.find_candidates(count)
        # Exact matches outrank all others, so `count` of them leave no room.
        use_pictures = (
            self._can_search_pictures and len(self.lexical_search.select_exact_matches(candidate_ids)) < count
        )
        if self._text_vector is not None:
            candidate_ids.update(self._find_nearest("text", self._text_vector, count))
        if use_pictures:
            picture_count = max(count, vector_scores.PICTURE_SHORTLIST_SIZE)
            picture_vector = vector_scores.embed_picture_query(self._model_text)
            candidate_ids.update(self._find_nearest("picture", picture_vector, picture_count))
        return self._score_items(candidate_ids, use_pictures=use_pictures)

    def _find_nearest(self, space: str, query_vector: np.ndarray, count: int) -> list[str]:
        return vector_index.find_nearest(
            self._db, self._workspace, space, self._versions[space], query_vector, count, self._item_filter
        )

    def _score_items(self, item_ids: Collection[str], *, use_pictures: bool) -> dict[str, float]:
        lexical_scores = self.lexical_search.score_items(item_ids)
        exact_ids = self.lexical_search.select_exact_matches(item_ids)
        cosines = {}
        if self._text_vector is not None:
            cosines = vector_scores.compute_cosines(self._db, "text", self._text_vector, item_ids)
        picture_probabilities = {}
        if use_pictures:
            picture_probabilities = vector_scores.score_pictures(self._db, self._workspace, self._model_text, item_ids)
        return {
            item_id: compute_score(
                lexical_scores.get(item_id, 0),
                cosines.get(item_id, 0),
                picture_probabilities.get(item_id, 0),
                is_exact_match=item_id in exact_ids,
            )
            for item_id in item_ids
        }


def compute_score(lexical_score: float, cosine: float, picture_probability: float, *, is_exact_match: bool) -> float:
    """Return an item's score from 0 to 1: the noisy-or of its text and its pictures, with exact matches on top."""
    similarity = max(0.0, cosine + LEXICAL_WEIGHT * lexical_score**2)
    odds = (similarity / SIMILARITY_MIDPOINT) ** SIMILARITY_EXPONENT
    probability = 1 - (1 - picture_probability) / (1 + odds)
    if is_exact_match:
        return EXACT_MATCH_SCORE + (1 - EXACT_MATCH_SCORE) * probability
    return EXACT_MATCH_SCORE * probability


def search_items(
    db: Connection, workspace: Workspace, text: str, item_filter: Filter, limit: int, offset: int, sort: SearchOrder
) -> list[SearchMatch]:
    """Return a page of the items that match `text` and `item_filter`, with one item of each duplicate group."""
    validate_page(limit, offset)
    if sort not in get_args(SearchOrder):
        raise UserError(f"sort must be one of {', '.join(get_args(SearchOrder))}, not {sort!r}")
    try:
        search = _HybridSearch(db, workspace, text[:MAX_QUERY_LENGTH], item_filter)
        scored_ids = search.list_newest(limit, offset) if sort == "newest" else search.list_by_relevance(limit, offset)
    except ModelUnavailableError as error:
        raise Outage(f"Search {error}") from error
    profiles_by_id = profiles.load_documents(db, [item_id for item_id, _ in scored_ids])
    term_weights = search.lexical_search.get_highlight_weights()
    matches = []
    for item_id, score in scored_ids:
        if profile := profiles_by_id.get(item_id):  # An item can expire between two statements.
            snippet = build_snippet(profile, term_weights)
            matches.append(
                SearchMatch(
                    id=item_id,
                    score=score,
                    title=profile.headline,
                    kind=profile.kind,
                    snippet=snippet.text,
                    highlights=snippet.highlights,
                    published_at=profile.published_at,
                )
            )
    return matches
