"""Runs one query on the lexical index. The index proposes candidates, and the store decides which are visible."""

import heapq
import math
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import NamedTuple, cast

from sqlalchemy import Connection, Select
from tantivy import DocAddress, Occur, Query

from understanding.search.lexical_documents import TANTIVY_SCHEMA, compute_item_key
from understanding.search.lexical_reader import IndexPart, load_index_parts
from understanding.search.query import ParsedQuery, Phrase
from understanding.search.terms import BIGRAM_SEPARATOR, is_single_character
from understanding.store.filters import Filter
from understanding.store.schema import profiles
from understanding.store.sql import select_by_keys
from understanding.store.workspace import Workspace

BIGRAM_WEIGHT = 0.5
"""The weight of a bigram, relative to a unit that is as rare."""
TRIGRAM_WEIGHT = 0.4
KEY_TERM_WEIGHT = 0.5
"""What a term adds by occurring in a headline or a keyword, relative to one occurrence in a text of average length."""
HIT_GROWTH_FACTOR = 8
MAX_LISTED_FILTER_IDS = 10_000
"""A filter that rejects most hits, and matches at most this many items, is passed to Tantivy as a list of them."""
MIN_TERM_SET_SIZE = 400
"""A term set query has a fixed cost of over a millisecond, so fewer items are matched by a disjunction."""


class _Term(NamedTuple):
    field_name: str
    text: str
    weight: float
    """The inverse document frequency over all parts of the index, times the weight of the field."""
    local_idfs: list[float]
    """The inverse document frequency in each part alone, by which Tantivy multiplies the score."""


def _compute_idf(frequency: int, document_count: int) -> float:
    return math.log(1 + (document_count - frequency + 0.5) / (frequency + 0.5))


def _build_phrase_query(phrases: Sequence[Phrase]) -> Query:
    """Return the query that matches the documents with all `phrases`, and scores 0. With none, it matches nothing."""
    queries = [
        Query.phrase_query(TANTIVY_SCHEMA, "units", list(phrase))
        if len(phrase) > 1
        else Query.term_query(TANTIVY_SCHEMA, "units", phrase[0])
        for phrase in phrases
    ]
    return Query.const_score_query(Query.boolean_query([(Occur.Must, query) for query in queries]), 0)


def _build_item_query(item_keys: Collection[int]) -> Query:
    """Return the query that matches the documents with `item_keys`, and scores 0."""
    if len(item_keys) >= MIN_TERM_SET_SIZE:
        return Query.const_score_query(Query.term_set_query(TANTIVY_SCHEMA, "item_key", list(item_keys)), 0)
    clauses = [(Occur.Should, Query.term_query(TANTIVY_SCHEMA, "item_key", key, "basic")) for key in item_keys]
    return Query.const_score_query(Query.boolean_query(clauses), 0)


@lru_cache(maxsize=64)
def _build_lookup_query(item_filter: Filter) -> Select:
    """Cached, because building the statement takes longer than running it."""
    return item_filter.select_served_ids(correlated=True)


def _restrict_query(query: Query, restriction: Query) -> Query:
    return Query.boolean_query([(Occur.Must, restriction), (Occur.Must, query)])


