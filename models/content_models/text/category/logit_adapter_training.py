"""Fits a `LogitAdapter` to the corrected classes, and on anchor documents to the base model's own predictions.

The anchors implement learning without forgetting (Li and Hoiem, 2016). The loss is convex, and L-BFGS minimises it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse

from content_models.logits import log_softmax
from content_models.text.documents import Document, WordBagVectorizer, build_word_vocabulary, compute_document_vector

VECTOR_PRIOR_STD = 2.0
WORD_PRIOR_STD = 2.0
"""The standard deviations of the Gaussian priors on the weights. The features are scaled by them."""
ANCHOR_WEIGHT = 0.7
ANCHOR_FADE_COSINES = (0.6, 0.8)
"""An anchor's weight falls linearly to 0 over this range of its cosine with a corrected document."""
MAX_VOCABULARY_SIZE = 20_000
MASKED_LOGIT = -1e4
LBFGS_OPTIONS = {"maxiter": 150, "maxcor": 5, "ftol": 1e-6}


class ScoredDocuments(NamedTuple):
    """Documents with the base model's predictions."""

    documents: Sequence[Document]
    logits: np.ndarray
    """[documents, outputs]. The outputs are the first-level classes, and then the leaves."""


def fit_logit_adapter(
    corrected: ScoredDocuments,
    labels: np.ndarray,
    label_weights: np.ndarray,
    anchors: ScoredDocuments,
    parent_matrix: np.ndarray,
    output_matrix: np.ndarray,
) -> tuple[list[str], dict[str, np.ndarray]]:
    """Return the vocabulary and the arrays of a `LogitAdapter`.

    `labels` [corrected, 2] has each corrected document's first-level index, and its leaf index or -1.
    `label_weights` [corrected] has their weights in the loss.
    `parent_matrix` is [leaves, first_levels], and `output_matrix` [adapted_classes, outputs].
    """
    documents = [*corrected.documents, *anchors.documents]
    base_logits = np.vstack([corrected.logits, anchors.logits])
    corrected_passages = (passage for document in corrected.documents for passage, _ in document)
    vocabulary = build_word_vocabulary(corrected_passages, MAX_VOCABULARY_SIZE)
    word_features = WORD_PRIOR_STD * _build_word_matrix(documents, vocabulary)
    vector_features = VECTOR_PRIOR_STD * np.array([compute_document_vector(document) for document in documents])
    width = vector_features.shape[1]
    leaf_count, first_level_count = parent_matrix.shape
    class_count = len(output_matrix)

    first_level_targets = np.exp(log_softmax(base_logits[:, :first_level_count]))
    sample_weights = _compute_sample_weights(first_level_targets, labels[:, 0], vector_features)
    sample_weights[: len(labels), 0] *= label_weights
    first_level_targets[: len(labels)] = np.eye(first_level_count)[labels[:, 0]]
    # A leaf competes only with the other leaves of the target first-level class.
    leaf_mask = np.where(parent_matrix.T[first_level_targets.argmax(1)] > 0, 0, MASKED_LOGIT)
    leaf_targets = np.exp(log_softmax(base_logits[:, first_level_count:] + leaf_mask))
    rows_with_leaf = np.flatnonzero(labels[:, 1] >= 0)
    leaf_targets[rows_with_leaf] = np.eye(leaf_count)[labels[rows_with_leaf, 1]]
    weighted_targets = sample_weights * np.hstack([first_level_targets, leaf_targets])

    def compute_loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        weights = parameters.reshape(-1, class_count).astype(np.float32)
        logits = base_logits + (vector_features @ weights[:width] + word_features @ weights[width:]) @ output_matrix
        log_probabilities = np.hstack(
            [log_softmax(logits[:, :first_level_count]), log_softmax(logits[:, first_level_count:] + leaf_mask)]
        )
        loss = parameters @ parameters / 2 - (weighted_targets * log_probabilities).sum()
        output_errors = sample_weights * np.exp(log_probabilities) - weighted_targets
        class_errors = (output_errors @ output_matrix.T).astype(np.float32)
        gradient = parameters + np.vstack([vector_features.T @ class_errors, word_features.T @ class_errors]).ravel()
        return loss, gradient

    initial_parameters = np.zeros((width + word_features.shape[1]) * class_count)
    solution = optimize.minimize(
        compute_loss_and_gradient, initial_parameters, jac=True, method="L-BFGS-B", options=LBFGS_OPTIONS
    )
    weights = solution.x.reshape(-1, class_count)
    return vocabulary, {"deep": VECTOR_PRIOR_STD * weights[:width], "wide": WORD_PRIOR_STD * weights[width:]}


def _build_word_matrix(documents: Sequence[Document], vocabulary: Sequence[str]) -> sparse.csr_array:
    """Return the word bags of `documents` as a sparse matrix [documents, vocabulary + 1]."""
    vectorizer = WordBagVectorizer(vocabulary)
    bags = [vectorizer(document) for document in documents]
    word_weights = np.concatenate([bag.weights for bag in bags])
    word_ids = np.concatenate([bag.ids for bag in bags])
    row_starts = np.cumsum([0, *(len(bag.ids) for bag in bags)])
    return sparse.csr_array((word_weights, word_ids, row_starts), shape=(len(bags), len(vocabulary) + 1))


def _compute_sample_weights(
    base_probabilities: np.ndarray, first_level_labels: np.ndarray, vector_features: np.ndarray
) -> np.ndarray:
    """Return each document's weight in the loss [documents, 1]. The corrected ones come first, and weigh 1."""
    corrected_count = len(first_level_labels)
    # If most corrections go to one class, the anchors weigh more, or the adapter would predict that class everywhere.
    anchor_weight = ANCHOR_WEIGHT * np.bincount(first_level_labels).max() / corrected_count
    # An anchor's weight grows with the base model's confidence.
    weights = anchor_weight * base_probabilities.max(1, keepdims=True) ** 2

    # An anchor is discounted if it resembles a document that an editor moved out of the anchor's predicted class.
    predictions = base_probabilities.argmax(1)
    moved_indices = np.flatnonzero(predictions[:corrected_count] != first_level_labels)
    cosines = vector_features @ vector_features[moved_indices].T / VECTOR_PRIOR_STD**2
    has_same_prediction = predictions[:, None] == predictions[moved_indices]
    max_cosines = np.where(has_same_prediction, cosines, 0).max(1, initial=0, keepdims=True)
    weights *= np.interp(max_cosines, ANCHOR_FADE_COSINES, (1, 0))
    weights[:corrected_count] = 1
    return weights
