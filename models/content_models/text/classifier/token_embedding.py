"""The input layer of the sequence classifiers."""

from typing import Any

from torch import Tensor, nn

from content_models.layers import drop_channels

TOKEN_DROPOUT = 0.1
CHANNEL_DROPOUT = 0.1
EMBEDDING_CONFIG = {"hidden_size": 96, "static_scale": 0.5, "learned_scale": 4.0}
"""The config entries of a new model. A scale multiplies a channel's learning rate, which a rare token needs higher."""
_RELEASED_EMBEDDING_CONFIG = {"hidden_size": 192, "static_scale": 1.0, "learned_scale": 1.0}
"""The values of a model from release 49a7e3a, whose config lacks these keys."""


class TwoChannelEmbedding(nn.Module):
    """The static and non-static channels of Kim (2014): a projected pretrained vector, and a learned embedding.

    token_vectors [batch, tokens, width]; embedding_indices and mask [batch, tokens]
    -> [batch, tokens, hidden_size], zero at padding.

    Unlike in the paper, the two channels are added, and the learned one starts at zero.
    """

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        config = _RELEASED_EMBEDDING_CONFIG | config
        self.hidden_size: int = config["hidden_size"]
        self._static_scale = config["static_scale"]
        self._learned_scale = config["learned_scale"]
        self.static = nn.Linear(config["width"], self.hidden_size)
        self.learned = nn.Embedding(len(config["tokens"]) + 1, self.hidden_size)
        nn.init.zeros_(self.learned.weight)

    def forward(self, token_vectors: Tensor, embedding_indices: Tensor, mask: Tensor) -> Tensor:
        static_embeddings = self._static_scale * self.static(token_vectors.float())
        embeddings = static_embeddings + self._learned_scale * self.learned(embedding_indices)
        token_weights = nn.functional.dropout(mask, TOKEN_DROPOUT, self.training)
        return drop_channels(embeddings * token_weights[..., None], CHANNEL_DROPOUT, self.training)
