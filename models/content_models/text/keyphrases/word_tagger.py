"""The network of the `bilstm-crf` and `deep-wide` keyphrase methods."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from content_models.layers import BiLstm, compute_attention, drop_channels
from content_models.text.entities.bio import build_transition_mask, count_labels
from content_models.text.entities.crf import Crf
from content_models.text.passage import POS_TAGS

HIDDEN_SIZE = 64
LSTM_OUTPUT_SIZE = 96
KEY_SIZE = 32
KEY_NORM = 7
"""With this norm, a word attends almost only to its other mentions and to very similar words."""
VECTOR_SCALE = 0.3
"""Slows learning from the word vectors, which overfit long before the features do."""
VECTOR_DROPOUT = 0.3
WORD_DROPOUT = 0.1
LSTM_DROPOUT = 0.2
POS_EMBEDDING_STD = 0.1
INITIAL_EMISSIONS = (1.0, -1.0, -1.0)
"""The bias of the labels O, B and I."""


class WordTagger(nn.Module):
    """A BiLSTM-CRF (Huang et al., 2015) on pretrained word vectors and word features.

    word_features [batch, words, features], word_vectors [batch, words, width], pos_ids and mask [batch, words]
    -> emissions [batch, words, 3], transitions [3, 3]. `sizes` has the widths of the two float inputs.

    `is_deep_wide` adds the two parts of WeChat's deep-and-wide tagger. One is self-attention whose values are the
    LSTM's states, and whose queries equal its keys. The other is a linear path from the features, which include TF-IDF,
    to the emissions.

    Unlike in WeChat's article, the LSTM reads the features too. The article also learns a key for each word of its
    corpus. Here a key is a projection of the word's vector, so that unseen words have different keys.
    """

    def __init__(self, sizes: Mapping[str, int], *, is_deep_wide: bool) -> None:
        super().__init__()
        label_count = count_labels(1)
        self.is_deep_wide = is_deep_wide
        self.vector_input = nn.Linear(sizes["word_vectors"], HIDDEN_SIZE)
        self.feature_input = nn.Linear(sizes["word_features"], HIDDEN_SIZE)
        self.pos_embedding = nn.Embedding(len(POS_TAGS), HIDDEN_SIZE)
        nn.init.normal_(self.pos_embedding.weight, std=POS_EMBEDDING_STD)
        self.lstm = BiLstm(HIDDEN_SIZE, LSTM_OUTPUT_SIZE)
        self.merge = nn.Linear(LSTM_OUTPUT_SIZE, HIDDEN_SIZE)
        self.deep = nn.Linear(HIDDEN_SIZE, label_count)
        self.deep.bias = nn.Parameter(torch.tensor(INITIAL_EMISSIONS))
        self.crf = Crf(torch.from_numpy(build_transition_mask(1)))
        if is_deep_wide:
            self.keys = nn.Linear(sizes["word_vectors"], KEY_SIZE)
            self.attention_output = nn.Linear(LSTM_OUTPUT_SIZE, HIDDEN_SIZE)
            self.wide = nn.Linear(sizes["word_features"], label_count)

    def forward(
        self, word_features: Tensor, word_vectors: Tensor, pos_ids: Tensor, mask: Tensor
    ) -> tuple[Tensor, Tensor]:
        features = word_features.float()
        vectors = word_vectors.float()
        word_weights = VECTOR_SCALE * nn.functional.dropout(mask, WORD_DROPOUT, self.training)
        weighted_vectors = drop_channels(vectors, VECTOR_DROPOUT, self.training) * word_weights[..., None]
        inputs = self.vector_input(weighted_vectors) + self.feature_input(features) + self.pos_embedding(pos_ids)
        states = drop_channels(self.lstm(inputs, mask), LSTM_DROPOUT, self.training)
        hidden_states = self.merge(states)
        if self.is_deep_wide:
            keys = KEY_NORM * nn.functional.normalize(self.keys(vectors), dim=-1)
            attended_states = compute_attention(keys, keys, states, mask, head_count=1)
            hidden_states = hidden_states + self.attention_output(attended_states)
        emissions = self.deep(nn.functional.gelu(hidden_states))
        if self.is_deep_wide:
            emissions = emissions + self.wide(features)
        return emissions, self.crf.get_transitions()
