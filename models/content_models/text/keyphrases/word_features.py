"""The features of words and of phrases that follow from their own document.

The constants scale them to a magnitude near 1. Stored weights depend on those, and on the order of the features.
"""

from collections.abc import Mapping, Sequence
from itertools import compress

import numpy as np

from content_models.text.entities.features import compute_idf
from content_models.text.keyphrases.candidates import Candidate
from content_models.text.keyphrases.features import compute_candidate_features
from content_models.text.keyphrases.word_sequence import Mentions, WordSequence, compute_phrase_maxima
from content_models.vectors import l2_normalize

_SENTENCE_ENDS = frozenset(".。;!?")
_SYMBOL_CLASSES = (frozenset("、"), frozenset('"“”《》'), frozenset("("), _SENTENCE_ENDS)
_ONE_HOT_CHARACTER_COUNTS = range(2, 9)
_ONE_HOT_WORD_COUNTS = range(1, 5)


def compute_word_features(
    sequence: WordSequence, word_states: np.ndarray, log_frequencies: Mapping[str, float]
) -> np.ndarray:
    """Return the features of each word [words, features]. `word_states` is `sequence.gather_word_states()`."""
    texts = sequence.word_texts
    word_counts, word_columns = _describe_repetition(sequence, sequence.word_ids)
    next_word_ids = np.append(sequence.word_ids[1:] + 1, 0)
    bigram_counts, bigram_columns = _describe_repetition(sequence, next_word_ids * len(sequence) + sequence.word_ids)
    repeated_bigram_counts = np.where(bigram_counts > 1, bigram_counts, 0)

    frequencies = np.array([log_frequencies.get(text, 0.0) for text in texts])
    idf = np.array([compute_idf(text, log_frequencies) for text in texts])
    tf_idf = np.where(sequence.is_stop_word, 0, np.log1p(word_counts) * idf)
    positions = np.arange(len(sequence))
    lengths = sequence.ends - sequence.starts
    field_vectors = np.array([sequence.fields[0].passage.vector, sequence.fields[-1].passage.vector])
    cosines = field_vectors @ l2_normalize(word_states[:, -field_vectors.shape[1] :]).T
    columns = [
        *word_columns,
        *bigram_columns,
        repeated_bigram_counts / word_counts,
        repeated_bigram_counts / np.append(word_counts[1:], 1),
        sequence.is_headline,
        sequence.is_stop_word,
        frequencies / 5,
        frequencies == 0,
        tf_idf,
        tf_idf / max(tf_idf.max(), 1e-9),
        positions / len(sequence),
        np.log1p(positions) / 4,
        np.log(lengths),
        lengths == 1,
        [text.isascii() for text in texts],
        *([text in symbols for text in texts] for symbols in _SYMBOL_CLASSES),
        _compute_character_overlaps(sequence),
        *_label_entities(sequence),
        *(2 * cosines),
    ]
    return np.array(columns, np.float32).T