class LexicalSearch:
    """Finds and scores the items that have the terms of `query` and match `item_filter`."""

    def __init__(self, db: Connection, workspace: Workspace, query: ParsedQuery, item_filter: Filter) -> None:
        self._db = db
        self._query = query
        self._item_filter = item_filter
        self._parts = [part for part in load_index_parts(db, workspace) if part.searcher.num_docs]
        self._document_counts = [part.searcher.doc_freq("is_document", True) for part in self._parts]
        self._terms = [
            *(self._build_term("units", unit, 1) for unit in query.units),
            *(self._build_term("bigrams", bigram, BIGRAM_WEIGHT) for bigram in query.bigrams),
            *(self._build_term("key_terms", trigram, TRIGRAM_WEIGHT) for trigram in query.trigrams),
        ]
        self._bm25_queries = [self._build_bm25_query(part_index) for part_index in range(len(self._parts))]
        self._exact_query = _build_phrase_query(query.exact_phrases)

    def find_candidates(self, count: int) -> set[str]:
        """Return the ids of the `count` best items by BM25, and of the `count` best exact matches."""
        exact_queries = [_restrict_query(query, self._exact_query) for query in self._bm25_queries]
        return {*self._find_ids(self._bm25_queries, count), *self._find_ids(exact_queries, count)}

    def find_newest(self, count: int) -> list[str]:
        """Return the ids of the `count` most recently published items that have every word, newest first."""
        word_query = _build_phrase_query(self._query.list_word_phrases())
        return self._find_ids([word_query] * len(self._parts), count, order_field="published_at")

    def score_items(self, item_ids: Collection[str]) -> dict[str, float]:
        """Return the score of each of `item_ids` that has a term.

        It is 1 for a text of average length that has every term once, all of them in its title.
        """
        key_term_queries = [
            Query.const_score_query(
                Query.term_query(TANTIVY_SCHEMA, "key_terms", term.text, "basic"), KEY_TERM_WEIGHT * term.weight
            )
            for term in self._terms
        ]
        queries = [bm25_query.or_should_match(*key_term_queries) for bm25_query in self._bm25_queries]
        reference_score = (1 + KEY_TERM_WEIGHT) * sum(term.weight for term in self._terms)
        return {item_id: score / reference_score for item_id, score in self._match_items(queries, item_ids).items()}

    def select_exact_matches(self, item_ids: Collection[str]) -> set[str]:
        """Return those of `item_ids` that have all of the query's exact phrases."""
        return set(self._match_items([self._exact_query] * len(self._parts), item_ids))

    def get_highlight_weights(self) -> dict[str, float]:
        """Return the weight of each word and character pair, and of each character that is in no pair."""
        weights: dict[str, float] = {}
        for term in self._terms:
            units = term.text.split(BIGRAM_SEPARATOR)
            if term.field_name == "units" or all(map(is_single_character, units)):
                weights["".join(units)] = term.weight
        paired_characters = {character for text in weights if len(text) > 1 for character in text}
        return {
            text: weight
            for text, weight in weights.items()
            if not (is_single_character(text) and text in paired_characters)
        }

    def _build_term(self, field_name: str, text: str, field_weight: float) -> _Term:
        frequencies = [part.searcher.doc_freq(field_name, text) for part in self._parts]
        weight = field_weight * _compute_idf(sum(frequencies), sum(self._document_counts))
        return _Term(field_name, text, weight, list(map(_compute_idf, frequencies, self._document_counts, strict=True)))

    def _build_bm25_query(self, part_index: int) -> Query:
        """Return the disjunction of the terms, with boosts that make the scores of all parts comparable."""
        queries = [
            Query.boost_query(
                Query.term_query(TANTIVY_SCHEMA, term.field_name, term.text, "freq"),
                term.weight / term.local_idfs[part_index],
            )
            for term in self._terms
        ]
        return Query.boolean_query([(Occur.Should, query) for query in queries])

    def _match_items(self, queries: Sequence[Query], item_ids: Collection[str]) -> dict[str, float]:
        """Return the score of each of `item_ids` that matches its part's query in `queries`."""
        ids_by_key = {compute_item_key(item_id): item_id for item_id in item_ids}
        scores_by_id = {}
        for part, query in zip(self._parts, queries, strict=True):
            item_keys = [key for key in ids_by_key if key not in part.outdated_item_keys]
            if not item_keys:
                continue
            restricted_query = _restrict_query(query, _build_item_query(item_keys))
            hits = part.searcher.search(restricted_query, len(item_keys), count=False).hits
            for (score, _), key in zip(hits, _load_item_keys(part, hits), strict=True):
                scores_by_id[ids_by_key[key]] = score
        return scores_by_id

    def _find_ids(self, queries: Sequence[Query], count: int, order_field: str | None = None) -> list[str]:
        """Return the first `count` hits of each part's query in `queries` that pass the filter, as item ids."""
        lookup_query = _build_lookup_query(self._item_filter)
        hit_count = count
        while True:
            hit_ids = self._search_parts(queries, hit_count, order_field)
            accepted_ids = {row.item_id for row in select_by_keys(self._db, lookup_query, profiles.c.item_id, hit_ids)}
            if len(accepted_ids) >= count or len(hit_ids) < hit_count:
                return [item_id for item_id in hit_ids if item_id in accepted_ids][:count]
            if self._item_filter.conditions and hit_count == count * HIT_GROWTH_FACTOR:
                id_query = self._item_filter.select_served_ids()
                filter_ids = self._db.scalars(id_query.limit(MAX_LISTED_FILTER_IDS + 1)).all()
                if len(filter_ids) <= MAX_LISTED_FILTER_IDS:
                    item_query = _build_item_query(list(map(compute_item_key, filter_ids)))
                    return self._search_parts(
                        [_restrict_query(query, item_query) for query in queries], count, order_field
                    )
            hit_count *= HIT_GROWTH_FACTOR

    def _search_parts(self, queries: Sequence[Query], count: int, order_field: str | None) -> list[str]:
        """Return the ids of the first `count` current documents, by descending score or value of `order_field`."""
        current_hits = []
        for part, query in zip(self._parts, queries, strict=True):
            hit_count = count
            while True:
                hits = part.searcher.search(query, hit_count, count=False, order_by_field=order_field).hits
                part_hits = [
                    (value, part.searcher, address)
                    for (value, address), key in zip(hits, _load_item_keys(part, hits), strict=True)
                    if key not in part.outdated_item_keys
                ]
                if len(part_hits) >= count or len(hits) < hit_count:
                    break
                hit_count *= HIT_GROWTH_FACTOR
            current_hits += part_hits
        best_hits = heapq.nlargest(count, current_hits, key=lambda hit: hit[0])
        return [searcher.doc(address)["item_id"][0] for _, searcher, address in best_hits]


def _load_item_keys(part: IndexPart, hits: Sequence[tuple[float, DocAddress]]) -> list[int]:
    return cast(list[int], part.searcher.fast_field_values("item_key", [address for _, address in hits]))
