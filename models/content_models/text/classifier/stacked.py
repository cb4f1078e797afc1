"""Serves the `stacked` classifier: a sum of models on n-grams, on the class names and on each frozen encoder."""

from collections.abc import Mapping, Sequence

import numpy as np

from content_models.model_directory import ModelDirectory
from content_models.rbf_kernel import RbfKernel
from content_models.runtime.cache import cache_loader
from content_models.text.classifier.linear import compute_document_vectors
from content_models.text.classifier.ngrams import NgramClassifier
from content_models.text.documents import Document
from content_models.text.encoder.calibration_texts import CALIBRATION_TEXTS
from content_models.text.encoder.config import EncoderConfig
from content_models.text.encoder.model import TextEncoder

LEAD_MEMBER_NAME = "lead"
MAX_LEAD_LENGTH = 1500
"""In characters. It is more than one window holds, and saves tokenizing the rest of a long text."""


def get_lead_text(document: Document) -> str:
    """Return the start of the first text of `document`, followed by each text that has a higher weight."""
    (first_passage, first_weight), *other_fields = document
    other_texts = [passage.text for passage, weight in other_fields if weight > first_weight]
    return " ".join([first_passage.text, *other_texts])[:MAX_LEAD_LENGTH]


@cache_loader
def _load_frozen_encoder(name: str, prompt: str, _cache_key: str) -> TextEncoder:
    return TextEncoder(name, prompt, CALIBRATION_TEXTS)


def compute_lead_features(documents: Sequence[Document], encoder_config: EncoderConfig) -> np.ndarray:
    """Encode one window of each document's lead text, and return [documents, state_width + width] in float16.

    The features are the mean states of the text's tokens, and the mean last layer of the start token and the prompt.
    """
    encoder = _load_frozen_encoder(encoder_config.name, encoder_config.prompt, encoder_config.cache_key)
    passages = encoder.tokenizer.tokenize_texts(list(map(get_lead_text, documents)))
    features = []
    for window in encoder.encode_windows([passage.ids[: EncoderConfig.window_token_count] for passage in passages]):
        text_means = window.states.sum(axis=0, dtype=np.float32) / max(1, len(window.states))
        prefix_means = window.prefix_states.mean(axis=0, dtype=np.float32)
        features.append(np.concatenate([text_means, prefix_means[-len(window.vector) :]]))
    return np.array(features, np.float16)


class KernelHead:
    """Maps features [documents, width] to logits [documents, classes], with the kernel and weights in `arrays`."""

    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        self._kernel = RbfKernel(*(arrays[name].astype(np.float32) for name in RbfKernel._fields))
        self._weights = arrays["kernel_weights"].astype(np.float32)

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return self._kernel(features) @ self._weights


class StackedClassifier:
    """Returns logits [documents, classes] for documents that have the vectors of the model's `encoder`.

    The member `LEAD_MEMBER_NAME`, if there is one, is the kernel model on a second encoder of the lead text.
    """

    def __init__(self, model_directory: ModelDirectory) -> None:
        arrays = model_directory.load_arrays()
        self._vector_head = KernelHead(arrays)
        self._ngram_classifier = NgramClassifier.load_member(model_directory)
        self._mean_vector = arrays["means"]
        self._name_weights = arrays["name_weights"].astype(np.float32)
        self._bias = arrays["bias"]
        self._lead_heads = [
            (EncoderConfig(member.encoder, prompt=member.config["prompt"]), KernelHead(member.load_arrays()))
            for member in model_directory.members
            if member.path.name == LEAD_MEMBER_NAME
        ]

    def __call__(self, documents: Sequence[Document]) -> np.ndarray:
        vectors = compute_document_vectors(documents)
        logits = self._vector_head(vectors) + (vectors - self._mean_vector) @ self._name_weights + self._bias
        logits += self._ngram_classifier(documents)
        for encoder_config, head in self._lead_heads:
            logits += head(compute_lead_features(documents, encoder_config))
        return logits
