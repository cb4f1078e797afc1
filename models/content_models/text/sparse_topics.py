"""Latent Dirichlet allocation with sparse counts, for thousands to hundreds of thousands of topics.

As in LightLDA (Yuan et al., 2015), only non-zero counts are stored, and the cost of a word does not grow with the
number of topics. LightLDA achieves that by Metropolis-Hastings sampling. Here, an inverted index retrieves a few
candidate topics for each document, and variational inference runs on those alone (Hughes and Sudderth, 2016).
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from content_models.text.sparse_search import CentroidIndex, cluster_documents, select_largest_entries
from content_models.text.topics import (
    DOCUMENT_PRIOR,
    MIN_MATCH_COSINE,
    MIN_RELEVANCE,
    RELEVANCE_EXPONENT,
    UPDATE_ITERATIONS,
    BaseTopicModel,
    DocumentTopics,
    compute_dirichlet_weights,
)
from content_models.text.word_counts import (
    WordIndex,
    Words,
    build_vocabulary,
    compute_idf,
    compute_tfidf,
    l2_normalize_rows,
)

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MAX_VOCABULARY_SIZE = 200_000
WORD_PRIOR = 0.001
"""The Dirichlet prior on a topic's words (eta). Its sum over the vocabulary must not dwarf a topic of a few titles."""
CANDIDATE_COUNT = 4
"""The topics that are retrieved for each document."""
MAX_PASS_COUNT = 3
"""Small topics change little after the k-means initialisation."""
MIN_STORED_COUNT = 0.05
"""A word's expected count in one document and topic is dropped if it is smaller."""
TARGET_CHUNK_NONZEROS = 2**16


class _Posterior(NamedTuple):
    """The result of the E-step on a chunk of documents."""

    documents: DocumentTopics
    statistics: tuple[np.ndarray, np.ndarray, np.ndarray]
    """The expected counts, with their topic indices and their word indices."""


