"""Matches a document against the tags of a vocabulary, by meaning and by spelling.

The two towers are one encoder, which embeds the document and each tag's name. A raw cosine is not comparable between
documents, so it is also measured against a fixed set of reference tags. A probability therefore means the same for a
vocabulary of ten tags as for one of many thousands.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import batched
from typing import NamedTuple

import numpy as np

from content_models.text.encoder.model import load_text_encoder
from content_models.text.lexicon import Lexicon
from content_models.text.passage import Passage
from content_models.text.tag_selection.model import SelectionModel, compute_length_scale
from content_models.text.tag_vectors import load_tag_vectors

NEIGHBOUR_COUNT = 8
"""A tag that the document does not mention is a candidate if it is one of this many nearest in its vocabulary."""
REFERENCE_NEIGHBOUR_COUNT = 30
"""The reference tags whose mean cosine is the document's background level."""
COSINE_SCALE = 5
LEAD_LENGTH = 60
"""Associations were counted on titles, so they apply only to this many characters at the start of a document."""
QUERY_BATCH_SIZE = 64
"""The queries in one matrix product. Their cosines with 200,000 tags take 50 MB."""


class TagDefinition(NamedTuple):
    """A tag as the matcher reads it. Its terms are normalised and in lower case."""

    name: str
    """The text that is embedded."""
    spellings: Sequence[str]
    related_terms: Sequence[str] = ()
    """Terms that are evidence for the tag without naming it."""
    category: str = ""
    """Its first-level class, if that is known."""


class MatchQuery(NamedTuple):
    """An encoded document."""

    passages: Sequence[Passage]
    headline_flags: Sequence[bool]
    vector: np.ndarray
    category: str = ""
    category_score: float = 0.0


@dataclass(slots=True)
class Evidence:
    """What the passages of a document say literally about one tag."""

    passage_indices: list[int] = field(default_factory=list)
    """The passage of each mention that is not inside the mention of a longer tag."""
    has_nested_mention: bool = False
    ends_at_word_boundary: bool = False
    related_terms: set[str] = field(default_factory=set)
    has_related_term_in_headline: bool = False
    associations: dict[str, float] = field(default_factory=dict)
    """The strength of each of its associated terms that occurs."""


_NO_EVIDENCE = Evidence()


class _QueryCosines(NamedTuple):
    """The cosines of one query with all tags."""

    values: np.ndarray
    nearest_indices: list[int]
    """The tags that are candidates by their cosine alone."""
    best: float
    background: float


class MatchCandidates(NamedTuple):
    """The tags that may fit a document."""

    tag_indices: list[int]
    evidence: list[Evidence]
    are_near: list[bool]
    """Whether each tag's cosine reaches the document's background level."""
    features: np.ndarray


