"""Latent Dirichlet allocation (Blei et al., 2003) by batch variational inference on sparse count matrices."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from content_models.text.word_counts import WordIndex, Words, build_vocabulary, compute_idf, compute_tfidf
from content_models.vectors import l2_normalize

if TYPE_CHECKING:
    from scipy.sparse import csr_array

DOCUMENT_PRIOR = 0.1
"""The Dirichlet prior on a document's topics (alpha)."""
WORD_PRIOR = 0.05
"""The Dirichlet prior on a topic's words (eta)."""

MAX_VOCABULARY_SIZE = 30_000

KMEANS_TRIAL_COUNT = 6
"""The documents that greedy k-means++ samples for each centroid."""
KMEANS_ITERATIONS = 8

# The iterations of the E-step. During a fit, it continues from the previous pass, so it needs few.
FIT_ITERATIONS = 2
WARM_START_ITERATIONS = 3
UPDATE_ITERATIONS = 10
INFERENCE_ITERATIONS = 20

MIN_RELATIVE_TOPIC_SIZE = 0.1
"""A warm start drops a topic whose word count in the new documents is below this fraction of the mean."""
MIN_MATCH_COSINE = 0.5
RELEVANCE_EXPONENT = 0.4
"""The exponent of a word's corpus count in its relevance: 1 - lambda in Sievert and Shirley."""
MIN_RELEVANCE = 0.2

MIN_CHUNK_ROWS = 256
TARGET_CHUNK_CELLS = 2**17
"""The non-zero counts of a chunk times the topics."""


class DocumentTopics(NamedTuple):
    """The topics that each of several documents may have. A document's other topics have none of its words."""

    topic_indices: np.ndarray
    """[documents, candidates]"""
    word_counts: np.ndarray
    """[documents, candidates]: the expected number of the document's words that come from each topic."""
    total_word_counts: np.ndarray
    """[documents]: the number of the document's words that are in the vocabulary."""


class BaseTopicModel(ABC):
    """An LDA model over the vocabulary `words`."""

    def __init__(self, words: Words) -> None:
        self.words = words
        self._word_index = WordIndex(words)

    @classmethod
    @abstractmethod
    def from_arrays(cls, words: Words, arrays: Mapping[str, np.ndarray]) -> Self:
        """Return the model for which `to_arrays` returned `arrays`."""

    @abstractmethod
    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the model's parameters, without `words`."""

    @classmethod
    @abstractmethod
    def fit(
        cls, documents: Sequence[Words], topic_count: int, pass_count: int, seed: int, warm_start: Self | None = None
    ) -> Self:
        """Fit `topic_count` topics in `pass_count` passes over `documents`.

        The topics of `warm_start` that `documents` still use are continued, and the others are initialised anew.
        """

    @abstractmethod
    def add_documents(self, documents: Sequence[Words]) -> Self:
        """Return a model that also counts `documents`, by streaming variational Bayes (Broderick et al., 2013).

        Words outside the vocabulary are ignored until the next `fit`.
        """

    @abstractmethod
    def match_topics(self, earlier_model: Self) -> dict[int, int]:
        """Map topic indices one-to-one to those of `earlier_model`, where the cosine is at least MIN_MATCH_COSINE.

        `earlier_model` is the `warm_start` of this model's fit.
        """

    @abstractmethod
    def get_top_words(self, word_count: int) -> list[list[str]]:
        """Return up to `word_count` words for each topic, by descending relevance (Sievert and Shirley, 2014).

        Relevance favours words that are rare in other topics.
        """

    @abstractmethod
    def infer_document_topics(self, documents: Sequence[Words]) -> DocumentTopics:
        """Return the topics of `documents`."""


