"""The context networks of `UnitTagger`.

Each maps states [batch, units, width], word_ids [batch, units] and mask [batch, units] to [batch, units, width].
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from content_models.layers import BiLstm, compute_attention, drop_channels

CONVOLUTION_DROPOUT = 0.2
LSTM_DROPOUT = 0.3
ATTENTION_HEAD_COUNT = 4
KEY_SIZE = 32


class DilatedContext(nn.Module):
    """Dilated convolutions after ID-CNN (Strubell et al., 2017), one block for each of `dilations`.

    The paper repeats one plain block. These blocks are residual and gated, and have separate weights.
    """

    def __init__(self, width: int, dilations: Sequence[int]) -> None:
        super().__init__()
        self.dilations = dilations
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in dilations)
        self.blocks = nn.ModuleList(nn.Linear(3 * width, 2 * width) for _ in dilations)

    def forward(self, states: Tensor, word_ids: Tensor, mask: Tensor) -> Tensor:
        for dilation, norm, block in zip(self.dilations, self.norms, self.blocks, strict=True):
            padded = nn.functional.pad(norm(states) * mask[..., None], (0, 0, dilation, dilation))
            # A convolution of kernel size 3 as one matrix product, which a CPU runs far faster at reduced precision.
            taps = [padded[:, : -2 * dilation], padded[:, dilation:-dilation], padded[:, 2 * dilation :]]
            values, gates = block(torch.cat(taps, dim=-1)).chunk(2, dim=-1)
            states = states + drop_channels(values * gates.sigmoid(), CONVOLUTION_DROPOUT, self.training)
        return states


class LstmContext(nn.Module):
    """The BiLSTM of a BiLSTM-CRF (Huang et al., 2015), projected back to `width`."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.lstm = BiLstm(width, 2 * width)
        self.merge = nn.Linear(2 * width, width)

    def forward(self, states: Tensor, word_ids: Tensor, mask: Tensor) -> Tensor:
        return self.merge(drop_channels(self.lstm(states, mask), LSTM_DROPOUT, self.training))


class AttentiveLstm(LstmContext):
    """A BiLSTM followed by multi-head self-attention (Cao et al., 2018), which here is a residual branch."""

    def __init__(self, width: int) -> None:
        super().__init__(width)
        self.project = nn.Linear(width, 3 * width)
        self.out = nn.Linear(width, width)

    def forward(self, states: Tensor, word_ids: Tensor, mask: Tensor) -> Tensor:
        states = super().forward(states, word_ids, mask)
        queries, keys, values = self.project(states).chunk(3, dim=-1)
        attended = compute_attention(queries, keys, values, mask, ATTENTION_HEAD_COUNT)
        return states + drop_channels(self.out(attended), LSTM_DROPOUT, self.training)


class KeyedLstm(LstmContext):
    """The deep part of a `deep-wide` tagger that release 49a7e3a trained: a BiLSTM, then attention keyed by word.

    A word's embedding is both its query and its key, and the LSTM's states are the values. The mentions of one word
    therefore share their states.
    """

    def __init__(self, width: int, vocabulary_size: int) -> None:
        super().__init__(width)
        self.keys = nn.Embedding(vocabulary_size, KEY_SIZE)
        self.out = nn.Linear(width, width)

    def forward(self, states: Tensor, word_ids: Tensor, mask: Tensor) -> Tensor:
        states = super().forward(states, word_ids, mask)
        keys = self.keys(word_ids)
        return states + self.out(compute_attention(keys, keys, states, mask, head_count=1))
