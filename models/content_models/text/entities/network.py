"""The sequence tagger of every neural entity method, and of the keyphrase taggers that release 49a7e3a trained."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from content_models.layers import drop_channels
from content_models.text.entities.bio import build_transition_mask, count_labels
from content_models.text.entities.context_networks import AttentiveLstm, DilatedContext, KeyedLstm, LstmContext
from content_models.text.entities.crf import Crf
from content_models.text.entities.features import TFIDF_COLUMN, WORD_COLUMN, UnitFeaturizer

HIDDEN_SIZE = 192
DILATIONS = (1, 1, 2, 4, 1)
EMBEDDING_INIT_STD = 0.05
FEATURE_DROPOUT = 0.08
CHANNEL_DROPOUT = 0.2
LSTM_FEATURE_DROPOUT = 0.2
LSTM_CHANNEL_DROPOUT = 0.35


class UnitTagger(nn.Module):
    """An input layer, the context network that `config["context"]` names, and a CRF, with one position for each unit.

    states [batch, units, state_width], feature_ids [batch, units, FEATURE_COUNT], mask [batch, units]
    -> emissions [batch, units, labels], transitions [labels, labels].

    The encoder's tokens can cross the boundaries of Chinese entities. Each unit's input is therefore the state of the
    token that covers it, plus the embeddings of its features. The TF-IDF feature is the wide part: it is added
    directly to the emissions.
    """

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        type_count = len(config["types"])
        label_count = count_labels(type_count)
        vocabulary_size = UnitFeaturizer(config).vocabulary_size
        context_factories: dict[str, Callable[[], nn.Module]] = {
            "none": lambda: DilatedContext(HIDDEN_SIZE, ()),
            "dilated": lambda: DilatedContext(HIDDEN_SIZE, DILATIONS),
            "lstm": lambda: LstmContext(HIDDEN_SIZE),
            "attentive lstm": lambda: AttentiveLstm(HIDDEN_SIZE),
            "keyed lstm": lambda: KeyedLstm(HIDDEN_SIZE, vocabulary_size),
        }
        self.project = nn.Linear(config["width"], HIDDEN_SIZE)
        self.features = nn.Embedding(vocabulary_size, HIDDEN_SIZE)
        self.context = context_factories[config["context"]]()
        self.wide = nn.Embedding(vocabulary_size, label_count)
        self.emit = nn.Sequential(nn.LayerNorm(HIDDEN_SIZE), nn.Linear(HIDDEN_SIZE, label_count))
        self.crf = Crf(torch.from_numpy(build_transition_mask(type_count)))
        nn.init.normal_(self.features.weight, std=EMBEDDING_INIT_STD)
        nn.init.zeros_(self.wide.weight)
        has_lstm = "lstm" in config["context"]
        self.feature_dropout = LSTM_FEATURE_DROPOUT if has_lstm else FEATURE_DROPOUT
        self.channel_dropout = LSTM_CHANNEL_DROPOUT if has_lstm else CHANNEL_DROPOUT

    def forward(self, states: Tensor, feature_ids: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        deep_ids = feature_ids[..., :TFIDF_COLUMN]
        if self.training:  # feature dropout makes the network recognise unseen names from their context
            deep_ids = deep_ids * (torch.rand(deep_ids.shape, device=deep_ids.device) > self.feature_dropout)
        hidden_states = self.project(states.float()) + self.features(deep_ids).sum(2)
        hidden_states = drop_channels(hidden_states, self.channel_dropout, self.training)
        hidden_states = self.context(hidden_states, feature_ids[..., WORD_COLUMN], mask)
        emissions = self.emit(hidden_states) + self.wide(feature_ids[..., TFIDF_COLUMN])
        return emissions, self.crf.get_transitions()
