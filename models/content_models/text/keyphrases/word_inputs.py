"""Converts a document to the inputs of `SpanRanker` and `WordTagger`, for training and for serving."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from content_models.text.keyphrases.candidates import Candidate
from content_models.text.keyphrases.tag_statistics import TagStatistics, hash_phrases, hash_words
from content_models.text.keyphrases.word_features import compute_phrase_features, compute_word_features
from content_models.text.keyphrases.word_sequence import WordSequence

MAX_VECTOR_SIZE = 128
MIN_RELATIVE_VARIANCE = 0.1
"""Bounds the scale of a principal component that hardly varies in a small sample."""


class StateProjection(NamedTuple):
    """Reduces the encoder's states to their principal components, so that a large training set fits in memory.

    The fields are keys of a model's arrays.
    """

    state_mean: np.ndarray
    state_components: np.ndarray

    @classmethod
    def fit_states(cls, states: np.ndarray) -> Self:
        """Fit on `states` [words, state_width]. Components are partly whitened, to a mean variance near 1."""
        state_mean = states.mean(axis=0)
        centred_states = states - state_mean
        variances, components = np.linalg.eigh(centred_states.T @ centred_states / len(states))
        variances = variances[-MAX_VECTOR_SIZE:]
        scales = (variances.clip(MIN_RELATIVE_VARIANCE * variances.mean()) * variances.mean()) ** -0.25
        return cls(state_mean, components[:, -MAX_VECTOR_SIZE:] * scales)


class WordInputs(NamedTuple):
    """What a document's words contribute to a network's inputs. Each array has a row for each word."""

    features: np.ndarray
    hashes: np.ndarray
    vectors: np.ndarray
    pos_ids: np.ndarray

    @classmethod
    def from_sequence(
        cls, sequence: WordSequence, projection: StateProjection, log_frequencies: Mapping[str, float]
    ) -> Self:
        """Compute the inputs of `sequence`."""
        states = sequence.gather_word_states()
        features = compute_word_features(sequence, states, log_frequencies)
        vectors = (states - projection.state_mean) @ projection.state_components
        return cls(features.astype(np.float16), hash_words(sequence), vectors.astype(np.float16), sequence.pos_ids)

    def build_arrays(self, statistics: TagStatistics) -> list[np.ndarray]:
        """Return the networks' `word_features`, `word_vectors` and `pos_ids`."""
        features = np.hstack([self.features, statistics.compute_features(self.hashes)], dtype=np.float16)
        return [features, self.vectors, self.pos_ids]


class PhraseInputs(NamedTuple):
    """What a document's candidates contribute to the inputs of `SpanRanker`."""

    features: np.ndarray
    hashes: np.ndarray
    mentions: np.ndarray
    """The candidate index, first word index and last word index of each mention [mentions, 3]."""

    @classmethod
    def from_candidates(
        cls, sequence: WordSequence, candidates: Sequence[Candidate], log_frequencies: Mapping[str, float]
    ) -> Self:
        """Compute the inputs of `candidates`, which occur in `sequence`."""
        mentions = sequence.find_candidate_mentions(candidates)
        features = compute_phrase_features(sequence, candidates, mentions, log_frequencies)
        hashes = hash_phrases(candidate.text.lower() for candidate in candidates)
        indices = [mentions.phrase_indices, mentions.first_word_indices, mentions.last_word_indices]
        return cls(features.astype(np.float16), hashes, np.stack(indices, axis=1))

    def build_arrays(self, statistics: TagStatistics) -> list[np.ndarray]:
        """Return the network's `phrase_features` and `mentions`."""
        return [np.hstack([self.features, statistics.compute_features(self.hashes)], dtype=np.float16), self.mentions]


def join_span_inputs(documents: Sequence[Sequence[np.ndarray]]) -> list[np.ndarray]:
    """Return the arguments of `SpanRanker` for `documents`, each the arrays of its words and then of its phrases."""
    word_features, word_vectors, pos_ids, phrase_features, mentions = zip(*documents, strict=True)
    word_counts = np.array([len(features) for features in word_features])
    phrase_counts = np.array([len(features) for features in phrase_features])
    row_counts = np.stack([phrase_counts, word_counts, word_counts], axis=1)
    index_offsets = row_counts.cumsum(axis=0) - row_counts
    return [
        *map(np.concatenate, (word_features, word_vectors, pos_ids, phrase_features)),
        np.concatenate([indices + offsets for indices, offsets in zip(mentions, index_offsets, strict=True)]),
        np.repeat(np.arange(len(documents)), word_counts),
        np.repeat(np.arange(len(documents)), phrase_counts),
    ]
