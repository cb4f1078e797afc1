"""Fits one quality head by penalised logistic regression, with L-BFGS."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import csr_array
from scipy.special import expit

from content_models.text.quality.features import BUCKET_COUNT, SegmentFeatures, extract_features
from content_models.text.quality.model import (
    HEADLINE_SCORES,
    QualityHead,
    QualityScorer,
    build_layout,
    compute_pooling_weights,
)
from content_models.text.quality.segments import SegmentedDocument

MAX_ITERATIONS = 100
MIN_SEGMENT_FREQUENCY = 2
"""A bucket that occurs in fewer training segments keeps its initial weights."""
MIN_FEATURE_DEVIATION = 0.05
"""The least standard deviation that a dense feature is divided by."""
BIAS_SCALE = 0.1
"""The bias is optimised in units of this size, which gives its gradient about the magnitude of the others."""


class QualityExample(NamedTuple):
    """A document and its label for one score."""

    document: SegmentedDocument
    target: float
    """From 0 to 1."""
    weight: float = 1


class WeightPrior(NamedTuple):
    """The standard deviations of the Gaussian prior on the change of each weight."""

    dense: float = 0.04
    """For a standardised feature."""
    ngram: float = 0.5
    """It is multiplied by the n-gram's inverse document frequency."""


def _build_ngram_matrix(features: SegmentFeatures, prior_deviation: float) -> tuple[csr_array, np.ndarray, np.ndarray]:
    """Return the scaled matrix [segments, frequent buckets], the ids of those buckets, and their scales."""
    segment_count = len(features.dense)
    frequencies = np.bincount(features.bucket_ids, minlength=BUCKET_COUNT)
    scales = (prior_deviation * (1 + np.log((1 + segment_count) / (1 + frequencies)))).astype(np.float32)
    values = np.repeat(features.ngram_values, np.diff(features.offsets)) * scales[features.bucket_ids]
    matrix = csr_array((values, features.bucket_ids, features.offsets), shape=(segment_count, BUCKET_COUNT))
    frequent_ids = np.flatnonzero(frequencies >= MIN_SEGMENT_FREQUENCY)
    return matrix[:, frequent_ids], frequent_ids, scales[frequent_ids, None]


def fit_head(
    score_name: str, examples: Sequence[QualityExample], prior: WeightPrior, initial_head: QualityHead | None = None
) -> QualityHead:
    """Fit the head of `score_name`. The prior is centred on `initial_head`, so a few `examples` only adjust it."""
    documents = [example.document[:1] if score_name in HEADLINE_SCORES else example.document for example in examples]
    targets = np.array([example.target for example in examples])
    example_weights = np.array([example.weight for example in examples])
    layout = build_layout(documents)
    # A segment that several documents share has one row of features.
    segments = [segment for document in documents for segment in document]
    _, first_indices, row_indices = np.unique(list(map(id, segments)), return_index=True, return_inverse=True)
    features = extract_features([segments[index] for index in first_indices])
    row_count, dense_width = features.dense.shape

    head = initial_head or QualityHead(np.zeros((dense_width, 2)), np.zeros((BUCKET_COUNT, 2)), np.zeros(1))
    initial_logits = QualityScorer({score_name: head}).compute_segment_logits(features)[:, 0]
    dense_means = features.dense.mean(axis=0)
    dense_scales = prior.dense / np.maximum(features.dense.std(axis=0), MIN_FEATURE_DEVIATION)
    dense_matrix = (features.dense - dense_means) * dense_scales
    ngram_matrix, bucket_ids, ngram_scales = _build_ngram_matrix(features, prior.ngram)

    def compute_loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the loss and its gradient. `parameters` are the bias, the evidence weights and the context weights."""
        weights = parameters[1:].reshape(2, -1).astype(np.float32)
        changes = [dense_matrix @ column[:dense_width] + ngram_matrix @ column[dense_width:] for column in weights]
        segment_logits = (initial_logits + np.stack(changes, axis=1))[row_indices]
        pooling_weights = compute_pooling_weights(segment_logits[:, None], layout)[:, 0]
        pooled_logits = np.add.reduceat((pooling_weights * segment_logits).sum(axis=1), layout.starts)
        logits = pooled_logits + head.bias + BIAS_SCALE * parameters[0]
        loss = example_weights @ (np.logaddexp(0, logits) - targets * logits) + parameters[1:] @ parameters[1:] / 2

        errors = example_weights * (expit(logits) - targets)
        gradients = []
        for segment_errors in pooling_weights.T * errors[layout.document_indices]:
            row_errors = np.bincount(row_indices, segment_errors, row_count).astype(np.float32)
            gradients += [row_errors @ dense_matrix, row_errors @ ngram_matrix]
        return loss, np.append(BIAS_SCALE * errors.sum(), np.concatenate(gradients) + parameters[1:])

    initial_parameters = np.zeros(1 + 2 * (dense_width + len(bucket_ids)))
    options = {"maxiter": MAX_ITERATIONS, "maxcor": 5, "ftol": 1e-5}
    parameters = minimize(compute_loss, initial_parameters, jac=True, method="L-BFGS-B", options=options).x

    weight_changes = parameters[1:].reshape(2, -1).T
    dense_changes = weight_changes[:dense_width] * dense_scales[:, None]
    ngram_weights = head.ngram_weights.astype(np.float32)
    ngram_weights[bucket_ids] += weight_changes[dense_width:] * ngram_scales
    bias = head.bias + BIAS_SCALE * parameters[0] - (dense_means @ dense_changes).sum()
    return QualityHead((head.dense_weights + dense_changes).astype(np.float32), ngram_weights, bias.astype(np.float32))
