"""Extracts a document's keyphrases with a model of any method."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from content_models.model_directory import ModelDirectory
from content_models.text.inflection import singularize_phrase
from content_models.text.keyphrases.candidates import Candidate, CandidateDocument, DocumentField, find_candidates
from content_models.text.keyphrases.relaxed_candidates import find_relaxed_candidates
from content_models.text.keyphrases.scorers import is_word_model, load_scorer

MAX_KEYPHRASES = 30
MIN_SCORE = 0.02
MIN_ESTABLISHED_MENTIONS = 3
PARTIAL_NOVELTY = 0.5
MIN_PROBABILITY = 0.15
"""A phrase raises the expected F1 if its probability is over half of that F1 (Lipton et al., 2014), here about 0.3."""
MIN_RELATIVE_PROBABILITY = 0.5
"""A phrase below MIN_PROBABILITY is still a keyphrase if it has this fraction of the best phrase's probability."""


class Keyphrase(NamedTuple):
    """A phrase with its score, and the indices of the fields that mention it."""

    text: str
    score: float
    field_indices: frozenset[int]
    is_established: bool
    """Whether it is a known tag, or has at least MIN_ESTABLISHED_MENTIONS mentions."""


class KeyphraseExtractor:
    """Finds candidates, scores them with the model in `model_directory`, and removes the redundant ones."""

    def __init__(self, model_directory: ModelDirectory) -> None:
        self._score_documents = load_scorer(model_directory)
        self._find_candidates = find_relaxed_candidates if is_word_model(model_directory) else find_candidates
        self._select_keyphrases = _select_probable_keyphrases if is_word_model(model_directory) else _select_keyphrases

    def extract_keyphrases(self, documents: Sequence[Sequence[DocumentField]]) -> list[list[Keyphrase]]:
        """Return each document's keyphrases, by descending score."""
        candidate_documents = [CandidateDocument(self._find_candidates(fields), fields) for fields in documents]
        scores = iter(self._score_documents([document for document in candidate_documents if document.candidates]))
        return [
            self._select_keyphrases(document.candidates, next(scores)) if document.candidates else []
            for document in candidate_documents
        ]


def _select_keyphrases(candidates: Sequence[Candidate], scores: np.ndarray) -> list[Keyphrase]:
    """Return the best of `candidates`, each with its score discounted for redundancy with a better one."""
    max_count = min(MAX_KEYPHRASES, int((scores >= MIN_SCORE).sum()))
    selected_candidates: list[Candidate] = []
    keyphrases = []
    for index in np.argsort(-scores, kind="stable")[:max_count]:
        candidate = candidates[index]
        novelty = min((_compute_novelty(candidate, selected) for selected in selected_candidates), default=1.0)
        if novelty > 0:
            selected_candidates.append(candidate)
            score = float(scores[index]) * novelty
            is_established = candidate.is_known_tag or candidate.mention_count >= MIN_ESTABLISHED_MENTIONS
            keyphrases.append(Keyphrase(candidate.text, score, frozenset(candidate.field_indices), is_established))
    return sorted(keyphrases, key=lambda keyphrase: -keyphrase.score)


def _select_probable_keyphrases(candidates: Sequence[Candidate], probabilities: np.ndarray) -> list[Keyphrase]:
    """Return the result of `_select_keyphrases` without its improbable phrases."""
    min_probability = min(MIN_PROBABILITY, MIN_RELATIVE_PROBABILITY * probabilities.max())
    keyphrases = _select_keyphrases(candidates, probabilities)
    return [keyphrase for keyphrase in keyphrases if keyphrase.score >= min_probability]


def _compute_novelty(candidate: Candidate, selected: Candidate) -> float:
    """Return the factor on the score of `candidate`, given that the better candidate `selected` is a keyphrase.

    It is 0 for a plural, or for another segmentation of the same mention. It is PARTIAL_NOVELTY if one of the two
    contains or overlaps the other but also occurs alone, and otherwise 1.
    """
    shorter, longer = sorted((candidate, selected), key=lambda phrase: len(phrase.text))
    if singularize_phrase(shorter.text) == singularize_phrase(longer.text):
        return 0.0
    if _contains_phrase(longer.text.lower(), shorter.text.lower()):
        return PARTIAL_NOVELTY if shorter.mention_count > longer.mention_count else 0.0
    is_same_field = candidate.field_index == selected.field_index
    if is_same_field and candidate.start < selected.end and selected.start < candidate.end:
        return PARTIAL_NOVELTY if candidate.mention_count > 1 else 0.0
    return 1.0


def _contains_phrase(text: str, phrase: str) -> bool:
    """Return whether `text` contains `phrase`. An ASCII phrase must be whole words, or their plural."""
    prefix, match, suffix = text.partition(phrase)
    if not match:
        return False
    adjacent_characters = prefix[-1:] + suffix.removeprefix("s")[:1]
    return not (phrase.isascii() and re.search("[a-z]", adjacent_characters))
