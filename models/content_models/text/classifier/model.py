"""Serves a trained text classifier of any method."""

from collections.abc import Callable, Sequence

import numpy as np

from content_models.logits import log_softmax
from content_models.model_directory import ModelDirectory
from content_models.text.classifier.fast_text import FastTextClassifier
from content_models.text.classifier.linear import LinearClassifier
from content_models.text.classifier.neural import SequenceClassifier, VectorClassifier
from content_models.text.classifier.stacked import StackedClassifier
from content_models.text.documents import Document
from content_models.text.encoder.model import load_text_encoder

type LogitFunction = Callable[[Sequence[Document]], np.ndarray]
"""Returns logits [documents, classes]."""


class EnsembleClassifier:
    """A weighted sum of the members' log-probabilities. The config stores the weights as `shares`."""

    def __init__(self, model_directory: ModelDirectory) -> None:
        self._members = [(TextClassifier(member), member.encoder) for member in model_directory.members]
        self._member_weights = model_directory.config["shares"]

    def predict_member_log_probabilities(self, documents: Sequence[Document]) -> np.ndarray:
        """Return [members, documents, classes]. Each member encodes the texts again with its own encoder."""
        weighted_texts = [[(passage.text, weight) for passage, weight in document] for document in documents]
        return np.stack(
            [
                classifier.predict_log_probabilities(encode_documents(weighted_texts, encoder_name))
                for classifier, encoder_name in self._members
            ]
        )

    def __call__(self, documents: Sequence[Document]) -> np.ndarray:
        return np.tensordot(self._member_weights, self.predict_member_log_probabilities(documents), 1)


METHODS: dict[str, Callable[[ModelDirectory], LogitFunction]] = {
    "stacked": StackedClassifier,
    "bert": VectorClassifier,
    "head": VectorClassifier,
    "lstm": SequenceClassifier,
    "textcnn": SequenceClassifier,
    "fasttext": FastTextClassifier,
    "ensemble": EnsembleClassifier,
}
STARTER_METHODS = {"linear": LinearClassifier}
"""The methods that only a recipe trains."""


class TextClassifier:
    """The classifier in `model_directory`, with its temperature applied."""

    def __init__(self, model_directory: ModelDirectory) -> None:
        self._config = model_directory.config
        self._compute_logits = (METHODS | STARTER_METHODS)[self._config["method"]](model_directory)

    def predict_log_probabilities(self, documents: Sequence[Document]) -> np.ndarray:
        """Return calibrated log-probabilities [documents, classes]."""
        if not documents:
            return np.zeros((0, len(self._config["classes"])))
        return log_softmax(self._compute_logits(documents).astype(np.float64) / self._config["temperature"])


def encode_documents(weighted_texts: Sequence[Sequence[tuple[str, float]]], encoder_name: str) -> list[Document]:
    """Convert each row of (text, weight) pairs in `weighted_texts` to a `Document`."""
    texts = [text for fields in weighted_texts for text, _ in fields]
    passages = iter(load_text_encoder(encoder_name).encode_without_states(texts))
    return [[(next(passages), weight) for _, weight in fields] for fields in weighted_texts]
