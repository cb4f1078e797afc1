"""Serves the text classifiers that are torch networks. A call of each returns logits [documents, classes]."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from content_models.model_directory import ModelDirectory
from content_models.runtime import ExportSpec, load_network
from content_models.runtime.batches import batch_by_width, pad_rows
from content_models.text.classifier.ngrams import NgramClassifier
from content_models.text.documents import (
    BATCH_WORD_COUNT,
    Document,
    WordBagVectorizer,
    compute_document_vector,
    get_weighted_windows,
    pad_bags,
)
from content_models.text.encoder.model import PADDING_MULTIPLE, WordVectors, load_text_encoder

if TYPE_CHECKING:
    from torch import nn

BATCH_TOKEN_COUNT = 4096


class VectorClassifier:
    """Serves a `DeepWide` network on each document's vector and bag of words."""

    def __init__(self, model_directory: ModelDirectory) -> None:
        config = model_directory.config

        def build_export() -> ExportSpec:
            from content_models.text.classifier.deep_wide import DeepWide

            vectors = np.ones((2, config["width"]), np.float32)
            word_ids = np.zeros((2, 4), np.int64)
            word_weights = np.ones((2, 4), np.float32)
            return ExportSpec(model_directory.load_weights(DeepWide(config)), (vectors, word_ids, word_weights))

        self._vectorizer = WordBagVectorizer(config["words"])
        self._class_count = len(config["classes"])
        self._network = load_network(f"classifier {model_directory.digest}", build_export, exact=True)

    def __call__(self, documents: Sequence[Document]) -> np.ndarray:
        bags = [self._vectorizer(document) for document in documents]
        logits = np.zeros((len(documents), self._class_count))
        for indices in batch_by_width((bag.padded_length for bag in bags), BATCH_WORD_COUNT):
            vectors = np.stack([compute_document_vector(documents[index]) for index in indices])
            [logits[indices]] = self._network(vectors, *pad_bags([bags[index] for index in indices]))
        return logits


def build_sequence_network(config: dict[str, Any]) -> nn.Module:
    """Return the untrained network of `config["method"]`, which is `lstm` or `textcnn`."""
    from content_models.text.classifier.text_cnn import TextCnn
    from content_models.text.classifier.text_lstm import TextLstm

    network_classes = {"lstm": TextLstm, "textcnn": TextCnn}
    return network_classes[config["method"]](config)


class TokenCollator:
    """Converts windows of token ids to a sequence network's inputs: pretrained vectors, embedding indices, a mask.

    `learned_token_ids` are the tokens that have a learned embedding. Every other token has the index 0.
    """

    def __init__(self, encoder_name: str, learned_token_ids: Sequence[int]) -> None:
        encoder = load_text_encoder(encoder_name)
        assert isinstance(encoder, WordVectors)
        self._token_vectors = encoder.table
        self._embedding_indices = np.zeros(len(encoder.table), np.int64)
        self._embedding_indices[list(learned_token_ids)] = np.arange(1, len(learned_token_ids) + 1)

    def __call__(self, windows: Sequence[np.ndarray]) -> list[np.ndarray]:
        length = max(_compute_padded_length(window) for window in windows)
        token_ids = pad_rows(windows, length)
        mask = pad_rows([np.ones(len(window), np.float32) for window in windows], length)
        return [self._token_vectors[token_ids], self._embedding_indices[token_ids], mask]


def _compute_padded_length(window: np.ndarray) -> int:
    """Return the next multiple of PADDING_MULTIPLE above the length of `window`, which may be 0."""
    return (len(window) // PADDING_MULTIPLE + 1) * PADDING_MULTIPLE


class SequenceClassifier:
    """Serves a `TextLstm` or a `TextCnn`. A document's logits are the weighted mean of its windows' logits.

    The logits of an `NgramClassifier` are added, unless the model is from release 49a7e3a, which had none.
    """

    def __init__(self, model_directory: ModelDirectory) -> None:
        config = model_directory.config
        self._collator = TokenCollator(model_directory.encoder, config["tokens"])
        self._ngram_classifier = NgramClassifier.load_member(model_directory) if model_directory.members else None
        self._class_count = len(config["classes"])

        def build_export() -> ExportSpec:
            network = model_directory.load_weights(build_sequence_network(config))
            return ExportSpec(network, tuple(self._collator([np.arange(5)] * 2)))

        self._network = load_network(f"classifier {model_directory.digest}", build_export, exact=True)

    def __call__(self, documents: Sequence[Document]) -> np.ndarray:
        document_indices = []
        windows = []
        window_weights = []
        for document_index, document in enumerate(documents):
            for window, weight in get_weighted_windows(document):
                document_indices.append(document_index)
                windows.append(window)
                window_weights.append(weight)
        window_logits = np.zeros((len(windows), self._class_count))
        for indices in batch_by_width((_compute_padded_length(window) for window in windows), BATCH_TOKEN_COUNT):
            [window_logits[indices]] = self._network(*self._collator([windows[index] for index in indices]))
        logits = np.zeros((len(documents), self._class_count))
        np.add.at(logits, document_indices, window_logits * np.array(window_weights)[:, None])
        return logits + self._ngram_classifier(documents) if self._ngram_classifier else logits
