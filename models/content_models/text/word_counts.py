"""Bag-of-words representations of tokenized documents: a vocabulary, and sparse matrices of counts and TF-IDF."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np

from content_models.vectors import MIN_NORM

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MIN_DOCUMENT_FREQUENCY = 2
MAX_DOCUMENT_FRACTION = 0.5
MIN_DOCUMENTS_FOR_MAX_FRACTION = 100
"""In a smaller corpus, no word is dropped for being frequent."""
MIN_IDF = 0.1
"""The weight of a word that every document has."""

type Words = Sequence[str]


def build_vocabulary(documents: Sequence[Words], max_size: int) -> list[str]:
    """Return up to `max_size` sorted words of `documents`, without those too rare or too frequent to separate them.

    If no word qualifies, the only word is the empty string, so that no matrix has an empty axis.
    """
    document_frequencies = Counter(word for document in documents for word in dict.fromkeys(document))
    max_fraction = MAX_DOCUMENT_FRACTION if len(documents) >= MIN_DOCUMENTS_FOR_MAX_FRACTION else 1
    words = [
        word
        for word, frequency in document_frequencies.most_common()
        if MIN_DOCUMENT_FREQUENCY <= frequency <= len(documents) * max_fraction
    ]
    return sorted(words[:max_size]) or [""]


class WordIndex:
    """The index of each of `words`. A word may be repeated, as the empty string is in place of erased words."""

    def __init__(self, words: Words) -> None:
        self._word_count = len(words)
        self._indices_by_word = {word: index for index, word in enumerate(words)}

    def find_indices(self, words: Iterable[str]) -> np.ndarray:
        """Return the index of each of `words`, or -1 if it is outside the vocabulary."""
        return np.fromiter((self._indices_by_word.get(word, -1) for word in words), np.int32)

    def build_count_matrix(self, documents: Sequence[Words]) -> csr_array:
        """Return the word counts [documents, words]."""
        from scipy.sparse import csr_array

        word_indices = self.find_indices(chain.from_iterable(documents))
        document_indices = np.arange(len(documents), dtype=np.int32).repeat([len(document) for document in documents])
        is_in_vocabulary = word_indices >= 0
        coordinates = (document_indices[is_in_vocabulary], word_indices[is_in_vocabulary])
        ones = np.ones(is_in_vocabulary.sum(), np.float32)
        return csr_array((ones, coordinates), (len(documents), self._word_count))


def compute_idf(count_matrix: csr_array) -> np.ndarray:
    """Return the inverse document frequency [words] of each column of `count_matrix`."""
    document_count, word_count = count_matrix.shape
    document_frequencies = np.bincount(count_matrix.indices, minlength=word_count)
    return np.log((1 + document_count) / (1 + document_frequencies)).astype(np.float32) + MIN_IDF


def compute_tfidf(count_matrix: csr_array, idf: np.ndarray) -> csr_array:
    """Return the square roots of `count_matrix` [rows, words] times `idf`, in rows with an L2 norm of 1."""
    tfidf = count_matrix.sqrt()
    tfidf.data *= idf[tfidf.indices]
    return l2_normalize_rows(tfidf)


def l2_normalize_rows(matrix: csr_array) -> csr_array:
    """Return a copy of `matrix` whose non-zero rows have an L2 norm of 1."""
    norms = np.sqrt(matrix.power(2).sum(1)) + MIN_NORM
    normalized_matrix = matrix.copy()
    normalized_matrix.data /= norms.repeat(np.diff(matrix.indptr))
    return normalized_matrix