class TagMatcher:
    """Scores `custom_tags`, and `reference_tags` too if `include_reference`. A tag's index counts in that order."""

    def __init__(
        self,
        model: SelectionModel,
        custom_tags: Sequence[TagDefinition],
        reference_tags: Sequence[TagDefinition],
        *,
        include_reference: bool,
    ) -> None:
        self._model = model
        self._custom_count = len(custom_tags)
        self._include_reference = include_reference
        self._tags = [*custom_tags, *reference_tags]
        encoder = load_text_encoder(model.directory.encoder)
        self._vector_blocks = [
            load_tag_vectors(encoder, [tag.name for tag in tags]) for tags in (custom_tags, reference_tags) if tags
        ]
        self._indices_by_spelling: defaultdict[str, list[int]] = defaultdict(list)
        self._indices_by_related_term: defaultdict[str, list[int]] = defaultdict(list)
        self._associations_by_term: defaultdict[str, list[tuple[int, float]]] = defaultdict(list)
        for tag_index, tag in enumerate(self._tags if include_reference else custom_tags):
            for spelling in tag.spellings:
                self._indices_by_spelling[spelling].append(tag_index)
            for term in tag.related_terms:
                self._indices_by_related_term[term].append(tag_index)
            for term, strength in model.get_associated_terms(tag.name).items():
                self._associations_by_term[term].append((tag_index, strength))
        self._lexicon = Lexicon(
            [*self._indices_by_spelling, *self._indices_by_related_term, *self._associations_by_term]
        )

    def find_candidates(self, queries: Sequence[MatchQuery]) -> list[MatchCandidates]:
        """Return the tags that each of `queries` is near or has a term of, with the features of the `matcher`."""
        candidates_by_query: list[MatchCandidates] = []
        for batch in batched(queries, QUERY_BATCH_SIZE, strict=False):
            query_vectors = np.array([query.vector for query in batch], np.float32)
            cosines = np.hstack([query_vectors @ vectors.T for vectors in self._vector_blocks])
            candidates_by_query += map(self._build_candidates, batch, self._summarize_cosines(cosines), strict=True)
        return candidates_by_query

    def _summarize_cosines(self, cosines: np.ndarray) -> Iterator[_QueryCosines]:
        """Yield the summary of each row of `cosines` [queries, tags]."""
        neighbour_indices = _find_largest(cosines[:, self._custom_count :], REFERENCE_NEIGHBOUR_COUNT)
        neighbour_indices += self._custom_count
        neighbour_cosines = np.take_along_axis(cosines, neighbour_indices, axis=1)
        nearest_indices = _find_largest(cosines[:, : self._custom_count], NEIGHBOUR_COUNT)
        if self._include_reference:
            columns = _find_largest(neighbour_cosines, NEIGHBOUR_COUNT)
            nearest_indices = np.hstack([nearest_indices, np.take_along_axis(neighbour_indices, columns, axis=1)])
        best_cosines = cosines.max(axis=1).tolist()
        background_cosines = neighbour_cosines.mean(axis=1).tolist()
        return map(_QueryCosines, cosines, nearest_indices.tolist(), best_cosines, background_cosines, strict=True)

    def _build_candidates(self, query: MatchQuery, cosines: _QueryCosines) -> MatchCandidates:
        evidence_by_index = self._collect_evidence(query)
        tag_indices = sorted({*cosines.nearest_indices, *evidence_by_index})
        tag_evidence = [evidence_by_index.get(index, _NO_EVIDENCE) for index in tag_indices]
        tag_cosines = cosines.values[tag_indices].tolist()
        lead_cosines = tag_cosines
        if len(query.passages) > 1:
            lead_cosines = [self._get_vector(index) @ query.passages[0].vector for index in tag_indices]
        text_length = sum(len(passage.text.encode()) for passage in query.passages)
        length_scale = compute_length_scale(text_length)
        length_feature = math.log(length_scale * text_length) / 2 - 2
        rows = [
            [
                COSINE_SCALE * (cosine - 0.5),
                COSINE_SCALE * (cosine - cosines.best),
                COSINE_SCALE * (cosine - cosines.background),
                COSINE_SCALE * (lead_cosine - cosine),
                length_feature,
                index < self._custom_count,
                *self._compute_tag_features(self._tags[index], evidence, query, length_scale),
            ]
            for index, evidence, cosine, lead_cosine in zip(
                tag_indices, tag_evidence, tag_cosines, lead_cosines, strict=True
            )
        ]
        are_near = [cosine >= cosines.background for cosine in tag_cosines]
        return MatchCandidates(tag_indices, tag_evidence, are_near, np.array(rows, np.float64))

    def _get_vector(self, tag_index: int) -> np.ndarray:
        if tag_index < self._custom_count:
            return self._vector_blocks[0][tag_index]
        return self._vector_blocks[-1][tag_index - self._custom_count]

    def _collect_evidence(self, query: MatchQuery) -> defaultdict[int, Evidence]:
        evidence_by_index: defaultdict[int, Evidence] = defaultdict(Evidence)
        for passage_index, passage in enumerate(query.passages):
            word_ends = {word.end for word in passage.words}
            matches = self._lexicon.find_terms(passage.text, passage.words)
            covered_end = 0
            for term, start in sorted(matches, key=lambda match: (match[1], -len(match[0]))):
                end = start + len(term)
                if passage_index == 0 and start < LEAD_LENGTH:
                    for tag_index, strength in self._associations_by_term.get(term, ()):
                        evidence_by_index[tag_index].associations[term] = strength
                for tag_index in self._indices_by_related_term.get(term, ()):
                    evidence_by_index[tag_index].related_terms.add(term)
                    evidence_by_index[tag_index].has_related_term_in_headline |= query.headline_flags[passage_index]
                for tag_index in self._indices_by_spelling.get(term, ()):
                    evidence = evidence_by_index[tag_index]
                    evidence.ends_at_word_boundary |= end in word_ends or term.isascii()
                    if end > covered_end:
                        evidence.passage_indices.append(passage_index)
                    else:
                        evidence.has_nested_mention = True
                if term in self._indices_by_spelling:
                    covered_end = max(covered_end, end)
        return evidence_by_index

    def _compute_tag_features(
        self, tag: TagDefinition, evidence: Evidence, query: MatchQuery, length_scale: float
    ) -> list[float]:
        """The constants scale the features to a magnitude near 1. Stored weights depend on them and on the order."""
        category_score = query.category_score if tag.category else 0.0
        return [
            min(1.0, length_scale * len(evidence.passage_indices)),
            any(query.headline_flags[index] for index in evidence.passage_indices),
            math.log1p(length_scale * len(evidence.passage_indices)),
            evidence.has_nested_mention,
            evidence.ends_at_word_boundary,
            math.log1p(length_scale * len(evidence.related_terms)),
            evidence.has_related_term_in_headline,
            category_score if tag.category == query.category else 0.0,
            category_score if tag.category != query.category else 0.0,
            *self._model.compute_keyword_features(tag.name),
            3 * max(evidence.associations.values(), default=0.0),
            2 * sum(evidence.associations.values()),
        ]

    def score_candidates(self, candidates_by_query: Sequence[MatchCandidates]) -> list[list[float]]:
        """Return the probability that each candidate of each query is a correct tag."""
        return self._model.predict_probabilities("matcher", [candidates.features for candidates in candidates_by_query])


def _find_largest(values: np.ndarray, count: int) -> np.ndarray:
    """Return the indices of the `count` largest in each row of `values`, in no particular order."""
    if values.shape[1] <= count:
        return np.argsort(values)
    return np.argpartition(values, -count)[:, -count:]
