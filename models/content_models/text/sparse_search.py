"""Approximate nearest-neighbour search and spherical k-means on sparse rows, at a cost that is linear in the rows."""

from typing import TYPE_CHECKING

import numpy as np

from content_models.text.word_counts import compute_tfidf

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MAX_POSTING_LENGTH = 64
"""A word retrieves only this many centroids: those in which it has the highest weight."""
MAX_QUERY_WORDS = 48
"""A query is searched by this many words: those with the highest weight."""
SEARCH_CHUNK_ROWS = 512
KMEANS_ITERATIONS = 4
MIN_CLUSTER_SIZE = 2
"""A centroid with fewer documents is seeded again."""


def select_largest_entries(matrix: csr_array, entry_count: int) -> csr_array:
    """Return `matrix` with only the `entry_count` largest stored values of each row, in descending order.

    The stored values must be non-negative float32.
    """
    from scipy.sparse import csr_array

    row_lengths = np.diff(matrix.indptr)
    # The bits of non-negative floats sort as their values do, so one integer key sorts by row and then by value.
    sort_keys = (np.arange(len(row_lengths)) << 32).repeat(row_lengths) - matrix.data.view(np.int32)
    ranks = np.arange(matrix.nnz) - matrix.indptr[:-1].repeat(row_lengths)
    positions = sort_keys.argsort()[ranks < entry_count]
    row_offsets = np.cumulative_sum(np.minimum(row_lengths, entry_count), include_initial=True)
    return csr_array((matrix.data[positions], matrix.indices[positions], row_offsets), matrix.shape)


class CentroidIndex:
    """An inverted index of `centroids` [centroids, words], with posting lists truncated to MAX_POSTING_LENGTH."""

    def __init__(self, centroids: csr_array) -> None:
        self._postings = select_largest_entries(centroids.T.tocsr(), MAX_POSTING_LENGTH)

    def find_nearest(self, queries: csr_array, neighbour_count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices and the inner products [queries, neighbour_count] of the nearest centroids, best first.

        A query that shares a word with fewer centroids is padded with the index -1 and the product 0.
        """
        indices = np.full((queries.shape[0], neighbour_count), -1)
        products = np.zeros(indices.shape, np.float32)
        for start in range(0, queries.shape[0], SEARCH_CHUNK_ROWS):
            rows = slice(start, start + SEARCH_CHUNK_ROWS)
            truncated_queries = select_largest_entries(queries[rows], MAX_QUERY_WORDS)
            nearest = select_largest_entries(truncated_queries @ self._postings, neighbour_count)
            is_found = np.arange(neighbour_count) < np.diff(nearest.indptr)[:, None]
            indices[rows][is_found] = nearest.indices
            products[rows][is_found] = nearest.data
        return indices, products


def cluster_documents(count_matrix: csr_array, idf: np.ndarray, initial_counts: csr_array, seed: int) -> csr_array:
    """Return the word counts [clusters, words] of the k-means clusters of `count_matrix` [documents, words].

    A non-zero row of `initial_counts` [clusters, words] is a fixed centroid for as long as it has MIN_CLUSTER_SIZE
    documents. The other centroids are seeded with documents that are far from all centroids, as in k-means++.
    """
    from scipy.sparse import diags_array

    rng = np.random.default_rng(seed)
    tfidf = compute_tfidf(count_matrix, idf)
    shape = (initial_counts.shape[0], count_matrix.shape[0])
    has_words = np.diff(count_matrix.indptr) > 0
    is_fixed = np.diff(initial_counts.indptr) > 0
    counts = initial_counts
    for _ in range(KMEANS_ITERATIONS):
        assignments, cosines = CentroidIndex(compute_tfidf(counts, idf)).find_nearest(tfidf, 1)
        assignments = assignments[:, 0]
        is_small = np.bincount(assignments[assignments >= 0], minlength=shape[0]) < MIN_CLUSTER_SIZE
        is_fixed &= ~is_small
        # Sorting by exponential noise over a weight samples without replacement, in proportion to the weight.
        sampling_weights = (1.001 - cosines[:, 0]) ** 2 * has_words + 1e-12
        seed_indices = (rng.exponential(size=shape[1]) / sampling_weights).argsort()[: is_small.sum()]
        assignments[is_small[assignments]] = -1
        assignments[seed_indices] = np.flatnonzero(is_small)[: len(seed_indices)]
        cluster_counts = _build_memberships(assignments, shape) @ count_matrix
        counts = diags_array(is_fixed, dtype=np.float32) @ initial_counts
        counts = (counts + diags_array(~is_fixed, dtype=np.float32) @ cluster_counts).tocsr()
    return cluster_counts


def _build_memberships(assignments: np.ndarray, shape: tuple[int, int]) -> csr_array:
    """Return the one-hot matrix [clusters, documents] of `assignments` [documents], in which -1 is no cluster."""
    from scipy.sparse import csr_array

    document_indices = np.flatnonzero(assignments >= 0)
    ones = np.ones(len(document_indices), np.float32)
    return csr_array((ones, (assignments[document_indices], document_indices)), shape)