class TopicModel(BaseTopicModel):
    """A dense LDA model. `counts` [words, topics] is the expected count of each of `words` in each topic."""

    def __init__(self, words: Words, counts: np.ndarray) -> None:
        super().__init__(words)
        self._set_counts(counts.astype(np.float32))

    @classmethod
    def from_arrays(cls, words: Words, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(words, arrays["counts"])

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {"counts": self.counts}

    @property
    def topic_count(self) -> int:
        return self.counts.shape[1]

    @classmethod
    def fit(
        cls, documents: Sequence[Words], topic_count: int, pass_count: int, seed: int, warm_start: Self | None = None
    ) -> Self:
        words = build_vocabulary(documents, MAX_VOCABULARY_SIZE)
        count_matrix = WordIndex(words).build_count_matrix(documents)
        retained_counts = np.zeros((len(words), 0), np.float32)
        if warm_start:
            retained_counts = warm_start.reindex_counts(words)
            posteriors, _ = cls(words, retained_counts)._run_e_step(count_matrix, WARM_START_ITERATIONS)
            topic_sizes = (posteriors - DOCUMENT_PRIOR).sum(0)
            is_used = topic_sizes >= MIN_RELATIVE_TOPIC_SIZE * topic_sizes.mean()
            retained_counts = retained_counts[:, is_used][:, :topic_count]

        model = cls(words, _initialize_counts(count_matrix, retained_counts, topic_count, seed))
        chunks = _split_rows(count_matrix, topic_count)
        chunk_posteriors: list[np.ndarray | None] = [None] * len(chunks)
        for _ in range(pass_count):
            statistics = np.zeros_like(model.counts)
            for chunk_index, chunk in enumerate(chunks):
                posteriors, count_ratios = model._run_e_step(chunk, FIT_ITERATIONS, chunk_posteriors[chunk_index])
                chunk_posteriors[chunk_index] = posteriors
                statistics += count_ratios.T @ compute_dirichlet_weights(posteriors, axis=1)
            model._set_counts(model._word_weights * statistics)
        return model

    def add_documents(self, documents: Sequence[Words]) -> Self:
        chunks = _split_rows(self._word_index.build_count_matrix(documents), self.topic_count)
        e_steps = (self._run_e_step(chunk, UPDATE_ITERATIONS) for chunk in chunks)
        statistics = sum(
            count_ratios.T @ compute_dirichlet_weights(posteriors, axis=1) for posteriors, count_ratios in e_steps
        )
        return type(self)(self.words, self.counts + self._word_weights * statistics)

    def reindex_counts(self, words: Words) -> np.ndarray:
        """Return `counts` with a row for each of `words`. The row of a word outside the vocabulary is zero."""
        counts_with_zero_row = np.pad(self.counts, ((0, 1), (0, 0)))
        return counts_with_zero_row[self._word_index.find_indices(words)]

    def match_topics(self, earlier_model: Self) -> dict[int, int]:
        from scipy.optimize import linear_sum_assignment

        earlier_norms = np.linalg.norm(earlier_model.counts, axis=0) + 1e-9
        cosines = l2_normalize(self.counts.T) @ (earlier_model.reindex_counts(self.words) / earlier_norms)
        assignments = zip(*linear_sum_assignment(cosines, maximize=True), strict=True)
        return {
            int(topic_index): int(earlier_index)
            for topic_index, earlier_index in assignments
            if cosines[topic_index, earlier_index] >= MIN_MATCH_COSINE
        }

    def get_top_words(self, word_count: int) -> list[list[str]]:
        relevances = self.counts / (self.counts.sum(1, keepdims=True) + 1) ** RELEVANCE_EXPONENT
        top_words = []
        for topic_relevances in relevances.T:
            top_indices = np.argsort(-topic_relevances, kind="stable")[:word_count]
            top_words.append([self.words[index] for index in top_indices if topic_relevances[index] > MIN_RELEVANCE])
        return top_words

    def infer_topic_distributions(self, documents: Sequence[Words]) -> np.ndarray:
        """Return each document's distribution over topics [documents, topics]."""
        posteriors = self.infer_topic_counts(documents) + DOCUMENT_PRIOR
        return posteriors / posteriors.sum(axis=1, keepdims=True)

    def infer_topic_counts(self, documents: Sequence[Words]) -> np.ndarray:
        """Return the expected number of each document's words that come from each topic [documents, topics]."""
        chunks = _split_rows(self._word_index.build_count_matrix(documents), self.topic_count)
        return np.concatenate([self._run_e_step(chunk, INFERENCE_ITERATIONS)[0] for chunk in chunks]) - DOCUMENT_PRIOR

    def infer_document_topics(self, documents: Sequence[Words]) -> DocumentTopics:
        word_counts = self.infer_topic_counts(documents)
        topic_indices = np.broadcast_to(np.arange(self.topic_count), word_counts.shape)
        return DocumentTopics(topic_indices, word_counts, word_counts.sum(1))

    def sum_word_distributions(self, words: Words) -> np.ndarray:
        """Return the sum of the topic distributions of those `words` that are in the vocabulary [topics]."""
        word_indices = self._word_index.find_indices(words)
        counts = self.counts[word_indices[word_indices >= 0]] + WORD_PRIOR
        return (counts / counts.sum(axis=1, keepdims=True)).sum(axis=0)

    def _set_counts(self, counts: np.ndarray) -> None:
        self.counts = counts
        self._word_weights = compute_dirichlet_weights(counts + WORD_PRIOR, axis=0)

    def _run_e_step(
        self, count_matrix: csr_array, iteration_count: int, posteriors: np.ndarray | None = None
    ) -> tuple[np.ndarray, csr_array]:
        """Return each document's Dirichlet parameters, and each count divided by its likelihood under them.

        `posteriors` [documents, topics] are the parameters to start from.
        """
        if posteriors is None:
            posteriors = np.ones((count_matrix.shape[0], self.topic_count), np.float32)
        count_ratios = count_matrix.copy()
        row_lengths = np.diff(count_matrix.indptr)
        cell_word_weights = self._word_weights[count_matrix.indices]
        for iteration in range(iteration_count + 1):
            topic_weights = compute_dirichlet_weights(posteriors, axis=1)
            likelihoods = np.einsum("nk,nk->n", topic_weights.repeat(row_lengths, 0), cell_word_weights)
            count_ratios.data = count_matrix.data / (likelihoods + 1e-30)
            if iteration < iteration_count:
                posteriors = DOCUMENT_PRIOR + topic_weights * (count_ratios @ self._word_weights)
        return posteriors, count_ratios


def compute_dirichlet_weights(parameters: np.ndarray, axis: int) -> np.ndarray:
    """Return exp(E[log p]) under the Dirichlet distributions whose `parameters` lie along `axis`."""
    from scipy.special import digamma

    return np.exp(digamma(parameters) - digamma(parameters.sum(axis=axis, keepdims=True)))


def _initialize_counts(count_matrix: csr_array, retained_counts: np.ndarray, topic_count: int, seed: int) -> np.ndarray:
    """Return initial counts [words, topic_count]: `retained_counts`, and then new topics from spherical k-means.

    The k-means runs on sparse TF-IDF rows, with the retained topics as fixed centroids. It takes a fraction of one
    pass, and saves the first dozen passes that inference would need from random counts.
    """
    from scipy.sparse import csr_array

    document_count = count_matrix.shape[0]
    retained_topic_count = retained_counts.shape[1]
    idf = compute_idf(count_matrix)
    tfidf = compute_tfidf(count_matrix, idf)

    rng = np.random.default_rng(seed)
    centroids = _seed_centroids(tfidf, l2_normalize(np.sqrt(retained_counts.T) * idf), topic_count, rng)
    for _ in range(KMEANS_ITERATIONS):
        tie_breakers = rng.random((document_count, topic_count), np.float32) * 1e-6
        assignments = (tfidf @ centroids.T + tie_breakers).argmax(1)
        coordinates = (assignments, np.arange(document_count))
        memberships = csr_array((np.ones(document_count, np.float32), coordinates), (topic_count, document_count))
        centroids[retained_topic_count:] = l2_normalize((memberships @ tfidf).toarray())[retained_topic_count:]
    counts = (memberships @ count_matrix).toarray().T
    counts[:, :retained_topic_count] = retained_counts
    # Smoothing lets a word move to a topic whose cluster did not have it.
    return counts + 0.1 * counts.mean(1, keepdims=True) + 0.3


def _seed_centroids(
    tfidf: csr_array, fixed_centroids: np.ndarray, centroid_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Extend `fixed_centroids` to `centroid_count` rows by greedy k-means++.

    Each step samples several rows of `tfidf`, and keeps the one that most raises the documents' best cosines.
    """
    centroids = list(fixed_centroids)
    best_cosines = (tfidf @ np.array(centroids, np.float32).reshape(-1, tfidf.shape[1]).T).max(1, initial=0)
    while len(centroids) < centroid_count:
        sampling_weights = (1.001 - best_cosines.astype(float)) ** 2  # positive even at a cosine of 1
        trial_indices = rng.choice(len(best_cosines), KMEANS_TRIAL_COUNT, p=sampling_weights / sampling_weights.sum())
        trial_rows = tfidf[trial_indices].toarray()
        trial_cosines = np.maximum(best_cosines[:, None], tfidf @ trial_rows.T)
        best_trial = int(np.sqrt(trial_cosines).sum(0).argmax())
        centroids.append(trial_rows[best_trial])
        best_cosines = trial_cosines[:, best_trial]
    return np.array(centroids, np.float32)


def _split_rows(count_matrix: csr_array, topic_count: int) -> list[csr_array]:
    """Split `count_matrix` into chunks that fit the CPU cache, but whose E-step costs more than adding their counts."""
    document_count, word_count = count_matrix.shape
    nonzeros_per_chunk = max(TARGET_CHUNK_CELLS // topic_count, word_count)
    chunk_rows = max(MIN_CHUNK_ROWS, document_count * nonzeros_per_chunk // max(1, count_matrix.nnz))
    return [count_matrix[start : start + chunk_rows] for start in range(0, document_count, chunk_rows)]
