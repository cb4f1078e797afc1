"""The shared encoder as it is trained: all windows of a step go through each linear layer in one product."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from transformers import BertModel

from content_models.model_names import SENTENCE_ENCODER
from content_models.text.encoder.config import EncoderConfig
from content_models.text.encoder.tokenization import WindowTokenizer
from content_models.training.loop import to_tensors

EMBEDDING_UPDATE_SCALE = 0.15
"""The word embeddings' learning rate, relative to the heads'."""


class PackedEncoder(nn.Module):
    """The transformer `student`, with a trainable update to the embeddings of `token_ids`.

    groups of windows -> for each group, states [windows, tokens, state layers, width], zero at padding, and the mask.

    Padding is added only for attention, within each group. On a CPU, a step takes about half as long as it does
    with one call of `student` for each group.
    """

    def __init__(self, student: BertModel, token_ids: Tensor) -> None:
        super().__init__()
        self.tokenizer = WindowTokenizer(EncoderConfig(SENTENCE_ENCODER))
        # `fit_network` gives `encoder_learning_rate` to the parameters under this attribute name.
        self.encoder = student
        words = student.get_input_embeddings().requires_grad_(False)
        self.row_indices = nn.Buffer(torch.zeros(words.num_embeddings, dtype=torch.int64))
        self.row_indices[token_ids] = torch.arange(1, len(token_ids) + 1)
        # Row 0 stays zero, for all other tokens.
        self.word_updates = nn.Embedding(len(token_ids) + 1, words.embedding_dim, padding_idx=0)
        nn.init.zeros_(self.word_updates.weight)

    def _embed_words(self, token_ids: Tensor) -> Tensor:
        updates = self.word_updates(self.row_indices[token_ids])
        return self.encoder.embeddings.word_embeddings(token_ids) + EMBEDDING_UPDATE_SCALE * updates

    def forward(self, groups: Sequence[Sequence[np.ndarray]]) -> list[tuple[Tensor, Tensor]]:
        padded_groups = [to_tensors(self.tokenizer.pad_windows(windows)) for windows in groups]
        masks = [mask > 0 for _, mask in padded_groups]
        token_ids = torch.cat([ids[mask > 0] for ids, mask in padded_groups])
        positions = torch.cat([mask.nonzero()[:, 1] for mask in masks])
        embeddings = self.encoder.embeddings
        states = self._embed_words(token_ids) + embeddings.position_embeddings(positions)
        states = embeddings.LayerNorm(states + embeddings.token_type_embeddings.weight[0])
        layer_states = []
        for layer in self.encoder.encoder.layer:
            states = layer.attention.output.dense(self._attend(layer.attention.self, states, masks)) + states
            states = layer.attention.output.LayerNorm(states)
            states = layer.output.LayerNorm(layer.output.dense(layer.intermediate(states)) + states)
            layer_states.append(states)
        stride = len(layer_states) // EncoderConfig.state_layer_count
        padded_states = _unpack(torch.stack(layer_states[stride - 1 :: stride], dim=1), masks)
        return list(zip(padded_states, masks, strict=True))

    def _attend(self, attention: nn.Module, states: Tensor, masks: Sequence[Tensor]) -> Tensor:
        """Return the outputs of the heads of `attention` for the packed `states` [tokens, width]."""
        projections = torch.stack([attention.query(states), attention.key(states), attention.value(states)], dim=1)
        projections = projections.unflatten(-1, (self.encoder.config.num_attention_heads, -1))
        outputs = []
        for group, mask in zip(_unpack(projections, masks), masks, strict=True):
            queries, keys, values = group.permute(2, 0, 3, 1, 4)
            scores = queries @ keys.mT / queries.shape[-1] ** 0.5
            weights = scores.masked_fill(~mask[:, None, None, :], -torch.inf).softmax(-1)
            padded_outputs = (weights @ values).transpose(1, 2).reshape(mask.numel(), -1)
            outputs.append(padded_outputs.index_select(0, mask.flatten().nonzero()[:, 0]))
        return torch.cat(outputs)

    @torch.no_grad()
    def merge_word_updates(self) -> BertModel:
        """Add the updates to the student's own word embeddings, and return the student."""
        words = self.encoder.get_input_embeddings().weight
        words.copy_(self._embed_words(torch.arange(len(words), device=words.device)))
        self.word_updates.weight.zero_()
        return self.encoder


def _unpack(rows: Tensor, masks: Sequence[Tensor]) -> list[Tensor]:
    """Split `rows` [tokens, ...] into a zero-padded tensor [windows, tokens, ...] for each of `masks`."""
    groups = []
    for group_rows, mask in zip(rows.split([int(mask.sum()) for mask in masks]), masks, strict=True):
        padded_rows = rows.new_zeros(mask.numel(), *rows.shape[1:])
        groups.append(padded_rows.index_copy_(0, mask.flatten().nonzero()[:, 0], group_rows).unflatten(0, mask.shape))
    return groups