class SparseTopicModel(BaseTopicModel):
    """A sparse LDA model. `counts` [topics, words] is the expected count of each of `words` in each topic.

    `idf` [words] weights the words when a document's candidate topics are retrieved.
    """

    def __init__(self, words: Words, counts: csr_array, idf: np.ndarray) -> None:
        super().__init__(words)
        self._idf = idf
        self.counts = counts
        self.counts.sort_indices()

    @classmethod
    def from_arrays(cls, words: Words, arrays: Mapping[str, np.ndarray]) -> Self:
        from scipy.sparse import csr_array

        topic_offsets = arrays["topic_offsets"]
        shape = (len(topic_offsets) - 1, len(words))
        return cls(words, csr_array((arrays["counts"], arrays["word_indices"], topic_offsets), shape), arrays["idf"])

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {
            "counts": self.counts.data,
            "word_indices": self.counts.indices.astype(np.int32),
            "topic_offsets": self.counts.indptr,
            "idf": self._idf,
        }

    @classmethod
    def fit(
        cls, documents: Sequence[Words], topic_count: int, pass_count: int, seed: int, warm_start: Self | None = None
    ) -> Self:
        from scipy.sparse import csr_array

        words = build_vocabulary(documents, MAX_VOCABULARY_SIZE)
        count_matrix = WordIndex(words).build_count_matrix(documents)
        idf = compute_idf(count_matrix)
        shape = (topic_count, len(words))
        initial_counts = warm_start._reindex_counts(words, topic_count) if warm_start else csr_array(shape, dtype="f")
        model = cls(words, cluster_documents(count_matrix, idf, initial_counts, seed), idf)
        candidates = model._find_candidates(count_matrix)
        for _ in range(min(pass_count, MAX_PASS_COUNT)):
            model = cls(words, model._count_words(count_matrix, candidates), idf)
        return model

    def add_documents(self, documents: Sequence[Words]) -> Self:
        count_matrix = self._word_index.build_count_matrix(documents)
        new_counts = self._count_words(count_matrix, self._find_candidates(count_matrix))
        return type(self)(self.words, self.counts + new_counts, self._idf)

    def match_topics(self, earlier_model: Self) -> dict[int, int]:
        # A warm start keeps the index of each topic that it continues.
        earlier_counts = earlier_model._reindex_counts(self.words, self.counts.shape[0])
        cosines = (l2_normalize_rows(self.counts) * l2_normalize_rows(earlier_counts)).sum(1)
        return {index: index for index in np.flatnonzero(cosines >= MIN_MATCH_COSINE).tolist()}

    def get_top_words(self, word_count: int) -> list[list[str]]:
        relevances = self.counts.copy()
        relevances.data /= ((self.counts.sum(0) + 1) ** RELEVANCE_EXPONENT)[relevances.indices]
        top_relevances = select_largest_entries(relevances, word_count)
        top_relevances.data[top_relevances.data <= MIN_RELEVANCE] = 0
        top_relevances.eliminate_zeros()
        words = [self.words[index] for index in top_relevances.indices]
        return [words[start:stop] for start, stop in pairwise(top_relevances.indptr)]

    def infer_document_topics(self, documents: Sequence[Words]) -> DocumentTopics:
        count_matrix = self._word_index.build_count_matrix(documents)
        posteriors = self._iter_posteriors(count_matrix, self._find_candidates(count_matrix))
        chunks = [posterior.documents for posterior in posteriors]
        return DocumentTopics(*map(np.concatenate, zip(*chunks, strict=True)))

    def _reindex_counts(self, words: Words, topic_count: int) -> csr_array:
        """Return `counts` as [topic_count, len(words)]. The counts of additional topics and words are zero."""
        counts = self.counts.copy()
        counts.resize(topic_count, len(self.words) + 1)  # the index -1 selects the added column of zeros
        return counts[:, self._word_index.find_indices(words)]

    @cached_property
    def _centroid_index(self) -> CentroidIndex:
        return CentroidIndex(compute_tfidf(self.counts, self._idf))

    def _find_candidates(self, count_matrix: csr_array) -> np.ndarray:
        """Return the indices of the topics nearest to each document [documents, CANDIDATE_COUNT], padded with -1."""
        return self._centroid_index.find_nearest(compute_tfidf(count_matrix, self._idf), CANDIDATE_COUNT)[0]

    @cached_property
    def _weight_table(self) -> tuple[np.ndarray, np.ndarray]:
        """The sorted keys topic * words + word of the stored counts, and exp(E[log p(word | topic)]) of each.

        A final sentinel key is larger than any other.
        """
        from scipy.special import digamma

        topic_count, word_count = self.counts.shape
        topic_indices = np.arange(topic_count).repeat(np.diff(self.counts.indptr))
        log_totals = digamma(self.counts.sum(1) + WORD_PRIOR * word_count)
        weights = np.exp(digamma(self.counts.data + WORD_PRIOR) - log_totals[topic_indices])
        keys = topic_indices * word_count + self.counts.indices
        return np.append(keys, topic_count * word_count), np.append(weights, np.float32(0))

    @cached_property
    def _background_weights(self) -> np.ndarray:
        """The weight [words] of each word in the topics that are not candidates: its probability in the mean topic."""
        mean_counts = self.counts.mean(0) + WORD_PRIOR
        return mean_counts / mean_counts.sum()

    def _count_words(self, count_matrix: csr_array, candidates: np.ndarray) -> csr_array:
        """Return the expected counts [topics, words] of the documents in `count_matrix`."""
        from scipy.sparse import csr_array

        statistics = (posterior.statistics for posterior in self._iter_posteriors(count_matrix, candidates))
        counts, topic_indices, word_indices = map(np.concatenate, zip(*statistics, strict=True))
        return csr_array((counts, (topic_indices, word_indices)), self.counts.shape)

    def _iter_posteriors(self, count_matrix: csr_array, candidates: np.ndarray) -> Iterator[_Posterior]:
        """Run the E-step on chunks of `count_matrix` that fit the CPU cache."""
        document_count = count_matrix.shape[0]
        chunk_rows = 1 + document_count * TARGET_CHUNK_NONZEROS // max(1, count_matrix.nnz)
        for start in range(0, document_count, chunk_rows):
            rows = slice(start, start + chunk_rows)
            yield self._run_e_step(count_matrix[rows], candidates[rows])

    def _run_e_step(self, count_matrix: csr_array, candidates: np.ndarray) -> _Posterior:
        """Distribute the words of each document over its `candidates` [documents, CANDIDATE_COUNT].

        One more column stands for all other topics, so a word that no candidate has is counted in none of them.
        """
        from scipy.sparse import csr_array

        row_lengths = np.diff(count_matrix.indptr)
        cell_topics = candidates.repeat(row_lengths, 0)
        keys, weights = self._weight_table
        cell_keys = cell_topics.T * len(self.words) + count_matrix.indices
        positions = keys.searchsorted(cell_keys)
        candidate_weights = np.where(keys[positions] == cell_keys, weights[positions], 0)
        word_weights = np.column_stack([*candidate_weights, self._background_weights[count_matrix.indices]])

        # One column for each non-zero count, so that a product with it sums the cells of each document.
        cell_count = count_matrix.nnz
        count_ratios = csr_array(
            (count_matrix.data, np.arange(cell_count), count_matrix.indptr), (len(candidates), cell_count)
        )
        posteriors = np.ones((len(candidates), CANDIDATE_COUNT + 1), np.float32)
        for _ in range(UPDATE_ITERATIONS):
            topic_weights = compute_dirichlet_weights(posteriors, axis=1)
            cell_topic_weights = topic_weights.repeat(row_lengths, 0)
            count_ratios.data = count_matrix.data / np.einsum("nk,nk->n", cell_topic_weights, word_weights)
            posteriors = DOCUMENT_PRIOR + topic_weights * (count_ratios @ word_weights)

        cell_counts = (cell_topic_weights * word_weights)[:, :-1] * count_ratios.data[:, None]
        cells, columns = np.nonzero(cell_counts >= MIN_STORED_COUNT)
        topic_indices = cell_topics[cells, columns].astype(np.int32)
        return _Posterior(
            DocumentTopics(candidates, posteriors[:, :-1] - DOCUMENT_PRIOR, count_matrix.sum(1)),
            (cell_counts[cells, columns], topic_indices, count_matrix.indices[cells]),
        )
