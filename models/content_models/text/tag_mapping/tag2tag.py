"""Tag2Tag: maps each external tag independently, by edit distance, embedding, co-occurrence or a knowledge graph."""

from collections.abc import Mapping, Sequence, Set
from functools import cached_property
from typing import NamedTuple

import numpy as np
from rapidfuzz import fuzz, process

from content_models.model_directory import ModelDirectory
from content_models.model_names import SHARED_ENCODER
from content_models.text.encoder.model import load_text_encoder
from content_models.text.inflection import singularize_phrase
from content_models.text.passage import Passage, extract_word_ngrams, split_words
from content_models.text.tag_vectors import load_tag_vectors

METHODS = ("tag2tag", "edit-distance", "embedding", "co-occurrence", "graph")
"""`tag2tag` combines the signals of the other four."""
NEIGHBOUR_COUNT = 8
MIN_SCORE = 0.8
INFLECTION_SCORE = 0.98
CATEGORY_MISMATCH_PENALTY = 0.15
COSINE_OFFSET_BY_ENCODER = {SHARED_ENCODER: 0.1}
"""The scores assume the cosines of a paraphrase encoder. Those of the shared encoder are this much lower, as measured
on the upper percentiles of different built-in tags of one class."""

# An association's strength maps linearly to a score, which reaches MIN_SCORE at a strength of just under a half.
ASSOCIATION_BASE_SCORE = 0.65
ASSOCIATION_SCORE_RANGE = INFLECTION_SCORE - 0.66

# The adjustments of a cosine by the relation between the two spellings.
CONTAINED_WORDS_BONUS = 0.06
MAX_CONTAINED_WORDS_SCORE = INFLECTION_SCORE - 0.01
MIN_HEAD_WORD_SCORE = MIN_SCORE + 0.01
SUBSTRING_PENALTY = 0.08
NARROWING_PENALTY = 0.14
MAX_EDIT_DISTANCE_PENALTY = 0.25

type ScoredTags = list[tuple[float, str]]
"""Vocabulary tags, each as (score, name)."""


class MappingQuery(NamedTuple):
    """The external tags of one item, with its context."""

    tags: Sequence[str]
    """Case-folded, as the vocabulary is."""
    title: Passage | None = None
    category: str | None = None


class TagMatch(NamedTuple):
    """An external tag, and the name of the vocabulary tag that it maps to."""

    external: str
    name: str
    score: float


class Tag2Tag:
    """Maps tags to the keys of `categories_by_tag`, which has the categories in which each vocabulary tag is used."""

    def __init__(self, model_directory: ModelDirectory, categories_by_tag: Mapping[str, Set[str]]) -> None:
        self._method = model_directory.config["method"]
        self._encoder_name = model_directory.encoder
        self._associations: Mapping[str, tuple[str, float]] = model_directory.config.get("company", {})
        """Each external tag's most associated vocabulary tag, with the strength of the association."""
        self._categories_by_tag = categories_by_tag
        self._vocabulary = list(categories_by_tag)
        self._vocabulary_indices = {name: index for index, name in enumerate(self._vocabulary)}

    @cached_property
    def _vocabulary_vectors(self) -> np.ndarray:
        return load_tag_vectors(load_text_encoder(self._encoder_name), self._vocabulary)

    def match_tags(self, queries: Sequence[MappingQuery]) -> list[list[TagMatch]]:
        """Return at most one match for each tag of each query.

        The query's category decides an inexact match: 捕鱼 on an angling video does not map to the game.
        """
        candidates_by_tag = self._find_candidates([tag for query in queries for tag in query.tags])
        matches_by_query = []
        for query in queries:
            matches = []
            for tag in query.tags:
                adjusted_candidates = [
                    (self._apply_category_penalty(score, name, query.category), name)
                    for score, name in candidates_by_tag[tag]
                ]
                best_score, best_name = max(adjusted_candidates, default=(0, ""))
                if best_score >= MIN_SCORE:
                    matches.append(TagMatch(tag, best_name, best_score))
            matches_by_query.append(matches)
        return matches_by_query

    def _apply_category_penalty(self, score: float, name: str, category: str | None) -> float:
        """Lower the `score` of an inexact match if the vocabulary tag `name` is used only outside `category`."""
        if score >= INFLECTION_SCORE:
            return score
        categories = self._categories_by_tag[name]
        return score - CATEGORY_MISMATCH_PENALTY if categories and category not in categories else score

    def _find_candidates(self, tags: Sequence[str]) -> dict[str, ScoredTags]:
        candidates_by_tag = {tag: [(1.0, tag)] if tag in self._vocabulary_indices else [] for tag in tags}
        unknown_tags = [tag for tag, candidates in candidates_by_tag.items() if not candidates]
        for tag in unknown_tags:
            if tag in self._associations:
                name, strength = self._associations[tag]
                candidates_by_tag[tag].append((ASSOCIATION_BASE_SCORE + ASSOCIATION_SCORE_RANGE * strength, name))
            if self._method == "edit-distance":
                neighbours = process.extract(tag, self._vocabulary, scorer=fuzz.ratio, limit=NEIGHBOUR_COUNT)
                candidates_by_tag[tag] += [(percentage / 100, name) for name, percentage, _ in neighbours]
        if unknown_tags and self._method in ("tag2tag", "embedding"):
            vectors = load_text_encoder(self._encoder_name).embed_texts(unknown_tags)
            offset = COSINE_OFFSET_BY_ENCODER.get(self._encoder_name, 0)
            for tag, vector in zip(unknown_tags, vectors, strict=True):
                cosines = np.minimum(self._vocabulary_vectors @ vector + offset, 1)
                candidates_by_tag[tag] += self._find_embedding_candidates(tag, cosines)
        return candidates_by_tag

    def _find_embedding_candidates(self, tag: str, cosines: np.ndarray) -> ScoredTags:
        """Return the vocabulary tags that are nearest to `tag`, given its `cosines` with all of them."""
        nearest_indices = np.argpartition(-cosines, min(NEIGHBOUR_COUNT, len(cosines) - 1))[:NEIGHBOUR_COUNT]
        if self._method == "embedding":
            return [(float(cosines[index]), self._vocabulary[index]) for index in nearest_indices]
        word_ngrams = extract_word_ngrams(tag, split_words(tag))
        names = {self._vocabulary[index] for index in nearest_indices} | (word_ngrams & self._vocabulary_indices.keys())
        return [
            (_compute_match_score(tag, name, float(cosines[self._vocabulary_indices[name]]), word_ngrams), name)
            for name in names
        ]


def _compute_match_score(tag: str, name: str, cosine: float, word_ngrams: Set[str]) -> float:
    """Score the match of the external `tag`, which has `word_ngrams`, to the vocabulary tag `name`.

    Embeddings alone confuse proper names, so a match also needs similar spelling. A match to a broader tag is safer
    than one to a narrower tag.
    """
    if singularize_phrase(tag) == singularize_phrase(name):
        return INFLECTION_SCORE
    if name in word_ngrams:
        # The last words are the head of a compound: 成都旅游 is a kind of 旅游.
        min_score = MIN_HEAD_WORD_SCORE if tag.endswith(name) else 0
        return min(MAX_CONTAINED_WORDS_SCORE, max(cosine + CONTAINED_WORDS_BONUS, min_score))
    if name in tag:  # inside a longer word, it may have another meaning
        return cosine - SUBSTRING_PENALTY
    if tag in name:
        return cosine - NARROWING_PENALTY
    return cosine - MAX_EDIT_DISTANCE_PENALTY * (1 - fuzz.ratio(tag, name) / 100)