def _describe_repetition(sequence: WordSequence, ids: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return the count of each of `ids` [words] in the document, and feature columns on where it recurs."""
    _, dense_ids, id_counts = np.unique(ids, return_inverse=True, return_counts=True)
    counts = id_counts[dense_ids]
    headline_counts = np.bincount(dense_ids, sequence.is_headline)[dense_ids]
    is_in_headline = headline_counts > 0
    return counts, [np.log(counts), counts > 1, is_in_headline, is_in_headline & (counts > headline_counts)]


def _compute_character_overlaps(sequence: WordSequence) -> list[float]:
    """Return the fraction of each headline word's characters that are in the body, and the reverse for a body word."""
    headline_characters = set("".join(compress(sequence.word_texts, sequence.is_headline)))
    body_characters = set("".join(compress(sequence.word_texts, ~sequence.is_headline)))
    overlaps = []
    for text, is_headline in zip(sequence.word_texts, sequence.is_headline, strict=True):
        other_characters = body_characters if is_headline else headline_characters
        overlaps.append(sum(character in other_characters for character in text) / len(text))
    return overlaps


def _label_entities(sequence: WordSequence) -> list[np.ndarray]:
    """Return whether each word is inside an entity, starts one and ends one."""
    is_inside, is_first, is_last = np.zeros((3, len(sequence.text)), bool)
    for field, words, field_start in zip(sequence.fields, sequence.words_by_field, sequence.field_starts, strict=False):
        for entity in field.entities:
            if entity.start < entity.end <= words[-1].end:
                is_inside[field_start + entity.start : field_start + entity.end] = True
                is_first[field_start + entity.start] = True
                is_last[field_start + entity.end - 1] = True
    return [is_inside[sequence.starts], is_first[sequence.starts], is_last[sequence.ends - 1]]


def compute_phrase_features(
    sequence: WordSequence, candidates: Sequence[Candidate], mentions: Mentions, log_frequencies: Mapping[str, float]
) -> np.ndarray:
    """Return the features of `candidates` [candidates, features], whose `mentions` are in `sequence`."""
    phrase_indices, first_indices, last_indices, is_aligned = mentions

    def count_mentions(is_counted: np.ndarray) -> np.ndarray:
        return np.bincount(phrase_indices, is_counted)

    def compute_maxima(values: np.ndarray) -> np.ndarray:
        return compute_phrase_maxima(mentions, values)

    counts = np.bincount(phrase_indices)
    is_headline = sequence.is_headline[first_indices]
    headline_counts = count_mentions(is_headline)
    is_in_both = (headline_counts > 0) & (counts > headline_counts)
    left_counts, is_left_in_both = _count_extensions(sequence, mentions, first_indices - 1)
    right_counts, is_right_in_both = _count_extensions(sequence, mentions, last_indices + 1)
    independent_counts = count_mentions((left_counts < 2) & (right_counts < 2))

    follows_sentence_end = [False, *(text in _SENTENCE_ENDS for text in sequence.word_texts[:-1])]
    word_sentences = np.cumsum(follows_sentence_end) + sequence.field_indices
    sentences = word_sentences[first_indices]
    sentence_counts = np.bincount(np.unique([phrase_indices, sentences], axis=1)[0])
    word_counts = np.bincount(sequence.word_ids)[sequence.word_ids]
    phrase_word_counts = compute_maxima(last_indices - first_indices + 1)
    phrase_lengths = np.array([len(candidate.text) for candidate in candidates])
    columns = [
        np.log(counts),
        counts == 1,
        counts == 2,
        np.log1p(counts - headline_counts),
        headline_counts > 0,
        is_in_both,
        is_in_both & (count_mentions(is_left_in_both) == 0),
        is_in_both & (count_mentions(is_right_in_both) == 0),
        np.where(counts > 1, compute_maxima(left_counts) / counts, 0),
        np.where(counts > 1, compute_maxima(right_counts) / counts, 0),
        np.log1p(independent_counts),
        independent_counts / counts,
        np.log1p(count_mentions((left_counts == 0) & (right_counts == 0))),
        np.log1p(count_mentions(left_counts == 0)),
        np.log1p(count_mentions(right_counts == 0)),
        count_mentions(is_headline & (left_counts == 0)),
        count_mentions(is_headline & (right_counts == 0)),
        count_mentions(sentences == 1) > 0,
        count_mentions(sentences == word_sentences[-1]) > 0,
        np.log(sentence_counts),
        np.minimum(counts / compute_maxima(word_counts[first_indices]), 1),
        np.minimum(counts / compute_maxima(word_counts[last_indices]), 1),
        count_mentions(is_aligned) / counts,
        *(phrase_lengths == length for length in _ONE_HOT_CHARACTER_COUNTS),
        *(phrase_word_counts == word_count for word_count in _ONE_HOT_WORD_COUNTS),
        np.full(len(candidates), np.log(len(candidates)) / 4),
        [candidate.is_relaxed for candidate in candidates],
    ]
    candidate_features, _ = compute_candidate_features(candidates, sequence.fields, log_frequencies)
    return np.hstack([candidate_features, np.array(columns, np.float32).T])


def _count_extensions(
    sequence: WordSequence, mentions: Mentions, neighbour_indices: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Describe each mention together with its word in `neighbour_indices`, as one longer phrase.

    Return that phrase's count, and whether it is both in a headline and in the body. The count is 0 if the neighbour is
    a stop word or is outside the field.
    """
    word_indices = neighbour_indices.clip(0, len(sequence) - 1)
    is_in_field = sequence.field_indices[word_indices] == sequence.field_indices[mentions.first_word_indices]
    is_extensible = (word_indices == neighbour_indices) & is_in_field & ~sequence.is_stop_word[word_indices]
    neighbour_ids = np.where(is_extensible, sequence.word_ids[word_indices] + 1, 0)
    extension_keys = mentions.phrase_indices * (len(sequence) + 1) + neighbour_ids
    _, extension_ids, id_counts = np.unique(extension_keys, return_inverse=True, return_counts=True)
    counts = np.where(is_extensible, id_counts[extension_ids], 0)
    headline_counts = np.bincount(extension_ids, sequence.is_headline[mentions.first_word_indices])[extension_ids]
    return counts, (headline_counts > 0) & (counts > headline_counts)
