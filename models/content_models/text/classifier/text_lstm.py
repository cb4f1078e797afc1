"""The network of the `lstm` classifier."""

from typing import Any

import torch
from torch import Tensor, nn

from content_models.layers import BiLstm
from content_models.text.classifier.token_embedding import TwoChannelEmbedding

OUTPUT_DROPOUT = 0.5


class TextLstm(nn.Module):
    """A BiLSTM with max pooling (Conneau et al., 2017), which converges faster than one that uses its last state.

    token_vectors [batch, tokens, width]; embedding_indices and mask [batch, tokens] -> logits [batch, classes].

    Unlike in the paper, the mean over the tokens is concatenated to the maximum.
    """

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        self.inputs = TwoChannelEmbedding(config)
        hidden_size = self.inputs.hidden_size
        self.lstm = BiLstm(hidden_size, 2 * hidden_size)
        self.out = nn.Sequential(nn.Dropout(OUTPUT_DROPOUT), nn.Linear(4 * hidden_size, len(config["classes"])))

    def forward(self, token_vectors: Tensor, embedding_indices: Tensor, mask: Tensor) -> Tensor:
        states = self.lstm(self.inputs(token_vectors, embedding_indices, mask), mask)
        mask = mask[..., None]
        means = (states * mask).sum(1) / mask.sum(1).clamp(min=1)
        maxima = ((states + 1) * mask).amax(1) - 1  # LSTM states exceed -1, so padding is never the maximum
        return self.out(torch.cat([maxima, means], dim=1))
