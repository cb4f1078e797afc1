"""Counts how often each word, character, word bigram and phrase of the training documents is part of a tag."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple, Self
from zlib import crc32

import numpy as np

from content_models.text.keyphrases.word_sequence import WordSequence

MAX_KEYS = 500_000
PRIOR_RATE = 0.1
PRIOR_DOCUMENT_COUNT = 2
"""A rate is smoothed with this many pseudo-documents, which have PRIOR_RATE."""


class TagStatistics(NamedTuple):
    """Document counts by hashed key. The fields are keys of a model's arrays."""

    hashes: np.ndarray
    """The sorted keys [keys]."""
    counts: np.ndarray
    """The documents that have the key, and those in which each of its three events occurs [keys, 4]."""

    @classmethod
    def from_document(
        cls, sequence: WordSequence, word_labels: np.ndarray, phrases: Sequence[str], tags: Collection[str]
    ) -> Self:
        """Count one document, whose `word_labels` come from `label_words`, and whose candidates are `phrases`.

        The events of a word or a character are to be inside a tag, to start one and to end one. Those of a bigram are
        to be inside a tag, and to be split by a tag's start or by its end. Those of a phrase are to be both a candidate
        and a tag, and to be a tag.
        """
        is_inside, is_first, is_last = word_labels.T
        bigram_events = np.stack([is_inside & ~is_last, np.append(is_first[1:], False), is_last], axis=1)
        word_events = np.stack([word_labels, word_labels, word_labels, bigram_events], axis=1).reshape(-1, 3)
        rows = np.concatenate(
            [
                np.insert(word_events, 0, True, axis=1),
                np.array([(True, phrase in tags, False, False) for phrase in phrases], bool).reshape(-1, 4),
                np.tile([False, False, True, False], (len(tags), 1)),
            ]
        )
        hashes = np.concatenate([hash_words(sequence).ravel(), hash_phrases([*phrases, *tags])])
        unique_hashes, counts = _sum_by_hash(hashes, rows)
        return cls(unique_hashes, counts > 0)

    @classmethod
    def merge_documents(cls, documents: Iterable[TagStatistics]) -> Self:
        """Return the sum of the statistics of `documents`, for the MAX_KEYS keys with the highest counts."""
        # This entry keeps the table from being empty.
        entries = [TagStatistics(np.zeros(1, np.uint32), np.zeros((1, 4), bool)), *documents]
        hashes, counts = _sum_by_hash(*map(np.concatenate, zip(*entries, strict=True)))
        frequent_indices = np.sort(np.argsort(-counts.sum(axis=1), kind="stable")[:MAX_KEYS])
        return cls(hashes[frequent_indices], counts[frequent_indices])

    def compute_features(self, hashes: np.ndarray) -> np.ndarray:
        """Return the log counts and log rates of `hashes`, which is [rows] or [rows, keys], as [rows, features]."""
        indices = np.searchsorted(self.hashes, hashes).clip(max=len(self.hashes) - 1)
        counts = np.where((self.hashes[indices] == hashes)[..., None], self.counts[indices], 0).astype(np.float32)
        document_counts, event_counts = np.split(counts, [1], axis=-1)
        rates = (event_counts + PRIOR_DOCUMENT_COUNT * PRIOR_RATE) / (document_counts + PRIOR_DOCUMENT_COUNT)
        features = [np.log1p(document_counts) / 3, np.log1p(event_counts) / 2, np.log(rates / PRIOR_RATE) / 2]
        return np.concatenate(features, axis=-1).reshape(len(hashes), -1)


def _sum_by_hash(hashes: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    unique_hashes, indices = np.unique(hashes, return_inverse=True)
    return unique_hashes, np.stack([np.bincount(indices, column) for column in rows.T], axis=1).astype(np.int32)


def _hash_keys(key_type: str, keys: Iterable[str]) -> np.ndarray:
    return np.array([crc32(f"{key_type} {key}".encode()) for key in keys], np.uint32)


def hash_words(sequence: WordSequence) -> np.ndarray:
    """Return the keys of each word, its first and its last character, and the bigram that it starts [words, 4]."""
    texts = sequence.word_texts
    columns = [
        _hash_keys("word", texts),
        _hash_keys("first", (text[0] for text in texts)),
        _hash_keys("last", (text[-1] for text in texts)),
        _hash_keys("bigram", map(" ".join, zip(texts, [*texts[1:], ""], strict=True))),
    ]
    return np.stack(columns, axis=1)


def hash_phrases(phrases: Iterable[str]) -> np.ndarray:
    """Return the key of each of the lower-case `phrases`."""
    return _hash_keys("phrase", phrases)


def label_words(word_count: int, word_ranges: Iterable[tuple[int, int]]) -> np.ndarray:
    """Return whether each word is inside, first in and last in one of the inclusive `word_ranges` [words, 3]."""
    labels = np.zeros((word_count, 3), bool)
    for first_index, last_index in word_ranges:
        labels[first_index : last_index + 1, 0] = True
        labels[first_index, 1] = True
        labels[last_index, 2] = True
    return labels
