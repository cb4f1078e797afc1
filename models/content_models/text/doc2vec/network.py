"""The doc2vec network."""

import math

import torch
from torch import Tensor, nn

from content_models.text.doc2vec.model import DOCUMENT_PENALTY

INITIAL_STD = 0.01


class DistributedBagOfWords(nn.Module):
    """PV-DBOW (Le and Mikolov, 2014): each training document has a vector that predicts the document's features.

    documents [batch]; features and counts [non-zeros], with offsets [batch + 1], the rows of a sparse matrix;
    noise [samples] -> the loss of each document [batch].

    The paper has a hierarchical softmax. Here p(feature | document) is proportional to the feature's frequency times
    the exponential of their inner product, which therefore approximates their pointwise mutual information. `noise`
    has features that are sampled by frequency, and estimates the partition function.
    """

    def __init__(self, document_count: int, feature_count: int, width: int) -> None:
        super().__init__()
        self.document_vectors = nn.Parameter(INITIAL_STD * torch.randn(document_count, width))
        self.feature_vectors = nn.Parameter(INITIAL_STD * torch.randn(feature_count, width))

    def forward(self, documents: Tensor, features: Tensor, counts: Tensor, offsets: Tensor, noise: Tensor) -> Tensor:
        vectors = self.document_vectors.index_select(0, documents)
        vector_sums = nn.functional.embedding_bag(
            features, self.feature_vectors, offsets, mode="sum", per_sample_weights=counts, include_last_offset=True
        )
        total_counts = torch.segment_reduce(counts, "sum", offsets=offsets)
        noise_logits = vectors @ self.feature_vectors.index_select(0, noise).T
        log_partitions = noise_logits.logsumexp(1) - math.log(len(noise))
        penalties = DOCUMENT_PENALTY / 2 * vectors.square().sum(1)
        return total_counts * log_partitions - (vectors * vector_sums).sum(1) + penalties
