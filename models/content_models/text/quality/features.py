"""The inputs of the quality heads for a batch of segments: embeddings, two statistics, and hashed n-grams."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from content_models.text.quality.segments import Segment

BUCKET_COUNT = 150_001
"""The number of hash buckets for n-grams. It is a prime that keeps six heads under 4 MB."""
STATISTIC_COUNT = 2
NGRAM_COUNT_OFFSET = 8
"""Added to the n-gram count that normalises a segment, so that a very short text is weak evidence."""
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_MAX_WORD_LENGTH = 8
"""Later letters of a word are not hashed, which merges most inflections of long words."""
_LETTER_MULTIPLIERS = np.append(np.cumprod(np.full(_MAX_WORD_LENGTH, _HASH_MULTIPLIER)), np.uint64(0))
_SEGMENT_SEPARATOR = "\0"


class SegmentFeatures(NamedTuple):
    """A dense matrix, and the rows of a sparse one in which segment `i` has `bucket_ids[offsets[i]:offsets[i + 1]]`."""

    dense: np.ndarray
    """The embedding, the log of the token count, and the fraction of distinct n-grams [segments, dense_width]."""
    bucket_ids: np.ndarray
    offsets: np.ndarray
    ngram_values: np.ndarray
    """The value that all n-grams of a segment have [segments]."""


def _hash_units(texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return the hash and the text index of each unit: an ASCII word, a number, another character or a text's start.

    All numbers have the same hash, so that a head cannot learn particular prices or phone numbers.
    """
    joined_text = "".join(_SEGMENT_SEPARATOR + text.replace(_SEGMENT_SEPARATOR, " ") for text in texts).lower()
    codes = np.frombuffer(joined_text.encode("utf-32-le", "replace"), np.uint32).astype(np.uint64)
    is_letter = (codes >= ord("a")) & (codes <= ord("z"))
    is_digit = (codes >= ord("0")) & (codes <= ord("9"))
    is_start = np.ones(len(codes), bool)
    is_start[1:] = ~((is_letter[1:] & is_letter[:-1]) | (is_digit[1:] & is_digit[:-1]))
    starts = np.flatnonzero(is_start)
    positions = np.arange(len(codes)) - starts[np.cumsum(is_start) - 1]
    hashes = np.add.reduceat(codes * _LETTER_MULTIPLIERS[np.minimum(positions, _MAX_WORD_LENGTH)], starts)
    hashes[is_digit[starts]] = 1
    text_indices = np.cumsum(codes[starts] == ord(_SEGMENT_SEPARATOR)) - 1
    is_retained = codes[starts] != ord(" ")
    return hashes[is_retained], text_indices[is_retained]


def extract_features(segments: Sequence[Segment]) -> SegmentFeatures:
    """Return the features of `segments`, which must not be empty. The n-grams are distinct unigrams and bigrams."""
    unit_hashes, segment_indices = _hash_units([segment.text for segment in segments])
    is_bigram = segment_indices[1:] == segment_indices[:-1]
    bigram_hashes = ((unit_hashes[:-1] ^ (unit_hashes[:-1] >> 29)) * _HASH_MULTIPLIER + unit_hashes[1:])[is_bigram]
    bucket_ids = (np.concatenate([unit_hashes, bigram_hashes]) % BUCKET_COUNT).astype(np.int64)
    ngram_segment_indices = np.concatenate([segment_indices, segment_indices[1:][is_bigram]])

    sorted_keys = np.sort(ngram_segment_indices * BUCKET_COUNT + bucket_ids)
    distinct_keys = sorted_keys[np.diff(sorted_keys, prepend=-1) > 0]
    offsets = np.searchsorted(distinct_keys, np.arange(len(segments) + 1) * BUCKET_COUNT)
    distinct_counts = np.diff(offsets)

    dense = np.empty((len(segments), len(segments[0].embedding) + STATISTIC_COUNT), np.float32)
    dense[:, :-STATISTIC_COUNT] = [segment.embedding for segment in segments]
    dense[:, -2] = [math.log(segment.token_count) for segment in segments]
    dense[:, -1] = distinct_counts / np.bincount(ngram_segment_indices)
    ngram_values = (distinct_counts + NGRAM_COUNT_OFFSET).astype(np.float32) ** -0.5
    return SegmentFeatures(dense, distinct_keys % BUCKET_COUNT, offsets, ngram_values)
