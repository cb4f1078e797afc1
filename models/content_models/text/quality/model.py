"""Serves the quality heads. Each is a linear multiple-instance classifier over the segments of a document.

A head gives every segment an evidence logit and a context logit. The document's logit is the greatest evidence plus a
blend of the mean and the least context. So one advertising paragraph is enough for a high score, and the rest of a
police warning can outweigh the scam that it quotes.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from content_models.model_directory import ModelDirectory
from content_models.text.quality.features import SegmentFeatures, extract_features
from content_models.text.quality.segments import SegmentedDocument

HEADLINE_SCORES = ("clickbait",)
"""The heads that read only the first segment of a document."""
LEAST_CONTEXT_SHARE = 0.5
"""The weight of the least context logit, against the mean. A long article dilutes a warning in the mean alone."""
HEADLINE_EXTRA_TOKENS = 16
"""In the mean context, a segment's weight is its token count, and the first segment's is this much more."""


class QualityHead(NamedTuple):
    """The parameters of one score. The last axis of the weights is (evidence, context)."""

    dense_weights: np.ndarray
    """[dense_width, 2]"""
    ngram_weights: np.ndarray
    """[BUCKET_COUNT, 2]"""
    bias: np.ndarray
    """[1]"""


class DocumentLayout(NamedTuple):
    """How the concatenated segments of a batch form its documents."""

    starts: np.ndarray
    """The index of each document's first segment."""
    document_indices: np.ndarray
    """[segments]"""
    context_weights: np.ndarray
    """They sum to 1 in each document [segments]."""


class QualityPrediction(NamedTuple):
    """The outputs of all heads, each [documents, heads]."""

    logits: np.ndarray
    evidence_indices: np.ndarray
    """The index, within its document, of the segment with the greatest evidence."""


def build_layout(documents: Sequence[SegmentedDocument]) -> DocumentLayout:
    """Return the layout of `documents`, none of which may be empty."""
    segment_counts = np.array([len(document) for document in documents])
    starts = np.cumsum(segment_counts) - segment_counts
    document_indices = np.repeat(np.arange(len(documents)), segment_counts)
    weights = np.array([segment.token_count for document in documents for segment in document], np.float32)
    weights[starts] += HEADLINE_EXTRA_TOKENS
    return DocumentLayout(starts, document_indices, weights / np.add.reduceat(weights, starts)[document_indices])


def _find_greatest(values: np.ndarray, layout: DocumentLayout) -> np.ndarray:
    """Return the index of each document's greatest segment in `values` [segments, heads], as [documents, heads]."""
    is_greatest = values == np.maximum.reduceat(values, layout.starts)[layout.document_indices]
    return np.maximum.reduceat(is_greatest * np.arange(len(values))[:, None], layout.starts)


def compute_pooling_weights(segment_logits: np.ndarray, layout: DocumentLayout) -> np.ndarray:
    """Return the weight of each of `segment_logits` [segments, heads, 2] in the logit of its document."""
    head_indices = np.arange(segment_logits.shape[1])
    weights = np.zeros_like(segment_logits)
    weights[_find_greatest(segment_logits[..., 0], layout), head_indices, 0] = 1
    weights[..., 1] = (1 - LEAST_CONTEXT_SHARE) * layout.context_weights[:, None]
    weights[_find_greatest(-segment_logits[..., 1], layout), head_indices, 1] += LEAST_CONTEXT_SHARE
    return weights


def load_heads(model_directory: ModelDirectory) -> dict[str, QualityHead]:
    """Return the head of each score in `model_directory`."""
    arrays = model_directory.load_arrays()
    return {
        name: QualityHead(*(arrays[f"{name}.{field}"].astype(np.float32) for field in QualityHead._fields))
        for name in model_directory.config["scores"]
    }


def write_heads(heads: Mapping[str, QualityHead], config: Mapping[str, Any], output_directory: Path) -> ModelDirectory:
    """Write a model directory with `heads` and `config`."""
    arrays = {f"{name}.{field}": array for name, head in heads.items() for field, array in head._asdict().items()}
    return ModelDirectory.write(output_directory, {**config, "scores": list(heads)}, arrays)


class QualityScorer:
    """Applies several heads to a batch at once. It is thread-safe."""

    def __init__(self, heads: Mapping[str, QualityHead]) -> None:
        self.score_names = list(heads)
        self._dense_weights = np.hstack([head.dense_weights for head in heads.values()])
        self._ngram_weights = np.hstack([head.ngram_weights for head in heads.values()])
        self._biases = np.hstack([head.bias for head in heads.values()])
        self._reads_headline = np.isin(self.score_names, HEADLINE_SCORES)

    def compute_segment_logits(self, features: SegmentFeatures) -> np.ndarray:
        """Return the evidence and the context logit of each segment [segments, heads, 2]."""
        ngram_sums = np.add.reduceat(self._ngram_weights.take(features.bucket_ids, axis=0), features.offsets[:-1])
        logits = features.dense @ self._dense_weights + ngram_sums * features.ngram_values[:, None]
        return logits.reshape(len(logits), -1, 2)

    def predict_documents(self, documents: Sequence[SegmentedDocument]) -> QualityPrediction:
        """Score `documents`, of which there must be at least one, with the heads in the order of `score_names`."""
        features = extract_features([segment for document in documents for segment in document])
        segment_logits = self.compute_segment_logits(features)
        layout = build_layout(documents)
        weights = compute_pooling_weights(segment_logits, layout)
        weights[:, self._reads_headline] = 0
        weights[np.ix_(layout.starts, self._reads_headline)] = 1
        logits = np.add.reduceat((weights * segment_logits).sum(axis=-1), layout.starts) + self._biases
        return QualityPrediction(logits, _find_greatest(weights[..., 0], layout) - layout.starts[:, None])
