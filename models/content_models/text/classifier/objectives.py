"""The training objectives of the neural text classifiers."""

import random
from abc import abstractmethod
from collections import Counter
from collections.abc import Sequence
from itertools import batched
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from content_models.text.classifier.deep_wide import VECTOR_SCALE, DeepWide
from content_models.text.classifier.neural import TokenCollator, build_sequence_network
from content_models.text.classifier.ngrams import NgramClassifier, NgramVectorizer
from content_models.text.classifier.token_embedding import EMBEDDING_CONFIG
from content_models.text.documents import (
    Document,
    WordBag,
    WordBagVectorizer,
    build_word_vocabulary,
    compute_document_vector,
    get_weighted_windows,
    pad_bags,
)
from content_models.text.encoder.config import EncoderConfig
from content_models.text.encoder.fine_tuning import LoraEncoder
from content_models.text.encoder.model import prepare_passages
from content_models.text.objectives import TrainingObjective
from content_models.training.head_init import initialize_with_ridge
from content_models.training.likelihood import compute_nll, compute_smoothed_nll, fit_temperature
from content_models.training.loop import to_tensors
from content_models.training.ridge import compute_class_targets, fit_sparse_ridge

HEAD_INIT_EXAMPLE_COUNT = 640
HEAD_INIT_BATCH_SIZE = 32
MAX_WINDOWS_PER_DOCUMENT = 2
VALIDATION_NLL_WEIGHT = 0.5
MAX_LEARNED_TOKENS = 20_000
MIN_TOKEN_COUNT = 3
NGRAM_LOGIT_SCALE = 8
"""Gives the outputs of the n-gram regression about the same weight as the logits of a sequence network."""


class ClassificationExample(NamedTuple):
    """A labelled document."""

    fields: Sequence[tuple[str, float]]
    """Each text with its weight."""
    target: np.ndarray
    """[classes]: a boolean mask of the classes that the label allows, or a teacher model's probabilities."""


class _EncodedExample(NamedTuple):
    document: Document
    bag: WordBag
    weighted_windows: list[tuple[np.ndarray, float]]
    target: np.ndarray


class ClassifierObjective(TrainingObjective[_EncodedExample, nn.Module]):
    """Cross-entropy on partial or soft labels. `config` has the `task`, the `method` and the `classes`."""

    def __init__(
        self,
        train_rows: Sequence[ClassificationExample],
        validation_rows: Sequence[ClassificationExample],
        encoder_config: EncoderConfig,
        config: dict[str, Any],
    ) -> None:
        self._encoder_config = encoder_config
        rows = [*train_rows, *validation_rows]
        texts = [text for row in rows for text, _ in row.fields]
        passages = iter(prepare_passages(encoder_config, texts, with_states=False))
        documents = [[(next(passages), weight) for _, weight in row.fields] for row in rows]
        vocabulary_entries = self.build_vocabulary(documents[: len(train_rows)])
        self.config = {"temperature": 1.0, **config, "width": encoder_config.width, **vocabulary_entries}
        vectorizer = WordBagVectorizer(self.config.get("words", ()))
        examples = [
            _EncodedExample(document, vectorizer(document), get_weighted_windows(document), row.target)
            for document, row in zip(documents, rows, strict=True)
        ]
        self.examples = examples[: len(train_rows)]
        self.validation_examples = examples[len(train_rows) :]

    @abstractmethod
    def build_vocabulary(self, documents: Sequence[Document]) -> dict[str, Any]:
        """Return the config entries that hold the vocabulary of `documents`."""

    @abstractmethod
    def compute_logits(self, head: nn.Module, encoder: LoraEncoder | None, batch: Sequence[_EncodedExample]) -> Tensor:
        """Return the logits of `batch` [batch, classes]."""

    def get_windows(self, example: _EncodedExample) -> list[np.ndarray]:
        return [window for window, _ in example.weighted_windows]

    def compute_loss(self, head: nn.Module, encoder: LoraEncoder | None, batch: Sequence[_EncodedExample]) -> Tensor:
        logits = self.compute_logits(head, encoder, batch).float()
        targets = _collate_targets(batch)
        if targets.is_floating_point():
            return nn.functional.cross_entropy(logits, targets)
        return compute_smoothed_nll(logits, targets)

    def compute_validation_score(self, head: nn.Module, encoder: LoraEncoder | None) -> float:
        """Return the accuracy minus a multiple of the calibrated NLL, which is less noisy on a few hundred rows."""
        logits, allowed_masks = self._predict_validation_set(head, encoder)
        nll = compute_nll(logits / fit_temperature(logits, allowed_masks), allowed_masks).item()
        accuracy = allowed_masks.gather(1, logits.argmax(1, keepdim=True)).float().mean().item()
        return accuracy - VALIDATION_NLL_WEIGHT * nll

    def compute_config_updates(self, head: nn.Module, encoder: LoraEncoder | None) -> dict[str, Any]:
        if not self.validation_examples:
            return {}
        return {"temperature": fit_temperature(*self._predict_validation_set(head, encoder))}

    def _predict_validation_set(self, head: nn.Module, encoder: LoraEncoder | None) -> tuple[Tensor, Tensor]:
        """Return the logits and the targets of `validation_examples`."""
        batches = list(self.iter_validation_batches())
        logits = torch.cat([self.compute_logits(head, encoder, batch) for batch in batches])
        return logits.float(), torch.cat([_collate_targets(batch) for batch in batches])


