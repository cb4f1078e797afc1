"""The network of the `textcnn` classifier."""

from typing import Any

import torch
from torch import Tensor, nn

from content_models.text.classifier.token_embedding import TwoChannelEmbedding

KERNEL_SIZES = (1, 2, 3)
OUTPUT_DROPOUT = 0.5


class TextCnn(nn.Module):
    """TextCNN (Kim, 2014): convolutions of several kernel sizes, each max-pooled over the tokens.

    token_vectors [batch, tokens, width]; embedding_indices and mask [batch, tokens] -> logits [batch, classes].

    The kernel sizes are 1 to 3, where the paper has 3 to 5.
    """

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        self.inputs = TwoChannelEmbedding(config)
        hidden_size = self.inputs.hidden_size
        self.filters = nn.ModuleList(nn.Conv1d(hidden_size, hidden_size, kernel_size) for kernel_size in KERNEL_SIZES)
        output_layer = nn.Linear(len(KERNEL_SIZES) * hidden_size, len(config["classes"]))
        self.out = nn.Sequential(nn.Dropout(OUTPUT_DROPOUT), output_layer)

    def forward(self, token_vectors: Tensor, embedding_indices: Tensor, mask: Tensor) -> Tensor:
        embeddings = self.inputs(token_vectors, embedding_indices, mask).transpose(1, 2)
        pooled_features = []
        for kernel_size, convolution in zip(KERNEL_SIZES, self.filters, strict=True):
            feature_maps = convolution(nn.functional.pad(embeddings, (0, kernel_size - 1)))
            pooled_features.append((feature_maps.relu() * mask[:, None]).amax(2))
        return self.out(torch.cat(pooled_features, dim=1))
