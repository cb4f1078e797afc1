"""Infers paragraph vectors with NumPy."""

from collections.abc import Sequence

import numpy as np

from content_models.model_directory import ModelDirectory
from content_models.text.word_counts import WordIndex, Words

DOCUMENT_PENALTY = 30.0
"""The weight of half the squared norm of a document's vector, against the summed loss of its features.

With a weight near 1, the vector memorises the document's features, and is as close to an unrelated one as to the rest.
"""
INFERENCE_ITERATIONS = 10


def extract_features(words: Words) -> list[str]:
    """Return `words`, and the characters of those that are not ASCII, which give an unseen Chinese word a vector."""
    return [*words, *(character for word in words if not word.isascii() for character in word)]


class Doc2Vec:
    """Serves the output vectors of a trained `DistributedBagOfWords`."""

    def __init__(self, model_directory: ModelDirectory) -> None:
        arrays = model_directory.load_arrays()
        self._feature_index = WordIndex(model_directory.config["features"])
        self._feature_vectors = arrays["feature_vectors"].astype(np.float32)
        self._noise_vectors = self._feature_vectors[arrays["noise_indices"]]

    def infer_document_vector(self, words: Words) -> np.ndarray:
        """Return the vector [width] that minimises the training loss of a document with `words`. The loss is convex."""
        from scipy.optimize import minimize
        from scipy.special import logsumexp

        count_matrix = self._feature_index.build_count_matrix([extract_features(words)]).sqrt()
        [vector_sum] = count_matrix @ self._feature_vectors
        total_count = count_matrix.sum()

        def compute_loss_and_gradient(vector: np.ndarray) -> tuple[float, np.ndarray]:
            logits = self._noise_vectors @ vector
            log_partition = logsumexp(logits)
            loss = total_count * log_partition - vector_sum @ vector + DOCUMENT_PENALTY / 2 * vector @ vector
            expected_vector = np.exp(logits - log_partition) @ self._noise_vectors
            return loss, total_count * expected_vector - vector_sum + DOCUMENT_PENALTY * vector

        options = {"maxiter": INFERENCE_ITERATIONS}
        initial_vector = np.zeros_like(vector_sum)
        return minimize(compute_loss_and_gradient, initial_vector, jac=True, method="L-BFGS-B", options=options).x

    def embed_phrases(self, phrases: Sequence[Words]) -> np.ndarray:
        """Return the mean of the vectors of each phrase's features [phrases, width]. Unknown features are ignored."""
        count_matrix = self._feature_index.build_count_matrix(list(map(extract_features, phrases)))
        return count_matrix @ self._feature_vectors / np.maximum(count_matrix.sum(1), 1)[:, None]