class VectorClassifierObjective(ClassifierObjective):
    """Trains a `DeepWide` network, on a frozen or a trainable encoder."""

    def build_vocabulary(self, documents: Sequence[Document]) -> dict[str, Any]:
        if self._encoder_config.is_trainable:  # beside a trainable encoder, a bag of words only overfits
            return {"words": []}
        return {"words": build_word_vocabulary(passage for document in documents for passage, _ in document)}

    def build_head(self, encoder: LoraEncoder | None) -> DeepWide:
        head = DeepWide(self.config)
        if encoder:
            sample = random.Random(0).sample(self.examples, min(len(self.examples), HEAD_INIT_EXAMPLE_COUNT))
            sample.sort(key=self.get_length)
            batches = batched(sample, HEAD_INIT_BATCH_SIZE, strict=False)
            with torch.no_grad():
                vectors = torch.cat([_embed_documents(encoder, batch, is_training=False) for batch in batches])
            targets = nn.functional.normalize(_collate_targets(sample).float(), p=1)
            initialize_with_ridge(head.deep, VECTOR_SCALE * vectors, targets)
        return head

    def compute_logits(self, head: nn.Module, encoder: LoraEncoder | None, batch: Sequence[_EncodedExample]) -> Tensor:
        vectors = _embed_documents(encoder, batch, is_training=head.training)
        with torch.autocast(vectors.device.type, enabled=False):
            return head(vectors, *to_tensors(pad_bags([example.bag for example in batch])))


class SequenceClassifierObjective(ClassifierObjective):
    """Trains a `TextLstm` or a `TextCnn` on word vectors.

    `ngram_classifier` is fitted separately, and its logits are added outside training.
    """

    def __init__(
        self,
        train_rows: Sequence[ClassificationExample],
        validation_rows: Sequence[ClassificationExample],
        encoder_config: EncoderConfig,
        config: dict[str, Any],
    ) -> None:
        super().__init__(train_rows, validation_rows, encoder_config, config | EMBEDDING_CONFIG)
        documents = [example.document for example in self.examples]
        targets, _ = compute_class_targets(np.stack([example.target for example in self.examples]))
        vectorizer = NgramVectorizer.from_documents(documents, len(config["classes"]))
        weights = fit_sparse_ridge(vectorizer.build_matrix(documents), targets)
        self.ngram_classifier = NgramClassifier(vectorizer, NGRAM_LOGIT_SCALE * weights)

    def build_vocabulary(self, documents: Sequence[Document]) -> dict[str, Any]:
        counts = Counter(
            token_id for document in documents for passage, _ in document for token_id in passage.ids.tolist()
        )
        token_ids = [token_id for token_id, count in counts.most_common(MAX_LEARNED_TOKENS) if count >= MIN_TOKEN_COUNT]
        return {"tokens": sorted(token_ids)}

    def build_head(self, encoder: LoraEncoder | None) -> nn.Module:
        self._collator = TokenCollator(self._encoder_config.name, self.config["tokens"])
        return build_sequence_network(self.config)

    def compute_logits(self, head: nn.Module, encoder: LoraEncoder | None, batch: Sequence[_EncodedExample]) -> Tensor:
        windows, pooling_matrix = _select_windows(batch, is_training=head.training)
        logits = pooling_matrix @ head(*to_tensors(self._collator(windows))).float()
        if head.training:
            return logits
        [ngram_logits] = to_tensors([self.ngram_classifier([example.document for example in batch])])
        return logits + ngram_logits


def _collate_targets(batch: Sequence[_EncodedExample]) -> Tensor:
    [targets] = to_tensors([np.stack([example.target for example in batch])])
    return targets


def _select_windows(batch: Sequence[_EncodedExample], *, is_training: bool) -> tuple[list[np.ndarray], Tensor]:
    """Return up to MAX_WINDOWS_PER_DOCUMENT windows of each document, and their pooling weights [batch, windows].

    Training samples the windows by weight, so that a long document costs no more than a short one. Evaluation takes
    those of the highest weight.
    """
    selected_windows: list[np.ndarray] = []
    pooling_matrix = np.zeros((len(batch), MAX_WINDOWS_PER_DOCUMENT * len(batch)), np.float32)
    for row_index, example in enumerate(batch):
        weights = torch.tensor([weight for _, weight in example.weighted_windows])
        window_count = min(MAX_WINDOWS_PER_DOCUMENT, len(weights))
        window_indices = weights.multinomial(window_count) if is_training else weights.topk(window_count).indices
        for window_index in window_indices.tolist():
            window, weight = example.weighted_windows[window_index]
            pooling_matrix[row_index, len(selected_windows)] = weight
            selected_windows.append(window)
    row_sums = pooling_matrix.sum(axis=1, keepdims=True)
    [normalized_matrix] = to_tensors([pooling_matrix[:, : len(selected_windows)] / row_sums])
    return selected_windows, normalized_matrix


def _embed_documents(encoder: LoraEncoder | None, batch: Sequence[_EncodedExample], *, is_training: bool) -> Tensor:
    """Return the L2-normalised document vectors [batch, width]."""
    if not encoder:
        [vectors] = to_tensors([np.stack([compute_document_vector(example.document) for example in batch])])
        return vectors
    windows, pooling_matrix = _select_windows(batch, is_training=is_training)
    window_vectors = encoder.embed_windows(windows)
    with torch.autocast(window_vectors.device.type, enabled=False):
        return nn.functional.normalize(pooling_matrix @ window_vectors, dim=1)
